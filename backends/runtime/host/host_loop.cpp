#include "backends/runtime/host/host_loop.h"

#include <chrono>
#include <cstring>
#include <utility>

namespace halograd::runtime {
namespace {

using Clock = std::chrono::steady_clock;
using Verdict = Observer::Verdict;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

std::int32_t turns_at(const halograd_action& loop, void* const* places) {
  std::int32_t count = 0;
  if (loop.place_count > 1) std::memcpy(&count, places[1], sizeof count);
  return turns_of(loop, count);
}

} // namespace

HostLoop::HostLoop(const halograd_entry& entry, int first, int threads, std::byte* scratch, std::int64_t scratch_bytes)
    : actions_(entry.actions + first, 1 + entry.actions[first].loop.body), first_(first), scratch_(scratch),
      scratch_bytes_(scratch_bytes), verdicts_(actions_.size()) {
  std::size_t buffers = 0;
  for (const halograd_action& action : actions_)
    first_buffers_.push_back(std::exchange(buffers, buffers + action.place_count));
  runners_.resize(actions_[0].parallel != 0 ? threads : 1,
                  {std::vector<void*>(buffers), std::vector<double>(actions_.size())});
}

void HostLoop::run(Team& team, void* const* buffers, std::int64_t examples, Observer* observer) {
  team_ = &team;
  buffers_ = buffers;
  inspector_ = observer != nullptr && observer->looks() ? observer : nullptr;
  for (int i = 0; i < std::ssize(actions_); ++i)
    verdicts_[i] =
        observer != nullptr && (inspector_ == nullptr || i == 0) ? observer->before(first_ + i) : Verdict::Run;
  if (verdicts_[0] == Verdict::Skip) return;
  const Clock::time_point start = observer != nullptr ? Clock::now() : Clock::time_point();
  const std::int64_t slice = actions_[0].slice;
  const bool is_shared = actions_[0].parallel != 0;
  const auto slices = static_cast<std::int32_t>(slice > 0   ? (examples + slice - 1) / slice
                                                : is_shared ? turns_at(actions_[0], buffers)
                                                            : 0);
  void* const self = this;
  if (is_shared)
    team.run(run_slices, &self, slices, inspector_ == nullptr && slices > 1);
  else
    run_steps(0, runner_at(scratch_), nullptr, true);
  if (observer == nullptr) return;

  // If all stages are timed, the time of the loop itself and of idle threads is divided among them.
  const double elapsed = seconds_since(start);
  double busy = 1e-12;
  for (std::size_t i = 0; i < actions_.size(); ++i) {
    for (Runner& other : std::span(runners_).subspan(1)) runners_[0].seconds[i] += std::exchange(other.seconds[i], 0);
    busy += runners_[0].seconds[i];
  }
  const bool all_timed = std::ranges::count(verdicts_, Verdict::Time) == std::ssize(verdicts_);
  const double scale = all_timed ? elapsed / busy : 1.0 / std::clamp(slices, 1, team.threads());
  for (int i = 0; i < std::ssize(actions_); ++i) {
    if (verdicts_[i] == Verdict::Time) observer->after(first_ + i, scale * std::exchange(runners_[0].seconds[i], 0));
  }
}

HostLoop::Runner& HostLoop::runner_at(std::byte* scratch) {
  Runner& runner = runners_[scratch == scratch_ ? 0 : (scratch - scratch_) / scratch_bytes_];
  std::size_t n = 0;
  for (const halograd_action& action : actions_) {
    for (const halograd_place& place : std::span(action.places, action.place_count)) {
      runner.buffers[n] = place.block == HALOGRAD_IN_SCRATCH ? scratch + place.offset : buffers_[n];
      ++n;
    }
  }
  return runner;
}

int HostLoop::run_slices(void* const* loop, void* scratch, std::int32_t begin, std::int32_t end) {
  HostLoop& self = *static_cast<HostLoop*>(*loop);
  Runner& runner = self.runner_at(static_cast<std::byte*>(scratch));
  for (std::int32_t slice = begin; slice < end; ++slice) {
    std::memcpy(runner.buffers[0], &slice, sizeof slice);
    self.run_body(0, runner, static_cast<std::byte*>(scratch), slice == 0);
  }
  return 0;
}

void HostLoop::run_steps(std::size_t loop, Runner& runner, std::byte* scratch, bool is_last) {
  const halograd_action& action = actions_[loop];
  void* const* const places = &runner.buffers[first_buffers_[loop]];
  const std::int32_t turns = turns_at(action, places);
  for (std::int32_t turn = 0; turn < turns; ++turn) {
    const std::int32_t step = action.loop.reversed != 0 ? turns - 1 - turn : turn;
    std::memcpy(places[0], &step, sizeof step);
    run_body(loop, runner, scratch, is_last && turn == turns - 1);
  }
}

// No update is made inside a loop, so no stage has a signal to return.
void HostLoop::run_body(std::size_t loop, Runner& runner, std::byte* scratch, bool is_last) {
  for (std::size_t i = loop + 1; i <= loop + actions_[loop].loop.body; i += 1 + actions_[i].loop.body) {
    const halograd_action& action = actions_[i];

    const Verdict verdict =
        inspector_ != nullptr && is_last ? inspector_->before(first_ + static_cast<int>(i)) : verdicts_[i];
    if (verdict == Verdict::Skip) continue;
    if (action.kind == HALOGRAD_LOOP) {
      run_steps(i, runner, scratch, is_last);
      continue;
    }
    void* const* const buffers = &runner.buffers[first_buffers_[i]];
    const Clock::time_point start = verdict == Verdict::Time ? Clock::now() : Clock::time_point();
    if (scratch != nullptr)
      action.stage(buffers, scratch, 0, action.tasks);
    else
      team_->run(action.stage, buffers, action.tasks, action.parallel != 0);
    if (verdict == Verdict::Time) runner.seconds[i] += seconds_since(start);
  }
}

} // namespace halograd::runtime
