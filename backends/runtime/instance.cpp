#include "backends/runtime/instance.h"

#include "backends/runtime/checkpoint/coded_stream.h"

#include <algorithm>
#include <cinttypes>
#include <cstring>
#include <functional>
#include <utility>

namespace halograd::runtime {
namespace {

[[noreturn]] void invalid(const std::string& message) { throw RuntimeError(HALOGRAD_INVALID_ARGUMENT, message); }

/// The first of a library's variants that this processor can run.
const halograd_program& variant_for_here(const halograd_program& library) {
  if (library.table_version != HALOGRAD_TABLE_VERSION)
    throw RuntimeError(HALOGRAD_INCOMPATIBLE, "libraries from different releases of halograd are linked together");
  std::string targets;
  for (const halograd_program* variant = &library; variant != nullptr; variant = variant->otherwise) {
    if (variant->runs_here == nullptr || variant->runs_here() != 0) return *variant;
    targets.append(targets.empty() ? "" : " or ").append(variant->target);
  }
  throw RuntimeError(HALOGRAD_INCOMPATIBLE, "this processor cannot run code for " + targets);
}

int within_bound(const halograd_program& program, int threads) {
  if (program.most_threads == 0) return threads;
  return std::min(threads > 0 ? threads : program.backend->threads(0), program.most_threads);
}

void check_ranks(const halograd_program& program, const halograd_ranks& ranks) {
  if (ranks.count != program.ranks) {
    invalid("the job has " + std::to_string(ranks.count) + " ranks, but '" + program.name + "' is compiled for " +
            std::to_string(program.ranks) + "; give --ranks to halograd compile");
  }
  if (ranks.rank < 0 || ranks.rank >= ranks.count) invalid("there is no rank " + std::to_string(ranks.rank));
  if (ranks.start_sum == nullptr || ranks.advance_sums == nullptr || ranks.gather == nullptr)
    invalid("a function of halograd_ranks is null");
}

/// Every element is the same, so the layout does not matter.
void fill(Engine& engine, const halograd_stored_tensor& tensor, const FirstValues& values) {
  std::vector<std::byte> piece(std::min<std::int64_t>(tensor.place.bytes, 1 << 20));
  values.read(tensor, 0, std::span(piece).first(tensor.data_bytes));
  for (std::size_t at = tensor.data_bytes; at < piece.size(); at += tensor.data_bytes)
    std::memcpy(&piece[at], piece.data(), tensor.data_bytes);
  for (std::int64_t done = 0; done < tensor.place.bytes; done += std::ssize(piece)) {
    const std::int64_t length = std::min<std::int64_t>(std::ssize(piece), tensor.place.bytes - done);
    engine.write({tensor.place.block, tensor.place.offset + done, length}, piece.data());
  }
}

} // namespace

halograd_memory memory_needed(const halograd_program& library, int threads) {
  const halograd_program& program = variant_for_here(library);
  const std::int64_t scratch = program.backend->threads(within_bound(program, threads)) * program.scratch_bytes;
  return {static_cast<std::size_t>(program.weights_bytes), static_cast<std::size_t>(program.progress_bytes),
          static_cast<std::size_t>(program.arena_bytes + scratch)};
}

Instance::Instance(const halograd_program& library, halograd_options options, Setup setup)
    : base_name(library.name), library_(library), program_(variant_for_here(library)),
      rank_(options.ranks != nullptr ? options.ranks->rank : 0), history_(options.seed) {
  if (options.threads < 0) invalid("the number of threads is negative");
  options.threads = within_bound(program_, options.threads);
  if (options.ranks != nullptr) check_ranks(program_, *options.ranks);
  for (void* const given : {options.weights, options.progress, options.workspace}) {
    if (!setup.device && reinterpret_cast<std::uintptr_t>(given) % alignment != 0)
      invalid("a block of memory is not aligned to 64 bytes");
  }
  const FirstValues values(program_, options.weights_file);
  if (setup.frozen.data == nullptr) setup.frozen = values.frozen_block();
  frozen_ = setup.frozen;
  engine_ = program_.backend->start(program_, options, setup, *this);
  for (const halograd_stored_tensor& tensor : tensors()) {
    by_name_[tensor.info.name] = &tensor;
    origins_.push_back({.is_base = tensor.is_frozen != 0 && tensor.data_bytes > 0, .digest = tensor.digest});
  }
  if (setup.first_values) set_first_values(values, options.seed);
}

void Instance::set_first_values(const FirstValues& values, std::uint64_t seed) {
  for (const halograd_stored_tensor& tensor : tensors_and_parts(program_)) {
    if (tensor.place.block == HALOGRAD_IN_FROZEN || tensor.data_bytes == 0 || tensor.coding != HALOGRAD_PLAIN) continue;
    if (tensor.data_bytes < tensor.place.bytes) {
      fill(*engine_, tensor, values);
      continue;
    }
    TensorStream stream(*engine_, tensor);
    for_each_piece(tensor.info, [&](std::int64_t first, std::int64_t count, std::span<std::byte> piece) {
      values.read(tensor, first * size_of(tensor.info.type), piece);
      stream.write(first, count, piece.data());
    });
  }
  const void* const input = &seed;
  if (const halograd_status status = run(0, &input, 0, nullptr); status != HALOGRAD_OK)
    throw RuntimeError(status, error());
  finish();
  must_derive_ = true;
}

template <class Action> halograd_status Instance::reported(const Action& action) {
  const PauseGate::Call call(gate);
  try {
    return action();
  } catch (const RuntimeError& error) {
    return report(error.status(), "%s", error.what());
  }
}

halograd_status Instance::run(int entry_number, const void* const* inputs, Extents extents, void* const* outputs,
                              Observer* observer) {
  if (entry_number < 0 || entry_number >= program_.entry_count)
    return report(HALOGRAD_INVALID_ARGUMENT, "there is no entry point number %d", entry_number);
  const halograd_entry& entry = program_.entries[entry_number];
  const bool is_sound = check_arguments(entry, inputs, extents) == HALOGRAD_OK;
  if (!is_sound && entry.shard_range.bytes == 0) return HALOGRAD_INVALID_ARGUMENT;
  const Call call{
      entry_number, inputs,   is_sound ? Extents(entry.batch > 0 ? extents.examples : 0, extents.lengths) : -1,
      outputs,      observer, history_};
  const halograd_status status = reported([&] {
    // This waits for a call, so that setting many frozen tensors costs one pass.
    if (std::exchange(must_derive_, false) && program_.derive != 0)
      engine_->run({program_.derive, nullptr, 0, nullptr, nullptr, history_});
    return engine_->run(call);
  });
  return is_sound ? status : check_arguments(entry, inputs, extents); // this rank's own error says more
}

halograd_status Instance::check_arguments(const halograd_entry& entry, const void* const* inputs, Extents extents) {
  const std::int64_t examples = extents.examples;
  for (int i = 0; i < entry.length_count; ++i) {
    const halograd_length& axis = entry.lengths[i];
    if (const std::int64_t length = extents.length(entry, i); length < 1 || length > axis.capacity) {
      return report(HALOGRAD_INVALID_ARGUMENT, "the axis '%s' takes a length of 1 to %" PRId64 ", not %" PRId64,
                    axis.name, axis.capacity, length);
    }
  }
  const int fewest = entry.shard_range.bytes > 0 ? 0 : 1;
  if (entry.batch > 0 && (examples < fewest || examples > entry.batch)) {
    return report(HALOGRAD_INVALID_ARGUMENT, "'%s' takes %d to %" PRId64 " examples, not %" PRId64, entry.name, fewest,
                  entry.batch, examples);
  }
  for (int i = 0; i < entry.input_count; ++i) {
    if (inputs == nullptr || (inputs[i] == nullptr && extents.bytes(entry, entry.inputs[i]) > 0))
      return report(HALOGRAD_INVALID_ARGUMENT, "input '%s' is null", entry.inputs[i].info.name);
  }
  return HALOGRAD_OK;
}

halograd_status Instance::wait() {
  return reported([&] { return engine_->wait(); });
}

void Instance::finish() const {
  if (const halograd_status status = engine_->wait(); status < HALOGRAD_OK) throw RuntimeError(status, error());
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
  const bool converts = type == info.type || (is_float(type) && is_float(info.type));
  if (!converts || static_cast<std::int64_t>(count) != element_count(shape_of(info))) {
    invalid(std::string("'") + info.name + "' is " + type_name(info.type) + " " + shape_text(shape_of(info)) +
            ", not " + std::to_string(count) + " values of " + type_name(type));
  }
  return *tensor;
}

void Instance::get(std::string_view name, halograd_type type, void* values, std::size_t count) const {
  const halograd_stored_tensor& tensor = matching(name, type, values, count);
  finish();
  TensorStream(*engine_, tensor).read_as(type, 0, static_cast<std::int64_t>(count), static_cast<std::byte*>(values));
}

void Instance::set(std::string_view name, halograd_type type, const void* values, std::size_t count) {
  const halograd_stored_tensor& tensor = matching(name, type, values, count);
  const auto total = static_cast<std::int64_t>(count);
  const auto* own = static_cast<const std::byte*>(values);
  std::vector<std::byte> converted(type == tensor.info.type ? 0 : byte_count(tensor.info));
  if (!converted.empty())
    convert_for(tensor.info.name, type, std::exchange(own, converted.data()), total, tensor.info.type,
                converted.data());
  if (const std::string fault = coding_fault(tensor, own, total); !fault.empty()) invalid(fault);
  const PauseGate::Call call(gate);
  writer(tensor).write(0, total, own);
  note_values(tensor.info, own, count);
}

TensorStream Instance::writer(const halograd_stored_tensor& tensor) {
  const auto is_in_block = [](const halograd_stored_tensor& one) { return one.place.block == HALOGRAD_IN_FROZEN; };
  if ((is_in_block(tensor) || std::ranges::any_of(parts_of(tensor), is_in_block)) && !engine_->device() &&
      frozen_.is_shared()) {
    const FrozenBlock own = FrozenBlock::allocated(program_.frozen_bytes);
    std::memcpy(own.data, frozen_.data, program_.frozen_bytes);
    engine_->move_frozen(own.data);
    frozen_ = own;
  }
  must_derive_ |= tensor.is_frozen != 0;
  origin(tensor) = {};
  return {*engine_, tensor};
}

void Instance::note_values(const halograd_tensor_info& tensor, const void* values, std::size_t count) {
  if (program_.ranks == 1) return;
  const std::string_view bytes(static_cast<const char*>(values), count * size_of(tensor.type));
  for (const std::string_view part : {std::string_view(tensor.name), bytes})
    history_ = history_ * 0x100000001B3 + std::hash<std::string_view>()(part);
}

void Instance::copy_weights_from(Instance& source) {
  if (&source.program_ != &program_) invalid("the two instances are of different programs");
  if (&source == this) return;
  // Both instances are paused, in a fixed order, so that two which copy from each other cannot deadlock.
  const auto gates = std::minmax({&gate, &source.gate}, std::less());
  std::exception_ptr failure;
  gates.first->visit([&] {
    gates.second->visit([&] {
      try {
        engine_->copy({HALOGRAD_IN_WEIGHTS, 0, program_.weights_bytes}, *source.engine_);
        if (engine_->device()) engine_->copy({HALOGRAD_IN_FROZEN, 0, program_.frozen_bytes}, *source.engine_);
        if (frozen_.data != source.frozen_.data) engine_->move_frozen(source.frozen_.data);
        frozen_ = source.frozen_;
        origins_ = source.origins_;
        base_name = source.base_name;
        must_derive_ = source.must_derive_;
        history_ = source.history_;
      } catch (...) {
        failure = std::current_exception();
      }
    });
  });
  if (failure) std::rethrow_exception(failure);
}

} // namespace halograd::runtime
