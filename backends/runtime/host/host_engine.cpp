// Runs a step on the processor.

#include <chrono>
#include <cmath>
#include <cstring>

#include "backends/runtime/host/exchanger.h"
#include "backends/runtime/host/host_loop.h"
#include "backends/runtime/host/stage_group.h"
#include "backends/runtime/host/team.h"
#include "backends/runtime/memory.h"

namespace halograd::runtime {
namespace {

template <class T> T value_at(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

class HostEngine : public Engine {
public:
  HostEngine(const halograd_program& program, const halograd_options& options, const Setup& setup, Report& report)
      : program_(program), report_(report), checks_(setup.checks),
        exchanger_(program, options.ranks, setup.stands_in, report) {
    threads_ = usable_threads(options.threads);
    const std::array sizes = {program.weights_bytes, program.progress_bytes,
                              program.arena_bytes + threads_ * program.scratch_bytes};
    const std::array given = {options.weights, options.progress, options.workspace};
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      if (given[i] == nullptr)
        owned_[i] = Pages(sizes[i], program.most_threads > 0 ? Pages::Fit::Tight : Pages::Fit::Loose);
      blocks_[i] = given[i] != nullptr ? static_cast<std::byte*>(given[i]) : owned_[i].data();
      if (given[i] != nullptr && i != HALOGRAD_IN_WORKSPACE && setup.first_values) std::memset(blocks_[i], 0, sizes[i]);
    }
    HostEngine::move_frozen(setup.frozen.data);
    const bool parallel = std::ranges::any_of(bindings_, &Binding::parallel);
    team_ = std::make_unique<Team>(parallel ? threads_ : 1, scratch(), program.scratch_bytes, options.pool);
  }

  halograd_status run(const Call& call) override {
    const halograd_entry& entry = program_.entries[call.entry];
    Binding& binding = bindings_[call.entry];
    halograd_status status =
        entry.shard_range.bytes > 0 ? exchanger_.begin(call, host_address(entry.shard_range)) : HALOGRAD_OK;
    if (status != HALOGRAD_OK) return status;
    take_inputs(entry, binding, call);
    const KernelFloatMode mode;
    const auto body = [&] { status = perform(entry, binding, call); };
    binding.parallel ? team_->with_workers(body) : body();
    exchanger_.finish_sums(); // a failed check may have left some under way
    if (team_->take_signal() && checks_ && status == HALOGRAD_OK)
      status = report_.stored_non_finite(first_not_finite(program_, *this));
    for (int i = 0; status == HALOGRAD_OK && call.outputs != nullptr && i < entry.output_count; ++i) {
      const halograd_port& port = entry.outputs[i];
      if (call.outputs[i] == nullptr) continue;
      call.extents.for_each_run(entry, port, [&](std::int64_t own, std::int64_t given, std::int64_t bytes) {
        std::memcpy(static_cast<std::byte*>(call.outputs[i]) + given, host_address(port.place) + own, bytes);
      });
    }
    return status;
  }

  halograd_status wait() override { return HALOGRAD_OK; }

  /// An input has an address only during a call.
  std::byte* host_address(const halograd_place& place) const override {
    if (place.block == HALOGRAD_IN_INPUT) return static_cast<std::byte*>(inputs_[place.offset]);
    // Kernels take all buffers as void*, and write to neither literals nor inputs.
    if (place.block == HALOGRAD_IN_LITERAL)
      return static_cast<std::byte*>(const_cast<void*>(program_.literals[place.offset]));
    if (place.block == HALOGRAD_IN_SCRATCH) return scratch() + place.offset;
    return blocks_.at(place.block) + place.offset;
  }

  std::shared_ptr<Device> device() const override { return nullptr; }
  void read(const halograd_place& from, void* to) const override { std::memcpy(to, host_address(from), from.bytes); }
  void write(const halograd_place& to, const void* from) override { std::memcpy(host_address(to), from, to.bytes); }
  void copy(const halograd_place& place, const Engine& source) override { source.read(place, host_address(place)); }

  void move_frozen(std::byte* block) override {
    blocks_[HALOGRAD_IN_FROZEN] = block;
    bindings_.clear();
    for (const halograd_entry& entry : std::span(program_.entries, program_.entry_count))
      bindings_.push_back(bind(entry, threads_));
  }

private:
  /// An entry point's places as addresses. Those of inputs are filled in at each call.
  struct Binding {
    std::vector<void*> addresses;
    std::vector<std::pair<std::size_t, std::int64_t>> input_uses;
    std::vector<StageGroup> groups;
    std::vector<HostLoop> loops;
    bool parallel = false;
  };

  /// The first thread's.
  std::byte* scratch() const { return blocks_[HALOGRAD_IN_WORKSPACE] + program_.arena_bytes; }

  Binding bind(const halograd_entry& entry, int threads) {
    Binding binding;
    inputs_.resize(std::max<std::size_t>(inputs_.size(), entry.input_count));
    for (int i = 0; i < entry.action_count; i += 1 + entry.actions[i].loop.body) {
      if (entry.actions[i].kind == HALOGRAD_LOOP)
        binding.loops.emplace_back(entry, i, threads, scratch(), program_.scratch_bytes);
    }
    for (const halograd_action& action : std::span(entry.actions, entry.action_count)) {
      binding.parallel |= action.parallel != 0 || action.together > 0;
      if (action.together > 0) binding.groups.emplace_back(std::span(&action, action.together));
      for (const halograd_place& place : std::span(action.places, action.place_count)) {
        if (place.block == HALOGRAD_IN_INPUT) binding.input_uses.emplace_back(binding.addresses.size(), place.offset);
        binding.addresses.push_back(host_address(place));
      }
    }
    return binding;
  }

  void take_inputs(const halograd_entry& entry, Binding& binding, const Call& call) {
    const auto put = [&](const halograd_place& place, std::int64_t value) {
      const auto count = static_cast<std::int32_t>(value);
      std::memcpy(host_address(place), &count, sizeof count);
    };
    if (entry.batch > 0) put(entry.batch_count, call.extents.examples);
    for (int i = 0; i < entry.length_count; ++i) put(entry.lengths[i].place, call.extents.length(entry, i));
    for (int i = 0; i < entry.input_count; ++i) {
      const halograd_port& port = entry.inputs[i];
      const bool is_short = call.extents.bytes(entry, port) < port.place.bytes;
      inputs_[i] = is_short ? host_address(port.place) : const_cast<void*>(call.inputs[i]);
      if (!is_short) continue;
      call.extents.for_each_run(entry, port, [&](std::int64_t own, std::int64_t given, std::int64_t bytes) {
        std::memcpy(host_address(port.place) + own, static_cast<const std::byte*>(call.inputs[i]) + given, bytes);
      });
    }
    for (const auto& [use, input] : binding.input_uses) binding.addresses[use] = inputs_[input];
  }

  halograd_status perform(const halograd_entry& entry, Binding& binding, const Call& call) {
    using Clock = std::chrono::steady_clock;
    using Verdict = Observer::Verdict;
    Observer* const observer = call.observer;
    void* const* buffers = binding.addresses.data();
    auto group = binding.groups.begin();
    auto loop = binding.loops.begin();
    for (int i = 0, grouped_until = 0; i < entry.action_count; buffers += entry.actions[i++].place_count) {
      if (entry.actions[i].together > 0) {
        group++->run(*team_, buffers, call.extents.examples, observer, i);
        grouped_until = i + entry.actions[i].together;
      } else if (entry.actions[i].kind == HALOGRAD_LOOP && i >= grouped_until) {
        loop++->run(*team_, buffers, call.extents.examples, observer);
        grouped_until = i + 1 + entry.actions[i].loop.body;
      }
      if (i < grouped_until) continue;
      if (!checks_ && is_check(entry.actions[i])) continue;
      const Verdict verdict = observer != nullptr ? observer->before(i) : Verdict::Run;
      if (verdict == Verdict::Skip) continue;
      const Clock::time_point start = verdict == Verdict::Time ? Clock::now() : Clock::time_point();
      if (const halograd_status status = perform(entry.actions[i], buffers); status != HALOGRAD_OK) return status;
      if (observer != nullptr && verdict == Verdict::Time)
        observer->after(i, std::chrono::duration<double>(Clock::now() - start).count());
    }
    return HALOGRAD_OK;
  }

  halograd_status perform(const halograd_action& action, void* const* buffers) {
    switch (action.kind) {
    case HALOGRAD_RUN_STAGE:
      team_->run(action.stage, buffers, action.tasks, action.parallel != 0);
      return exchanger_.advance();
    case HALOGRAD_COPY: std::memcpy(buffers[0], buffers[1], action.places[0].bytes); break;
    case HALOGRAD_ZERO: std::memset(buffers[0], 0, action.places[0].bytes); break;
    case HALOGRAD_CHECK_INDEX:
      if (const auto position = value_at<std::int32_t>(buffers[0]); position != INT32_MAX)
        return report_.bad_index(action, position, value_at<std::int64_t>(buffers[1]),
                                 value_at<std::int32_t>(buffers[2]));
      break;
    case HALOGRAD_CHECK_FINITE:
    case HALOGRAD_SKIP_UNLESS_FINITE:
      if (const auto value = value_at<float>(buffers[0]); !std::isfinite(value))
        return report_.not_finite(action, value);
      break;
    case HALOGRAD_LOOP:
    case HALOGRAD_END_SKIP: break;
    case HALOGRAD_ALL_GATHER:
    case HALOGRAD_START_SUM:
    case HALOGRAD_END_SUM: return exchanger_.perform(action, buffers);
    }
    return HALOGRAD_OK;
  }

  const halograd_program& program_;
  Report& report_;
  bool checks_;
  Exchanger exchanger_;
  std::array<Pages, 3> owned_;
  std::array<std::byte*, 4> blocks_{};
  int threads_ = 1;
  std::unique_ptr<Team> team_;
  std::vector<Binding> bindings_;
  std::vector<void*> inputs_;
};

std::unique_ptr<Engine> start(const halograd_program& program, const halograd_options& options, const Setup& setup,
                              Report& report) {
  return std::make_unique<HostEngine>(program, options, setup, report);
}

} // namespace
} // namespace halograd::runtime

const halograd_backend halograd_cpu = {halograd::runtime::usable_threads, halograd::runtime::start};
