#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cpu/unique.h"

namespace halograd::backend::cpu {
namespace {

/// A bitmap is offered only while its length is in proportion to the number of keys, whatever the size of their table.
constexpr std::int64_t most_words_for_a_key = 8;

double bitmap_cycles(const Keys& keys) { return 12.0 * keys.count + 2.0 * keys.words; }

double sorting_cycles(const Keys& keys, int digit_bits) {
  const double buckets = std::exp2(digit_bits);
  // Each bucket is written at a place of its own, and beyond some hundreds those no longer stay in cache.
  const double move = 6 + std::max(digit_bits - 9, 0);
  return 8.0 * keys.count + keys.passes(digit_bits) * (move * keys.count + 2 * buckets);
}

} // namespace

Keys::Keys(const Kernel& kernel) : count(kernel.axes[0].extent), range(kernel.unique.value().range) {
  const std::uint64_t span = static_cast<std::uint64_t>(range.high) - static_cast<std::uint64_t>(range.low);
  bits = std::max(static_cast<int>(std::bit_width(span)), 1);
  words = static_cast<std::int64_t>(span / 64) + 1;
}

Tiling choose_unique(const Kernel& kernel, const Chooser& choose) {
  const Keys keys(kernel);
  Choice digits{"digit_bits"};
  for (int bits = std::min(keys.bits, 4); bits <= std::min(keys.bits, 16); ++bits) {
    // Of the widths that need equally many passes, only the narrowest is of use.
    const bool saves_a_pass = digits.values.empty() || keys.passes(bits) < keys.passes(bits - 1);
    if (saves_a_pass && (1 << bits) <= 16 * keys.count) digits.values.push_back(bits);
  }
  const auto cycles = [&](std::int64_t bits) { return sorting_cycles(keys, static_cast<int>(bits)); };
  digits.legal = digits.values;
  digits.preferred = std::ranges::min(digits.values, {}, cycles);

  Choice bitmap{"bitmap", {0}, 0, {0}};
  if (keys.words <= most_words_for_a_key * keys.count)
    bitmap = {"bitmap", {0, 1}, bitmap_cycles(keys) < cycles(digits.preferred) ? 1 : 0, {0, 1}};
  Tiling tiling{.bitmap = choose(bitmap) != 0};
  if (!tiling.bitmap) tiling.digit_bits = static_cast<int>(choose(digits));
  return tiling;
}

Traits unique_traits(const Kernel& kernel, const Target& target, const Tiling& tiling) {
  const Keys keys(kernel);
  const auto count = static_cast<double>(keys.count);
  const double passes = tiling.bitmap ? 0 : static_cast<double>(keys.passes(tiling.digit_bits));
  const double slots = tiling.bitmap ? static_cast<double>(keys.words) : passes * std::exp2(tiling.digit_bits);
  const double cycles = tiling.bitmap ? bitmap_cycles(keys) : sorting_cycles(keys, tiling.digit_bits);
  return {{"keys.bits", static_cast<double>(keys.bits)},
          {"keys.passes", passes},
          {"keys.slots", slots / count},
          {"keys.slots_l1", slots * (tiling.bitmap ? 12 : 4) / static_cast<double>(target.l1_bytes)},
          {"tasks.serial", cycles},
          {estimate_trait, cycles / count * target.lanes}};
}

} // namespace halograd::backend::cpu
