#include "apps/command/flags.h"

#include <filesystem>

#include "halograd/error.h"
#include "support/files.h"

namespace halograd::command {

Flags::Flags(CLI::App& app) : app_(app) {
  flag("--json", as_json_, "Print the result as one JSON object");
  app.callback([this] {
    for (const auto& step : after_parsing_) step();
  });
}

CLI::Option* Flags::output(const std::string& name, std::string& path, const std::string& help,
                           const std::string& label) {
  outputs_.push_back({&path, label});
  return app_.add_option(name, path, help);
}

void Flags::allow_update(const std::string& output, const void* input, std::function<bool()> holds) {
  Output& declared = outputs_.at(std::ranges::find(outputs_, &output, &Output::path) - outputs_.begin());
  declared.may_update[input] = std::move(holds);
}

std::vector<NamedFile> Flags::inputs_to_keep_from(const Output& output) const {
  std::vector<NamedFile> files;
  for (const Input& input : inputs_) {
    if (output.may_update.contains(input.variable) && output.may_update.at(input.variable)()) continue;
    for (const std::string& path : input.paths()) {
      files.push_back({input.label, path});
      if (input.further && !path.empty()) std::ranges::copy(input.further(path), std::back_inserter(files));
    }
  }
  if (app_.get_option_no_throw("--db") == nullptr) files.push_back({"--db", default_database});
  std::error_code missing;
  std::erase_if(files, [&](const NamedFile& file) { return !std::filesystem::exists(file.path, missing); });
  return files;
}

Result Flags::run() const {
  std::vector<NamedFile> written;
  for (const Output& output : outputs_) {
    const std::string& path = *output.path;
    if (path.empty()) continue;
    std::vector<NamedFile> taken = inputs_to_keep_from(output);
    taken.insert(taken.end(), written.begin(), written.end());
    for (const NamedFile& other : taken) {
      if (!is_same_file(other.path, path)) continue;
      throw Error(fmt::format("{}: {} would replace {}{}; name another file", path, output.label, other.label,
                              other.path == path ? "" : fmt::format(" ({})", other.path)));
    }
    written.push_back({output.label, path});
  }
  Result result{.as_json = as_json_};
  function_(result);
  return result;
}

} // namespace halograd::command
