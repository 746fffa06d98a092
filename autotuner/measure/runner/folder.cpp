
#include <link.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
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

/// A step's check, or one candidate, that takes this long has hung.
constexpr unsigned longest_seconds = 120;

nlohmann::ordered_json checked_and_timed(LoadedStep& step, const std::string& name) {
  nlohmann::ordered_json line = step.check();
  fmt::print("{}: {} the processor (outputs within {:.1e}, changes within {:.1e})\n", name,
             line["agrees"] == true ? "agrees with" : "DIFFERS from", line["output_error"].get<double>(),
             line["change_error"].get<double>());
  line.update(step.time());
  fmt::print("{}: {:.1f} us a step, and {:.1f} us when nothing waits for it\n", name, line["step_us"].get<double>(),
             line["queued_step_us"].get<double>());
  return line;
}

/// A fault on a GPU ends all work in its process, so each step has its own.
nlohmann::ordered_json in_own_process(const fs::path& folder, std::size_t number,
                                      const std::vector<std::string>& flags) {
  const TemporaryFolder work;
  const fs::path result = work.path() / "result.json";
  std::vector<std::string> command = {
      fs::read_symlink("/proc/self/exe"), "--folder", folder, "--step", std::to_string(number), "--result", result};
  command.insert(command.end(), flags.begin(), flags.end());
  std::fflush(stdout);
  const int status = wait_for(spawn(command, STDOUT_FILENO, false));
  if (fs::exists(result)) return nlohmann::ordered_json::parse(read_file(result));
  const std::string cause = !WIFSIGNALED(status)          ? "it ended without a result"
                            : WTERMSIG(status) == SIGALRM ? fmt::format("it hung for {} s", longest_seconds)
                                                          : strsignal(WTERMSIG(status));
  return {{"failure", cause}};
}

class Candidates {
public:
  Candidates(const fs::path& folder, const folder::Manifest& manifest)
      : folder_(folder), manifest_(manifest), device_(runtime::open_device(manifest.target)->info()),
        results_(folder, device_) {}

  nlohmann::ordered_json measure_all(std::size_t number, double deadline) {
    LoadedStep step(folder_, manifest_, number, true);
    for (const folder::Kernel& kernel : manifest_.steps[number].kernels) measure(step, kernel, deadline);
    return {{"measured", measured_}, {"rejected", rejected_}, {"stopped_short", stopped_short_}};
  }

private:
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
      alarm(longest_seconds);
      const protocol::Reply reply = runner_.measure(test, candidate.program, effort);
      results_.add(candidate, reply);
      ++measured_;
      rejected_ += reply.failure.empty() ? 0 : 1;
      if (reply.failure.empty()) effort.fastest = effort.expected = std::min(effort.expected, reply.seconds);
    }
    fs::remove(test.file);
  }

  fs::path folder_;
  const folder::Manifest& manifest_;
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

void run_step(const fs::path& folder, std::size_t number, bool measures, double seconds, const fs::path& result) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  alarm(longest_seconds);
  const double deadline = now() + seconds;
  const folder::Manifest manifest = folder::read_manifest(folder);
  try {
    if (measures) return write_file(result, text_of(Candidates(folder, manifest).measure_all(number, deadline)));
    LoadedStep step(folder, manifest, number, false);
    write_file(result, text_of(checked_and_timed(step, manifest.steps[number].name)));
  } catch (const std::exception& error) {
    write_file(result, text_of(json{{"failure", error.what()}}));
  }
}

bool run_folder(const fs::path& given, double seconds) {
  const double deadline = now() + seconds;
  const fs::path folder = fs::absolute(given);
  const folder::Manifest manifest = folder::read_manifest(folder);
  const runtime::DeviceInfo device = runtime::open_device(manifest.target)->info();
  fmt::print("{}\n", device.name);
  nlohmann::ordered_json report = {{"hardware", device_tokens(device)}, {"steps", json::array()}};
  const auto note = [&](std::size_t number, const nlohmann::ordered_json& part) {
    nlohmann::ordered_json& line = report["steps"][number];
    line["name"] = manifest.steps[number].name;
    line.update(part);
    if (part.contains("failure")) {
      line["agrees"] = line.value("agrees", false);
      fmt::print("{}: FAILS: {}\n", manifest.steps[number].name, part["failure"].get<std::string>());
    }
    write_file(folder / folder::report_file, text_of(report, 2));
  };
  // The checks and times are worth the most, so all of them come before any candidate.
  std::vector<std::size_t> sound;
  for (std::size_t i = 0; i < manifest.steps.size(); ++i) {
    note(i, in_own_process(folder, i, {}));
    if (report["steps"][i]["agrees"] == true && !manifest.steps[i].kernels.empty()) sound.push_back(i);
  }
  int measured = 0;
  int rejected = 0;
  bool stopped_short = false;
  for (std::size_t i = 0; i < sound.size(); ++i) {
    const double share = std::min((deadline - now()) / static_cast<double>(sound.size() - i), 1e9);
    stopped_short = stopped_short || share <= 0;
    if (share <= 0) break;
    const nlohmann::ordered_json part =
        in_own_process(folder, sound[i], {"--measure", "--time", fmt::format("{:.3f}", share)});
    if (part.contains("failure")) note(sound[i], part);
    measured += part.value("measured", 0);
    rejected += part.value("rejected", 0);
    stopped_short = stopped_short || part.value("stopped_short", false);
  }
  fmt::print("{} candidates measured, {} rejected{}\n", measured, rejected,
             stopped_short ? "; run it again for the rest" : "");
  return std::ranges::all_of(report["steps"],
                             [](const auto& line) { return line.at("agrees") == true && !line.contains("failure"); });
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
