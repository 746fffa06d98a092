#include "backends/runtime/device/device_engine.h"

#include <algorithm>
#include <bit>
#include <cinttypes>
#include <cstring>
#include <map>
#include <utility>

#include "backends/runtime/memory.h"

namespace halograd::runtime {
namespace {

/// Outputs up to this size are read back with the status record, after one wait.
constexpr std::int64_t staging_bytes = 64 << 10;
constexpr std::int64_t status_bytes = status_words * sizeof(std::int32_t);

class DeviceEngine : public Engine {
public:
  DeviceEngine(std::shared_ptr<Device> device, const halograd_program& program, const halograd_options& options,
               const Setup& setup, Report& report)
      : device_(std::move(device)), program_(program), report_(report),
        staging_(device_->allocate_on_host(staging_bytes)) {
    place_blocks(options);
    for (const halograd_block block : {HALOGRAD_IN_WEIGHTS, HALOGRAD_IN_PROGRESS}) {
      if (setup.first_values && blocks_.at(block).bytes > 0) device_->fill(blocks_.at(block), 0);
    }
    device_->fill(status_and_counters_, 0);
    for (const auto& [number, region] : literals_) device_->write(region, program.literals[number]);
    if (program.frozen_bytes > 0) device_->write(blocks_[HALOGRAD_IN_FROZEN], setup.frozen.data);
    prepare_entries(setup.checks);
  }

  ~DeviceEngine() override {
    try {
      device_->wait();              // the caller may free its own blocks next
    } catch (const RuntimeError&) { // a device that has failed does no more work
    }
  }

  halograd_status run(const Call& call) override {
    const halograd_entry& entry = program_.entries[call.entry];
    if (entry.batch > 0) device_->fill(region_of(entry.batch_count), static_cast<std::uint32_t>(call.extents.examples));
    for (int i = 0; i < entry.length_count; ++i)
      device_->fill(region_of(entry.lengths[i].place), static_cast<std::uint32_t>(call.extents.length(entry, i)));
    // Inputs are copied even from the device, because a graph keeps the addresses that it was captured with.
    for (int i = 0; i < entry.input_count; ++i) {
      call.extents.for_each_run(entry, entry.inputs[i], [&](std::int64_t own, std::int64_t given, std::int64_t bytes) {
        device_->write(region_of(entry.inputs[i].place).part(own, bytes),
                       static_cast<const std::byte*>(call.inputs[i]) + given);
      });
    }
    queue(call, entries_[call.entry].parts, true);
    ++calls_under_way_;
    last_entry_ = call.entry;

    return call.outputs != nullptr ? deliver_outputs(call) : HALOGRAD_OK;
  }

  halograd_status wait() override {
    if (calls_under_way_ == 0) return HALOGRAD_OK;
    device_->read(status_, staging_.get());
    device_->wait();
    std::array<std::int32_t, status_words> words{};
    std::memcpy(words.data(), staging_.get(), sizeof words);
    const std::int64_t calls = std::exchange(calls_under_way_, 0);
    if (words[non_finite_word] != 0) {
      device_->fill(status_.part(non_finite_word * sizeof words[0], sizeof words[0]), 0);
      // A check may have stopped the store of the non-finite value. If not, that value caused any later failed check.
      if (const char* const name = first_not_finite(program_, *this)) {
        device_->fill(status_, 0);
        const halograd_status status = report_.stored_non_finite(name);
        if (calls > 1) report_.append(". That was one of the last %" PRId64 " calls", calls);
        return status;
      }
    }
    if (words[stopped_word] == 0) {
      const bool skipped = entries_[last_entry_].may_skip && words[skipped_word] != 0;
      return skipped ? explain(*actions_.at(words[skipped_word] - 1).action, words) : HALOGRAD_OK;
    }
    device_->fill(status_, 0);
    const Numbered& failed = actions_.at(words[stopped_word] - 1);
    const halograd_status status = explain(*failed.action, words);
    if (calls > 1) {
      report_.append(". That was a call of '%s' among the last %" PRId64 ", and the calls after it did nothing",
                     failed.entry->name, calls);
    }
    return status;
  }

  std::byte* host_address(const halograd_place&) const override { return nullptr; }
  std::shared_ptr<Device> device() const override { return device_; }

  void read(const halograd_place& from, void* to) const override {
    device_->read(region_of(from), to);
    device_->wait();
  }

  void write(const halograd_place& to, const void* from) override { device_->write(region_of(to), from); }

  void copy(const halograd_place& place, const Engine& source) override {
    const auto& other = static_cast<const DeviceEngine&>(source);
    if (place.bytes > 0) device_->copy(region_of(place), *other.device_, other.region_of(place));
  }

private:
  struct Numbered {
    const halograd_entry* entry;
    const halograd_action* action;
  };
  /// Launches that follow one another, or else a loop.
  struct Part {
    std::unique_ptr<Sequence> sequence;
    std::vector<int> actions; ///< of each launch
    const halograd_action* loop = nullptr;
    std::vector<Part> body;
  };
  struct Prepared {
    std::vector<Part> parts;
    bool may_skip = false;
  };

  /// Copies outputs to the caller. A call that failed writes nothing to host memory.
  halograd_status deliver_outputs(const Call& call) {
    struct Output {
      Region from;
      void* to;
      bool to_host;
      std::byte* in_staging;
    };
    const halograd_entry& entry = program_.entries[call.entry];
    const auto for_each_output = [&](const auto& action) {
      std::int64_t used = status_.bytes;
      for (int i = 0; i < entry.output_count; ++i) {
        if (call.outputs[i] == nullptr) continue;
        const bool to_host = !device_->holds(call.outputs[i]);
        call.extents.for_each_run(
            entry, entry.outputs[i], [&](std::int64_t own, std::int64_t given, std::int64_t bytes) {
              Output output{region_of(entry.outputs[i].place).part(own, bytes),
                            static_cast<std::byte*>(call.outputs[i]) + given, to_host, nullptr};
              if (to_host && used + bytes <= staging_bytes)
                output.in_staging = static_cast<std::byte*>(staging_.get()) + std::exchange(used, used + bytes);
              action(output);
            });
      }
    };
    bool waits = false;
    for_each_output([&](const Output& output) {
      waits = waits || output.to_host;
      if (!output.to_host) device_->read(output.from, output.to);
      if (output.in_staging != nullptr) device_->read(output.from, output.in_staging);
    });
    if (const halograd_status status = waits ? wait() : HALOGRAD_OK; !waits || status != HALOGRAD_OK) return status;
    for_each_output([&](const Output& output) {
      if (output.in_staging != nullptr) {
        std::memcpy(output.to, output.in_staging, output.from.bytes);
      } else if (output.to_host) {
        device_->read(output.from, output.to);
        device_->wait();
      }
    });
    return HALOGRAD_OK;
  }

  /// Everything that the caller does not give is one allocation.
  void place_blocks(const halograd_options& options) {
    std::vector<Region*> own;
    const std::array sizes = {program_.weights_bytes, program_.progress_bytes, program_.arena_bytes,
                              program_.frozen_bytes};
    const std::array<void*, 4> given = {options.weights, options.progress, options.workspace, nullptr};
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      blocks_[i] = {given[i], 0, sizes[i]};
      if (given[i] == nullptr) own.push_back(&blocks_[i]);
    }
    for (const halograd_entry& entry : std::span(program_.entries, program_.entry_count)) {
      status_and_counters_.bytes += entry.action_count * std::int64_t{sizeof(std::int32_t)};
      const auto note = [&](const halograd_place& place) {
        if (place.block == HALOGRAD_IN_LITERAL) literals_[place.offset] = {nullptr, 0, place.bytes};
      };
      for (const halograd_action& action : std::span(entry.actions, entry.action_count))
        std::ranges::for_each(std::span(action.places, action.place_count), note);
    }
    for (auto& [number, region] : literals_) own.push_back(&region);
    own.push_back(&status_and_counters_);
    std::int64_t total = 0;
    for (Region* region : own) region->offset = std::exchange(total, total + aligned(region->bytes, device_alignment));
    arena_ = device_->allocate(total);
    for (Region* region : own) region->memory = arena_.get();
    status_ = status_and_counters_.part(0, status_bytes);
  }

  void prepare_entries(bool with_checks) {
    std::vector<Launch> launches;
    for (const halograd_entry& entry : std::span(program_.entries, program_.entry_count)) {
      const std::span actions(entry.actions, entry.action_count);
      entries_.push_back({parts_of(entry, 0, entry.action_count, with_checks, launches),
                          with_checks && std::ranges::count(actions, HALOGRAD_END_SKIP, &halograd_action::kind) > 0});
    }
    device_->load(launches);
    std::span<const Launch> rest = launches;
    for (Prepared& prepared : entries_) prepare(prepared.parts, rest);
  }

  /// Adds the launches of these actions to `launches`.
  std::vector<Part> parts_of(const halograd_entry& entry, int begin, int end, bool with_checks,
                             std::vector<Launch>& launches) {
    std::vector<Part> parts;
    for (int i = begin; i < end; i += 1 + entry.actions[i].loop.body) {
      const halograd_action& action = entry.actions[i];
      if (!with_checks && is_check(action)) continue;
      if (action.kind == HALOGRAD_LOOP) {
        parts.push_back({.actions = {i},
                         .loop = &action,
                         .body = parts_of(entry, i + 1, i + 1 + action.loop.body, with_checks, launches)});
        continue;
      }
      Launch& launch = launches.emplace_back(Launch{action.source,
                                                    action.symbol,
                                                    action.tasks,
                                                    action.threads,
                                                    action.shared_bytes,
                                                    {},
                                                    static_cast<int>(actions_.size())});
      for (const halograd_place& place : std::span(action.places, action.place_count))
        launch.buffers.emplace_back(region_of(place)).is_read_only = place.is_read_only != 0;
      // Nothing overlaps a check. What other kernels write to the record is in no order, and read by the host alone.
      launch.buffers.emplace_back(status_and_counters_).is_read_only = !is_check(action);
      actions_.push_back({&entry, &action});
      if (parts.empty() || parts.back().loop != nullptr) parts.emplace_back();
      parts.back().actions.push_back(i);
    }
    return parts;
  }

  /// Takes the parts' launches from the front of `launches`.
  void prepare(std::vector<Part>& parts, std::span<const Launch>& launches) {
    for (Part& part : parts) {
      prepare(part.body, launches);
      if (part.loop != nullptr) continue;
      part.sequence = device_->prepare(launches.first(part.actions.size()));
      launches = launches.subspan(part.actions.size());
    }
  }

  Region region_of(const halograd_place& place) const {
    return place.block == HALOGRAD_IN_LITERAL ? literals_.at(place.offset)
                                              : blocks_.at(place.block).part(place.offset, place.bytes);
  }

  /// `is_last` says whether the loops around these parts are at their last steps.
  void queue(const Call& call, const std::vector<Part>& parts, bool is_last) {
    Observer* const observer =
        call.observer != nullptr && (is_last || !call.observer->looks()) ? call.observer : nullptr;
    for (const Part& part : parts) {
      if (part.loop == nullptr) {
        observer != nullptr ? queue_observed(part, *observer) : part.sequence->queue_all();
        continue;
      }
      if (observer != nullptr && observer->before(part.actions[0]) == Observer::Verdict::Skip) continue;
      const std::int32_t turns =
          turns_of(*part.loop, part.loop->place_count > 1 ? count_at(call, part.loop->places[1]) : 0);
      for (std::int32_t turn = 0; turn < turns; ++turn) {
        device_->fill(region_of(part.loop->places[0]), part.loop->loop.reversed != 0 ? turns - 1 - turn : turn);
        queue(call, part.body, is_last && turn == turns - 1);
      }
    }
  }

  /// The host must wait for a count that the step computes.
  std::int32_t count_at(const Call& call, const halograd_place& place) const {
    const halograd_entry& entry = program_.entries[call.entry];
    const auto is_it = [&](const halograd_place& given) {
      return given.bytes > 0 && given.block == place.block && given.offset == place.offset;
    };
    if (is_it(entry.batch_count)) return static_cast<std::int32_t>(call.extents.examples);
    for (int i = 0; i < entry.length_count; ++i) {
      if (is_it(entry.lengths[i].place)) return static_cast<std::int32_t>(call.extents.length(entry, i));
    }
    std::int32_t count = 0;
    read(place, &count);
    return count;
  }

  void queue_observed(const Part& part, Observer& observer) {
    for (std::size_t i = 0; i < part.actions.size(); ++i) {
      const auto queue = [&] { part.sequence->queue(i); };
      const Observer::Verdict verdict = observer.before(part.actions[i]);
      if (verdict == Observer::Verdict::Run) queue();
      if (verdict == Observer::Verdict::Time) observer.after(part.actions[i], device_->time(queue));
    }
  }

  halograd_status explain(const halograd_action& check, const std::array<std::int32_t, status_words>& words) {
    if (check.kind != HALOGRAD_CHECK_INDEX)
      return report_.not_finite(check, std::bit_cast<float>(words[value_low_word]));
    const auto value = std::bit_cast<std::int64_t>(std::array{words[value_low_word], words[value_high_word]});
    return report_.bad_index(check, words[position_word], value, words[limit_word]);
  }

  std::shared_ptr<Device> device_;
  const halograd_program& program_;
  Report& report_;
  Device::Memory staging_; ///< host memory for the status record, then small outputs
  Device::Memory arena_;
  std::array<Region, 4> blocks_{};
  std::map<std::int64_t, Region> literals_;
  Region status_and_counters_{nullptr, 0, status_bytes};
  Region status_{};
  std::vector<Numbered> actions_; ///< of all entry points, by the number that their kernels get
  std::vector<Prepared> entries_;
  std::int64_t calls_under_way_ = 0;
  int last_entry_ = 0;
};

} // namespace

std::unique_ptr<Engine> start_on(std::shared_ptr<Device> device, const halograd_program& program,
                                 const halograd_options& options, const Setup& setup, Report& report) {
  return std::make_unique<DeviceEngine>(std::move(device), program, options, setup, report);
}

} // namespace halograd::runtime
