
#include <link.h>

#include <fstream>
#include <set>

#include "autotuner/hardware/device_tokens.h"
#include "autotuner/measure/runner/loaded_step.h"
#include "autotuner/measure/runner_client.h"
#include "support/gzip.h"
#include "support/process.h"
#include "support/statistics.h"

namespace halograd::tuning {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

std::string text_of(const auto& value, int indent = -1) {
  return value.dump(indent, ' ', false, json::error_handler_t::replace) + "\n";
}

/// The records so far. Each is on disk as soon as it is measured.
class Results {
public:
  Results(const fs::path& folder, const runtime::DeviceInfo& device)
      : path_(folder / folder::results_file), device_(device) {
    const std::string earlier = folder::finished_results(folder, read_file);
    for_each_line(earlier, [&](std::string_view line, std::size_t) {
      if (const json record = json::parse(line, nullptr, false); record.is_object()) known_.insert(key_of(record));
    });
    file_.open(path_, std::ios::app);
  }

  bool has(const folder::Candidate& candidate) const { return known_.contains(key_of(own(candidate))); }

  void add(const folder::Candidate& candidate, const protocol::Reply& reply) {
    json record = own(candidate);
    record["seconds"] = reply.failure.empty() ? json(reply.seconds) : nullptr;
    if (!reply.failure.empty()) record["failure"] = reply.failure;
    if (!(file_ << text_of(record) << std::flush)) throw Error(fmt::format("{}: cannot write", path_.string()));
    known_.insert(key_of(record));
  }

private:
  static std::string key_of(json record) { return text_of(json::array({record["halograd"], record["schedule"]})); }

  json own(const folder::Candidate& candidate) const {
    json record = candidate.record;
    record["hardware"] = device_tokens(device_);
    record["halograd"]["processor"] = device_.name;
    return record;
  }

  fs::path path_;
  const runtime::DeviceInfo& device_;
  std::set<std::string> known_;
  std::ofstream file_;
};

class FolderRun {
public:
  explicit FolderRun(const fs::path& folder)
      : folder_(fs::absolute(folder)), manifest_(folder::read_manifest(folder_)),
        device_(runtime::open_device(manifest_.target)->info()), results_(folder_, device_) {}

  bool run(double deadline) {
    fmt::print("{}\n", device_.name);
    nlohmann::ordered_json report = {{"hardware", device_tokens(device_)}, {"steps", json::array()}};
    bool all_agree = true;
    for (std::size_t i = 0; i < manifest_.steps.size(); ++i) {
      const double seconds = (deadline - now()) / static_cast<double>(manifest_.steps.size() - i);
      report["steps"].push_back(run_step(i, now() + seconds));
      all_agree = all_agree && report["steps"].back()["agrees"] == true;
      write_file(folder_ / folder::report_file, text_of(report, 2));
      std::fflush(stdout);
    }
    fmt::print("{} candidates measured, {} rejected{}\n", measured_, rejected_,
               stopped_short_ ? "; run it again for the rest" : "");
    return all_agree;
  }

private:
  nlohmann::ordered_json run_step(std::size_t number, double deadline) {
    const folder::Step& listed = manifest_.steps[number];
    nlohmann::ordered_json line = {{"name", listed.name}};
    try {
      LoadedStep step(folder_, manifest_, number);
      line.update(step.check());
      fmt::print("{}: {} the processor (outputs within {:.1e}, changes within {:.1e})\n", listed.name,
                 line["agrees"] == true ? "agrees with" : "DIFFERS from", line["output_error"].get<double>(),
                 line["change_error"].get<double>());
      line.update(step.time());
      fmt::print("{}: {:.1f} us a step, and {:.1f} us when nothing waits for it\n", listed.name,
                 line["step_us"].get<double>(), line["queued_step_us"].get<double>());
      if (line["agrees"] != true) return line; // its default schedules are no reference for candidates
      for (const folder::Kernel& kernel : listed.kernels) measure(step, kernel, deadline);
    } catch (const std::exception& error) {
      line.update({{"agrees", false}, {"failure", error.what()}});
      fmt::print("{}: FAILS: {}\n", listed.name, error.what());
    }
    return line;
  }

  void measure(LoadedStep& step, const folder::Kernel& kernel, double deadline) {
    stopped_short_ = stopped_short_ || now() > deadline;
    if (now() > deadline) return;
    const folder::Trials trials = json::parse(read_unzipped(folder_ / folder::trials_file(kernel)));
    if (std::ranges::all_of(trials.candidates, [&](const auto& one) { return results_.has(one); })) return;
    const protocol::Case test{work_.path() / kernel.digest, trials.buffers, trials.candidates.at(0).program, 1,
                              manifest_.target};
    write_file(test.file, step.operands(kernel.action, trials.buffers));
    Effort effort;
    for (const folder::Candidate& candidate : trials.candidates) {
      if (results_.has(candidate)) continue;
      stopped_short_ = stopped_short_ || now() > deadline;
      if (now() > deadline) break;
      const protocol::Reply reply = runner_.measure(test, candidate.program, effort);
      results_.add(candidate, reply);
      ++measured_;
      rejected_ += reply.failure.empty() ? 0 : 1;
      if (reply.failure.empty()) effort.fastest = effort.expected = std::min(effort.expected, reply.seconds);
    }
    fs::remove(test.file);
  }

  fs::path folder_;
  folder::Manifest manifest_;
  runtime::DeviceInfo device_;
  Results results_;
  TemporaryFolder work_;
  Runner runner_;
  int measured_ = 0;
  int rejected_ = 0;
  bool stopped_short_ = false;
};

/// The C and C++ libraries are not copied, because a GPU's driver needs the versions of the machine that it is on.
bool is_system_library(const std::string& name) {
  const std::string stem = name.substr(0, name.find_first_of(".-"));
  return std::set<std::string>{"",      "ld",    "linux",      "libc",      "libm",
                               "libdl", "librt", "libpthread", "libstdc++", "libgcc_s"}
      .contains(stem);
}

} // namespace

bool run_folder(const fs::path& folder, double seconds) {
  const double deadline = now() + seconds;
  return FolderRun(folder).run(deadline);
}

void install_runner(const fs::path& folder) {
  std::vector<fs::path> libraries;
  const auto note = [](dl_phdr_info* info, std::size_t, void* list) {
    static_cast<std::vector<fs::path>*>(list)->emplace_back(info->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(note, &libraries);
  for (const char* part : {"bin", "lib"}) fs::create_directories(folder / part);
  fs::copy_file("/proc/self/exe", folder / "bin/halograd-runner", fs::copy_options::overwrite_existing);
  for (const fs::path& library : libraries) {
    if (!is_system_library(library.filename()))
      fs::copy_file(library, folder / "lib" / library.filename(), fs::copy_options::overwrite_existing);
  }
}

} // namespace halograd::tuning
