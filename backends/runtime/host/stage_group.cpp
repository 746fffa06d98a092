#include "backends/runtime/host/stage_group.h"

#include <algorithm>
#include <array>
#include <chrono>

namespace halograd::runtime {

using Clock = std::chrono::steady_clock;
using Verdict = Observer::Verdict;

StageGroup::StageGroup(std::span<const halograd_action> actions) : stages_(actions.size()), slice_(actions[0].slice) {
  for (std::size_t i = 0, buffer = 0; i < actions.size(); buffer += actions[i++].place_count) {
    stages_[i].action = &actions[i];
    stages_[i].first_buffer = buffer;
  }
}

void StageGroup::run(Team& team, void* const* buffers, std::int64_t examples, Observer* observer, int first) {
  buffers_ = buffers;
  first_ = first;
  inspector_ = observer != nullptr && observer->looks() ? observer : nullptr;
  for (int i = 0; i < std::ssize(stages_); ++i)
    stages_[i].verdict = observer != nullptr && inspector_ == nullptr ? observer->before(first + i) : Verdict::Run;
  const std::int64_t tasks = slice_ > 0 ? (examples + slice_ - 1) / slice_ : std::ssize(stages_);
  void* const self = this;
  const Clock::time_point start = observer != nullptr ? Clock::now() : Clock::time_point();
  team.run(run_tasks, &self, static_cast<std::int32_t>(tasks), inspector_ == nullptr);
  if (observer == nullptr) return;
  // If all stages are timed, the time that threads were idle is divided among them.
  const double elapsed = std::chrono::duration<double>(Clock::now() - start).count();
  double busy = 1;
  for (const Stage& stage : stages_) busy += static_cast<double>(stage.nanoseconds.load());
  const bool all_timed = std::ranges::all_of(stages_, [](const Stage& s) { return s.verdict == Verdict::Time; });
  const double per_nanosecond = all_timed ? elapsed / busy : 1e-9 / team.threads();
  for (int i = 0; i < std::ssize(stages_); ++i) {
    if (stages_[i].verdict == Verdict::Time)
      observer->after(first + i, per_nanosecond * static_cast<double>(stages_[i].nanoseconds.exchange(0)));
  }
}

int StageGroup::run_tasks(void* const* group, void* scratch, std::int32_t begin, std::int32_t end) {
  StageGroup& self = *static_cast<StageGroup*>(*group);
  int signal = 0;
  for (std::int32_t task = begin; task < end; ++task) {
    if (self.slice_ == 0) signal |= self.run_stage(task, 0, static_cast<std::byte*>(scratch));
    for (int i = 0; self.slice_ > 0 && i < std::ssize(self.stages_); ++i)
      signal |= self.run_stage(i, task, static_cast<std::byte*>(scratch));
  }
  return signal;
}

int StageGroup::run_stage(int number, std::int64_t slice, std::byte* scratch) {
  Stage& stage = stages_[number];
  if (inspector_ != nullptr && slice == 0) stage.verdict = inspector_->before(first_ + number);
  if (stage.verdict == Verdict::Skip) return 0;
  void* const* buffers = buffers_ + stage.first_buffer;
  std::array<void*, HALOGRAD_MOST_PLACES_IN_FUSION_GROUP>
      own; // NOLINT(*-member-init): it is filled as far as it is read
  for (int n = 0; slice_ > 0 && n < stage.action->place_count; ++n) {
    const halograd_place& place = stage.action->places[n];
    own[n] = place.block == HALOGRAD_IN_SCRATCH ? scratch + place.offset
                                                : static_cast<std::byte*>(buffers[n]) + slice * place.step;
  }
  const Clock::time_point start = stage.verdict == Verdict::Time ? Clock::now() : Clock::time_point();
  const int signal = stage.action->stage(slice_ > 0 ? own.data() : buffers, scratch, 0, stage.action->tasks);
  if (stage.verdict == Verdict::Time) stage.nanoseconds += std::chrono::nanoseconds(Clock::now() - start).count();
  return signal;
}

} // namespace halograd::runtime
