#include "autotuner/measure/runner_pool.h"

#include <atomic>
#include <future>

#include <fmt/core.h>

#include "costmodel/records/fields_json.h"
#include "halograd/error.h"

namespace halograd::tuning {
namespace {

bool can_run(const protocol::Machine& machine, const backend::Target& target) {
  const auto has = [&](const std::string& feature) {
    return std::ranges::find(machine.flags, feature) != machine.flags.end();
  };
  return target.halide.starts_with(machine.architecture) && std::ranges::all_of(target.features, has);
}

/// The target that "host" means on that machine. For this machine's model of processor it is the local one, so that
/// both use the same schedules.
backend::Target host_of(const protocol::Machine& machine) {
  backend::Target local = backend::make_target();
  if (machine.processor == local.processor && can_run(machine, local)) return local;
  for (const char* name : {"x86-64-linux-avx512_skylake", "x86-64-linux-avx2", "x86-64-linux-sse41"}) {
    if (can_run(machine, backend::make_target(name))) return backend::make_target(name);
  }
  return backend::make_target(machine.architecture + "-linux");
}

} // namespace

RunnerPool::RunnerPool(const std::vector<std::string>& commands, std::string target) : target_(std::move(target)) {
  const backend::Target wanted = backend::make_target(target_);
  for (const std::string& command : commands) {
    if (command.find_first_not_of(" \t") == std::string::npos) throw Error("--runner needs a command");
    runners_.emplace_back(command, wanted.gpu ? wanted.halide : "").start();
    const protocol::Machine& first = runners_.front().machine();
    if (const protocol::Machine& last = runners_.back().machine(); last != first) {
      throw Error(fmt::format("the timings of different machines cannot be compared: '{}' has {} threads of {} {}, and "
                              "'{}' has {} of {} {}",
                              commands.front(), first.threads, first.architecture, first.processor, command,
                              last.threads, last.architecture, last.processor));
    }
  }
}

Hardware RunnerPool::hardware(int threads) const {
  const protocol::Machine& machine = runners_.front().machine();
  const backend::Target wanted = target_ == "host" ? host_of(machine) : backend::make_target(target_);
  if (wanted.gpu) {
    const cost::Fields fields = cost::parse_fields(machine.gpu);
    return {filed_target(wanted.halide, 1, cost::word_in(fields, "name"), fields), fields};
  }
  if (!can_run(machine, wanted))
    throw Error(fmt::format("--runner '{}': its processor cannot run {}", runners_.front().command(), wanted.halide));
  threads = threads == 0 ? machine.threads : std::min(threads, machine.threads);
  cost::Fields own = {{"name", machine.processor}};
  if (machine.l1_bytes > 0) own.push_back({"l1_kib", static_cast<double>(machine.l1_bytes) / 1024});
  if (machine.l2_bytes > 0) own.push_back({"l2_kib", static_cast<double>(machine.l2_bytes) / 1024});
  Hardware hardware{filed_target(wanted.halide, threads, machine.processor, own)};
  hardware.target.at_hand = can_measure(hardware.target);
  hardware.fields = describe_hardware(hardware.target);
  if (!hardware.target.at_hand) hardware.fields.insert(hardware.fields.end(), own.begin(), own.end());
  // The round trip gives it the key that the same machine gets from a hardware file.
  return parse_hardware(hardware_text(hardware));
}

void RunnerPool::for_each(std::size_t count, const std::function<void(std::size_t, Runner&)>& work) {
  std::atomic<std::size_t> next = 0;
  // Returns why the runner is lost, or nothing.
  const auto serve = [&](Runner& runner) -> std::string {
    while (next < count) {
      try {
        if (!runner.start([&] { return next < count && !is_over_(); })) break;
      } catch (const Error& error) {
        return error.what();
      }
      if (const std::size_t number = next++; number < count) work(number, runner);
    }
    return "";
  };
  std::vector<std::future<std::string>> outcomes;
  // The first stays on this thread, since a local runner ends with the thread that started it.
  for (Runner& runner : runners_)
    outcomes.push_back(
        std::async(outcomes.empty() ? std::launch::deferred : std::launch::async, serve, std::ref(runner)));
  auto runner = runners_.begin();
  for (std::future<std::string>& outcome : outcomes) {
    const std::string loss = outcome.get();
    if (!loss.empty() && runners_.size() == 1) throw Error(loss);
    if (!loss.empty()) fmt::print(stderr, "warning: {}. The other runners go on\n", loss);
    runner = loss.empty() ? std::next(runner) : runners_.erase(runner);
  }
}

} // namespace halograd::tuning
