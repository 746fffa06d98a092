#include "apps/command/outputs.h"

#include <fmt/core.h>

#include "apps/command/source.h"
#include "backends/runtime/memory.h"
#include "backends/runtime/shards.h"
#include "dsl/replacement.h"

namespace halograd::command {
namespace {

namespace fs = std::filesystem;

struct NamedFile {
  std::string flag;
  std::string path;
};

/// Every file that [INPUT=]FILE[:MEMBER] may mean.
std::vector<std::string> files_in(const std::string& argument) {
  std::vector<std::string> files;
  for (const std::string& rest : {argument, argument.substr(argument.find('=') + 1)}) {
    files.push_back(rest);
    for (std::size_t colon = 0; (colon = rest.find(':', colon + 1)) != std::string::npos;)
      files.push_back(rest.substr(0, colon));
  }
  return files;
}

std::vector<NamedFile> inputs_of(const Options& options, Renews renews) {
  std::vector<NamedFile> inputs;
  const auto add = [&](const char* flag, const std::vector<std::string>& paths) {
    for (const std::string& path : paths) {
      if (std::error_code missing; fs::exists(path, missing)) inputs.push_back({flag, path});
    }
  };
  for (const std::string& step : renews == Renews::Step ? std::vector<std::string>() : options.steps) {
    add("the step", {step, fs::path(step) / "metadata/MANIFEST"});
    if (const auto model = fs::is_directory(step) ? open_model(step) : std::nullopt) add("the model", {model->path()});
  }
  for (const std::string& argument : options.data) add("--data", files_in(argument));
  for (const std::string& argument : options.validation) add("--validation", files_in(argument));
  if (!options.weights.empty()) add("--weights", {options.weights});
  if (!options.weights.empty()) add("a shard of --weights", runtime::shard_paths(options.weights));
  if (renews != Renews::Database) add("--db", {options.database});
  add("--load_input:raw", {options.raw_inputs});
  add("--load_expected:raw", {options.raw_targets});
  add("--schedules", {options.schedules});
  add("--hardware", {options.hardware});
  add("--against", {options.against});
  if (renews != Renews::CostModel) add("the cost model", {options.model});
  add("the records", options.records);
  add("--hold-out", options.hold_out);
  return inputs;
}

fs::path final_name(fs::path path) {
  constexpr int most_links = 40;
  std::error_code ignored;
  for (int i = 0; i < most_links && fs::is_symlink(path, ignored); ++i)
    path = path.parent_path() / fs::read_symlink(path, ignored);
  return fs::weakly_canonical(fs::absolute(path), ignored);
}

} // namespace

bool is_same_file(const std::string& a, const std::string& b) {
  std::error_code missing;
  if (a.empty() || b.empty()) return false;
  if (fs::exists(a, missing)) return fs::is_regular_file(a, missing) && fs::equivalent(a, b, missing);
  return !final_name(a).empty() && final_name(a) == final_name(b);
}

void check_outputs(const Options& options, Renews renews) {
  std::vector<NamedFile> taken = inputs_of(options, renews);
  const std::vector<NamedFile> outputs = {{"--db", renews == Renews::Database ? options.database : ""},
                                          {"the output", options.output},
                                          {"--log", options.csv_log},
                                          {"--export_circle", options.export_model},
                                          {"--export_circleplus", options.export_with_settings},
                                          {"--trace", options.trace},
                                          {"--report", options.report}};
  for (const NamedFile& output : outputs) {
    const bool renews_weights = &output == &outputs[1] &&
                                (options.resume || (options.goes_on && renews == Renews::Checkpoint)) &&
                                is_same_file(options.output, options.weights);
    for (const NamedFile& other : taken) {
      if (!is_same_file(other.path, output.path) || (renews_weights && other.flag.ends_with("--weights"))) continue;
      throw Error(fmt::format("{}: {} would replace {}{}; name another file", output.path, output.flag, other.flag,
                              other.path == output.path ? "" : fmt::format(" ({})", other.path)));
    }
    taken.push_back(output);
  }
}

std::pair<std::string, bool> keep_beside(const std::string& path, std::string_view bytes) {
  for (int number = 1;; ++number) {
    const std::string name = fmt::format("{}.kept-{}", path, number);
    if (std::error_code other; fs::file_size(name, other) == bytes.size()) {
      const runtime::Pages earlier(name);
      if (std::string_view(reinterpret_cast<const char*>(earlier.data()), earlier.size()) == bytes)
        return {name, false};
    }
    if (fs::exists(fs::symlink_status(name))) continue;
    try {
      Replacement file(name, path);
      file.append(bytes.data(), bytes.size());
      file.commit(true);
    } catch (const std::system_error& error) {
      throw Error(fmt::format("{}: cannot write: {}", name, error.code().message()));
    }
    return {name, true};
  }
}

void make_folder(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) throw Error(fmt::format("{}: cannot make this folder: {}", path, error.message()));
}

void check_writable(const std::string& path) {
  std::error_code missing;
  const fs::file_status status = fs::status(path, missing);
  const bool is_replaced = !fs::exists(status) || fs::is_regular_file(status);
  const bool may_write = (!fs::exists(status) || access(path.c_str(), W_OK) == 0) &&
                         (!is_replaced || access(final_name(path).parent_path().c_str(), W_OK | X_OK) == 0);
  const int error = fs::is_directory(status) ? EISDIR : may_write ? 0 : errno;
  if (error != 0) throw Error(fmt::format("{}: cannot write: {}", path, std::generic_category().message(error)));
}

} // namespace halograd::command
