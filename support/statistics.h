#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <string>
#include <vector>

namespace halograd {

/// Seconds on a clock that never jumps.
inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// The sample below which this fraction of the samples lies. There must be at least one.
inline double quantile(std::vector<double> samples, double share) {
  const auto at = samples.begin() + std::lround(share * static_cast<double>(samples.size() - 1));
  std::nth_element(samples.begin(), at, samples.end());
  return *at;
}

inline double median(std::vector<double> samples) { return quantile(std::move(samples), 0.5); }

/// For flags that take a time.
inline std::map<std::string, double> seconds_in_unit() {
  return {{"ms", 1e-3}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}};
}

} // namespace halograd
