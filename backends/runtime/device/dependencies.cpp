#include <algorithm>
#include <bitset>

#include "backends/runtime/device/device.h"

namespace halograd::runtime {
namespace {

bool conflict(const Region& a, const Region& b) {
  return a.memory == b.memory && !(a.is_read_only && b.is_read_only) && a.offset < b.offset + b.bytes &&
         b.offset < a.offset + a.bytes;
}

bool conflict(const Launch& a, const Launch& b) {
  return std::ranges::any_of(a.buffers, [&](const Region& own) {
    return std::ranges::any_of(b.buffers, [&](const Region& other) { return conflict(own, other); });
  });
}

} // namespace

std::vector<std::vector<std::size_t>> dependencies_of(std::span<const Launch> launches) {
  // All branches meet after so many launches, which keeps the work linear in their number.
  constexpr std::size_t stretch = 256;
  std::vector<std::vector<std::size_t>> direct(launches.size());
  std::vector<std::bitset<stretch>> ancestors(launches.size()); // within the stretch
  for (std::size_t i = 1; i < launches.size(); ++i) {
    const std::size_t first = (i - 1) / stretch * stretch;
    const bool is_meeting = i % stretch == 0;
    for (std::size_t j = i; j-- > first;) {
      if (ancestors[i][j - first]) continue;
      if (!is_meeting && (j > first || first == 0) && !conflict(launches[i], launches[j])) continue;
      direct[i].push_back(j);
      (ancestors[i] |= ancestors[j]).set(j - first);
    }
    if (is_meeting) ancestors[i].reset();
  }
  return direct;
}

} // namespace halograd::runtime
