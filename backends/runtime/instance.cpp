#include "backends/runtime/instance.h"

#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <functional>

namespace halograd::runtime {
namespace {

template <class T> T read(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

std::int64_t live_bytes(const halograd_entry& entry, const halograd_tensor_info& info, std::int64_t examples) {
  return info.batched != 0 ? byte_count(info) / entry.batch * examples : byte_count(info);
}

[[noreturn]] void invalid(const std::string& message) { throw RuntimeError(HALOGRAD_INVALID_ARGUMENT, message); }

} // namespace

halograd_memory memory_needed(const halograd_program& program, int threads) {
  return {static_cast<std::size_t>(program.weights_bytes), static_cast<std::size_t>(program.progress_bytes),
          static_cast<std::size_t>(program.arena_bytes + usable_threads(threads) * program.scratch_bytes)};
}

Instance::Instance(const halograd_program& program, const halograd_options& options, Start start) : program_(program) {
  if (program.table_version != HALOGRAD_TABLE_VERSION) {
    throw RuntimeError(HALOGRAD_INCOMPATIBLE, "libraries from different releases of halograd are linked together");
  }
  if (program.runs_here != nullptr && program.runs_here() == 0) {
    throw RuntimeError(HALOGRAD_INCOMPATIBLE, std::string("this processor cannot run code for ") + program.target);
  }
  if (options.threads < 0) invalid("the number of threads is negative");
  const halograd_memory needed = memory_needed(program, options.threads);
  const std::array sizes = {needed.weights, needed.progress, needed.workspace};
  const std::array given = {options.weights, options.progress, options.workspace};
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (reinterpret_cast<std::uintptr_t>(given[i]) % alignment != 0)
      invalid("a block of memory is not aligned to 64 bytes");
    if (given[i] == nullptr) owned_[i] = Pages(sizes[i]);
    blocks_[i] = given[i] != nullptr ? static_cast<std::byte*>(given[i]) : owned_[i].data();
    if (given[i] != nullptr && i != HALOGRAD_IN_WORKSPACE && start == Start::FirstValues)
      std::memset(blocks_[i], 0, sizes[i]);
  }
  bool parallel = false;
  for (int i = 0; i < program.entry_count; ++i) parallel |= bindings_.emplace_back(bind(program.entries[i])).parallel;
  team_ = std::make_unique<Team>(parallel ? usable_threads(options.threads) : 1,
                                 blocks_[HALOGRAD_IN_WORKSPACE] + program.arena_bytes, program.scratch_bytes);
  for (const halograd_stored_tensor& tensor : tensors()) by_name_[tensor.info.name] = &tensor;
  if (start == Start::FirstValues) set_first_values(options.seed);
}

Instance::Binding Instance::bind(const halograd_entry& entry) const {
  Binding binding;
  binding.inputs.resize(entry.input_count);
  for (const halograd_action& action : std::span(entry.actions, entry.action_count)) {
    binding.parallel |= action.parallel != 0;
    for (const halograd_place& place : std::span(action.places, action.place_count)) {
      const bool is_input = place.block == HALOGRAD_IN_INPUT;
      if (is_input) binding.input_uses.emplace_back(binding.addresses.size(), place.offset);
      binding.addresses.push_back(is_input ? nullptr : address(place));
    }
  }
  return binding;
}

void Instance::set_first_values(std::uint64_t seed) {
  for (const halograd_stored_tensor& tensor : tensors()) {
    std::byte* const storage = address(tensor.place);
    const std::int64_t bytes = byte_count(tensor.info);
    if (tensor.data_bytes == bytes) {
      copy_in(tensor, storage, 0, element_count(shape_of(tensor.info)), static_cast<const std::byte*>(tensor.data));
    } else if (tensor.data_bytes > 0) {
      for (std::int64_t at = 0; at < bytes; at += tensor.data_bytes)
        std::memcpy(storage + at, tensor.data, tensor.data_bytes);
    }
  }
  const void* const input = &seed;
  if (const halograd_status status = run(0, &input, 0, nullptr); status != HALOGRAD_OK)
    throw RuntimeError(status, error());
}

std::byte* Instance::address(const halograd_place& place) const {
  // Kernels take all buffers as void*, and write to neither literals nor inputs.
  if (place.block == HALOGRAD_IN_LITERAL)
    return static_cast<std::byte*>(const_cast<void*>(program_.literals[place.offset]));
  return blocks_.at(place.block) + place.offset;
}

halograd_status Instance::run(int entry_number, const void* const* inputs, std::int64_t examples, void* const* outputs,
                              Observer* observer) {
  if (entry_number < 0 || entry_number >= program_.entry_count) {
    return report(HALOGRAD_INVALID_ARGUMENT, "there is no entry point number %d", entry_number);
  }
  const halograd_entry& entry = program_.entries[entry_number];
  Binding& binding = bindings_[entry_number];
  halograd_status status = take_inputs(entry, binding, inputs, examples);
  if (status != HALOGRAD_OK) return status;

  const PauseGate::Call call(gate);
  const KernelFloatMode mode;
  const auto body = [&] { status = perform(entry, binding, observer); };
  binding.parallel ? team_->gather(body) : body();
  for (int i = 0; status == HALOGRAD_OK && outputs != nullptr && i < entry.output_count; ++i) {
    const halograd_port& port = entry.outputs[i];
    if (outputs[i] != nullptr) std::memcpy(outputs[i], address(port.place), live_bytes(entry, port.info, examples));
  }
  return status;
}

halograd_status Instance::take_inputs(const halograd_entry& entry, Binding& binding, const void* const* inputs,
                                      std::int64_t examples) {
  if (entry.batch > 0) {
    if (examples < 1 || examples > entry.batch) {
      return report(HALOGRAD_INVALID_ARGUMENT, "'%s' takes 1 to %" PRId64 " examples, not %" PRId64, entry.name,
                    entry.batch, examples);
    }
    const auto count = static_cast<std::int32_t>(examples);
    std::memcpy(address(entry.batch_count), &count, sizeof count);
  }
  for (int i = 0; i < entry.input_count; ++i) {
    const halograd_port& port = entry.inputs[i];
    if (inputs == nullptr || inputs[i] == nullptr)
      return report(HALOGRAD_INVALID_ARGUMENT, "input '%s' is null", port.info.name);
    const bool is_short = port.info.batched != 0 && examples < entry.batch;
    binding.inputs[i] = is_short ? std::memcpy(address(port.place), inputs[i], live_bytes(entry, port.info, examples))
                                 : const_cast<void*>(inputs[i]);
  }
  for (const auto& [use, input] : binding.input_uses) binding.addresses[use] = binding.inputs[input];
  return HALOGRAD_OK;
}

halograd_status Instance::perform(const halograd_entry& entry, const Binding& binding, Observer* observer) {
  void* const* buffers = binding.addresses.data();
  for (int i = 0; i < entry.action_count; buffers += entry.actions[i++].place_count) {
    if (observer != nullptr && !observer->before(i, buffers)) continue;
    // The planner puts every check before the first write to a stored tensor, so stopping here changes nothing.
    if (const halograd_status status = perform(entry.actions[i], buffers); status != HALOGRAD_OK) return status;
    if (observer != nullptr) observer->after(i);
  }
  return HALOGRAD_OK;
}

halograd_status Instance::perform(const halograd_action& action, void* const* buffers) {
  switch (action.kind) {
  case HALOGRAD_RUN_STAGE: team_->run(action.stage, buffers, action.tasks, action.parallel != 0); break;
  case HALOGRAD_COPY: std::memcpy(buffers[0], buffers[1], action.bytes); break;
  case HALOGRAD_ZERO: std::memset(buffers[0], 0, action.bytes); break;
  case HALOGRAD_CHECK_INDEX: return check_index(action, buffers);
  case HALOGRAD_CHECK_FINITE:
  case HALOGRAD_SKIP_UNLESS_FINITE:
    if (const auto value = read<float>(buffers[0]); !std::isfinite(value)) {
      return report(action.kind == HALOGRAD_CHECK_FINITE ? HALOGRAD_NOT_FINITE : HALOGRAD_SKIPPED,
                    "%s is not finite (%s): the batch holds NaN or infinity, or training has diverged", action.subject,
                    std::isnan(value) ? "NaN" : "infinity");
    }
  }
  return HALOGRAD_OK;
}

halograd_status Instance::check_index(const halograd_action& action, void* const* buffers) {
  const auto position = read<std::int32_t>(buffers[0]);
  if (position == INT32_MAX) return HALOGRAD_OK;
  if (position < 0) { // a count, which no one example is to blame for
    failed_row_ = position;
    return report(HALOGRAD_BAD_INDEX, "%s is %" PRId64 ", which is more than the capacity of %d", action.subject,
                  read<std::int64_t>(buffers[1]), read<std::int32_t>(buffers[2]) - 1);
  }
  const std::span extents(action.inner_extents, action.inner_rank);
  std::int64_t span = element_count(extents);
  failed_row_ = position / span;
  std::array<char, 1024> others{};
  for (const std::int64_t extent : extents) {
    span /= extent;
    const std::size_t used = std::strlen(others.data());
    std::snprintf(&others[used], others.size() - used, ", %" PRId64, position / span % extent);
  }
  return report(HALOGRAD_BAD_INDEX, "%s is %" PRId64 " at position [%" PRId64 "%s], outside 0 to %d", action.subject,
                read<std::int64_t>(buffers[1]), failed_row_, others.data(), read<std::int32_t>(buffers[2]) - 1);
}

halograd_status Instance::report(halograd_status status, const char* format, ...) {
  std::va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(error_.data(), error_.size(), format, arguments);
  va_end(arguments);
  return status;
}

const halograd_stored_tensor* Instance::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

const halograd_stored_tensor& Instance::matching(std::string_view name, halograd_type type, const void* values,
                                                 std::size_t count) const {
  const halograd_stored_tensor* tensor = find(name);
  if (tensor == nullptr) invalid(std::string("'") + program_.name + "' has no tensor '" + std::string(name) + "'");
  const halograd_tensor_info& info = tensor->info;
  if (values == nullptr) invalid(std::string("the values for '") + info.name + "' are null");
  if (type != info.type || static_cast<std::int64_t>(count) != element_count(shape_of(info))) {
    invalid(std::string("'") + info.name + "' is " + type_name(info.type) + " " + shape_text(shape_of(info)) +
            ", not " + std::to_string(count) + " values of " + type_name(type));
  }
  return *tensor;
}

void Instance::get(std::string_view name, halograd_type type, void* values, std::size_t count) const {
  const halograd_stored_tensor& tensor = matching(name, type, values, count);
  copy_out(tensor, address(tensor.place), 0, static_cast<std::int64_t>(count), static_cast<std::byte*>(values));
}

void Instance::set(std::string_view name, halograd_type type, const void* values, std::size_t count) {
  const halograd_stored_tensor& tensor = matching(name, type, values, count);
  const PauseGate::Call call(gate);
  copy_in(tensor, address(tensor.place), 0, static_cast<std::int64_t>(count), static_cast<const std::byte*>(values));
}

void Instance::copy_weights_from(Instance& source) {
  if (&source.program_ != &program_) invalid("the two instances are of different programs");
  if (&source == this) return;
  // Both are visited, in a fixed order, so that instances which copy from each other cannot wait for each other.
  const auto gates = std::minmax({&gate, &source.gate}, std::less());
  gates.first->visit([&] {
    gates.second->visit([&] {
      std::memcpy(blocks_[HALOGRAD_IN_WEIGHTS], source.blocks_[HALOGRAD_IN_WEIGHTS], program_.weights_bytes);
    });
  });
}

} // namespace halograd::runtime
