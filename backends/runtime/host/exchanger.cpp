#include "backends/runtime/host/exchanger.h"

#include <algorithm>
#include <climits>
#include <cstring>
#include <string_view>
#include <utility>

namespace halograd::runtime {
namespace {

std::uint64_t digest_common_inputs(const halograd_entry& entry, const Call& call) {
  std::uint64_t digest = 0;
  for (int i = 0; i < entry.length_count; ++i) digest = digest * 0x100000001B3 + call.extents.length(entry, i);
  for (int i = 0; call.extents.examples >= 0 && i < entry.input_count; ++i) {
    if (entry.inputs[i].info.batched != 0) continue;
    const std::string_view bytes(static_cast<const char*>(call.inputs[i]), call.extents.bytes(entry, entry.inputs[i]));
    digest = digest * 0x100000001B3 + std::hash<std::string_view>()(bytes);
  }
  return digest;
}

} // namespace

Exchanger::Exchanger(const halograd_program& program, const halograd_ranks* ranks, bool stands_in, Report& report)
    : program_(program), ranks_(ranks), stands_in_(stands_in), report_(report), headers_(program.ranks),
      sizes_(program.ranks), offsets_(program.ranks) {}

halograd_status Exchanger::checked(int error) {
  if (error == 0) return HALOGRAD_OK;
  return report_.report(HALOGRAD_SYSTEM_ERROR, "an exchange with the other ranks failed with code %d", error);
}

halograd_status Exchanger::all_gather(const void* own, void* all, std::int64_t unit, bool by_examples) {
  for (int rank = 0, offset = 0; rank < program_.ranks; offset += sizes_[rank++]) {
    sizes_[rank] = static_cast<int>(unit * (by_examples ? headers_[rank].examples : 1));
    offsets_[rank] = offset;
    if (ranks_ == nullptr) std::memcpy(static_cast<std::byte*>(all) + offset, own, sizes_[rank]);
  }
  if (ranks_ == nullptr) return HALOGRAD_OK;
  return checked(ranks_->gather(ranks_->context, own, all, sizes_.data(), offsets_.data()));
}

halograd_status Exchanger::begin(const Call& call, std::byte* shard_range) {
  const char* const name = program_.entries[call.entry].name;
  if (ranks_ == nullptr && !stands_in_) {
    return report_.report(HALOGRAD_INVALID_ARGUMENT,
                          "'%s' is compiled for %d ranks, so it needs halograd_options::ranks", name, program_.ranks);
  }
  const CallHeader own{program_.signature, call.history, digest_common_inputs(program_.entries[call.entry], call),
                       call.entry, static_cast<std::int32_t>(call.extents.examples)};
  if (const halograd_status status = all_gather(&own, headers_.data(), sizeof own, false); status != HALOGRAD_OK)
    return status;
  std::array<std::int32_t, 2> counts{};
  for (int rank = 0; rank < program_.ranks; ++rank) {
    const CallHeader& first = headers_.front();
    const CallHeader& other = headers_[rank];
    const char* const difference =
        other.signature != first.signature ? "has other code than rank 0; give all ranks one target and thread count"
        : other.examples < 0               ? "was given wrong arguments"
        : other.entry != first.entry       ? "is in another entry point than rank 0"
        : other.history != first.history
            ? "has other values than rank 0; all ranks need one seed, and must load and set alike"
        : other.common_inputs != first.common_inputs
            ? "has other values than rank 0 in an input without a batch axis, or in a length"
            : nullptr;
    if (difference != nullptr) return report_.report(HALOGRAD_INCOMPATIBLE, "rank %d %s", rank, difference);
    counts[0] += ranks_ != nullptr && rank < ranks_->rank ? other.examples : 0;
    counts[1] += other.examples;
  }
  if (counts[1] == 0 && program_.entries[call.entry].batch > 0)
    return report_.report(HALOGRAD_INVALID_ARGUMENT, "no rank has an example for '%s'", name);
  std::memcpy(shard_range, counts.data(), sizeof counts);
  return HALOGRAD_OK;
}

halograd_status Exchanger::start_sum(float* values, std::int64_t count) {
  int error = 0;
  for (std::int64_t done = 0; ranks_ != nullptr && error == 0 && done < count; done += INT_MAX) {
    is_summing_ = true;
    error = ranks_->start_sum(ranks_->context, values + done,
                              static_cast<int>(std::min<std::int64_t>(count - done, INT_MAX)));
  }
  return checked(error);
}

halograd_status Exchanger::finish_sums() {
  return std::exchange(is_summing_, false) ? checked(ranks_->advance_sums(ranks_->context, 1)) : HALOGRAD_OK;
}

halograd_status Exchanger::perform(const halograd_action& action, void* const* buffers) {
  if (action.kind == HALOGRAD_ALL_GATHER)
    return all_gather(buffers[1], buffers[0], action.places[1].bytes / std::max(action.slice, 1), action.slice > 0);
  const bool starts = action.kind == HALOGRAD_START_SUM;
  if (const halograd_status status = starts ? HALOGRAD_OK : finish_sums(); status != HALOGRAD_OK) return status;
  auto* next = static_cast<std::byte*>(buffers[0]);
  for (int i = 1; i < action.place_count; next += action.places[i++].bytes)
    std::memcpy(starts ? next : buffers[i], starts ? buffers[i] : next, action.places[i].bytes);
  const auto count = action.places[0].bytes / static_cast<std::int64_t>(sizeof(float));
  return starts ? start_sum(static_cast<float*>(buffers[0]), count) : HALOGRAD_OK;
}

} // namespace halograd::runtime
