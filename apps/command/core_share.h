#pragma once

// How the ranks on one machine divide the cores that their job has been given.

#include <sched.h>

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

namespace halograd::command {

/// For each core that Linux can number, 1 if this thread may run on it, and otherwise 0.
inline std::vector<int> allowed_cores() {
  constexpr std::size_t most_cores = 8192;
  std::array<cpu_set_t, most_cores / CPU_SETSIZE> mask{};
  sched_getaffinity(0, sizeof mask, mask.data());
  std::vector<int> allowed(most_cores);
  for (std::size_t core = 0; core < most_cores; ++core)
    allowed[core] = CPU_ISSET_S(core, sizeof mask, mask.data()) ? 1 : 0;
  return allowed;
}

/// The threads of a rank that may run on the cores in `own`, when `users` counts the ranks that may run on each.
/// The machine's `ranks` share the CPU quota too.
inline int cores_of_rank(const std::vector<int>& own, const std::vector<int>& users, std::optional<double> quota,
                         int ranks) {
  double cores = 0;
  for (std::size_t core = 0; core < own.size(); ++core) cores += own[core] != 0 ? 1.0 / users[core] : 0;
  if (quota) cores = std::min(cores, *quota / ranks);
  return std::max(static_cast<int>(cores + 1e-6), 1); // thirds may add up to just under a whole number
}

} // namespace halograd::command
