#pragma once

// What the system says about its processor. This is all in the header, so that a runner can use it without Halide.

#include <unistd.h>

#include <cstdint>
#include <fstream>
#include <string>
#include <vector>

namespace halograd::backend::this_machine {

/// The architecture and system, as the start of a Halide target string.
#if defined(__x86_64__)
inline constexpr const char* architecture = "x86-64";
#else
inline constexpr const char* architecture = "arm-64";
#endif

/// The values of the first core's lines of /proc/cpuinfo that start with one of `keys`.
inline std::vector<std::string> facts(std::initializer_list<const char*> keys) {
  std::ifstream info("/proc/cpuinfo");
  std::vector<std::string> values;
  for (std::string line; std::getline(info, line) && !line.empty();) {
    const std::size_t colon = line.find(": ");
    for (const char* key : keys) {
      if (line.starts_with(key) && colon != std::string::npos) values.push_back(line.substr(colon + 2));
    }
  }
  return values;
}

inline std::string processor() {
  std::string name;
  for (const std::string& part : facts({"model", "cpu family", "CPU part"}))
    name.insert(0, name.empty() ? part : part + "/");
  return name.empty() ? "unknown" : name;
}

/// The size of the L1 or L2 cache; 0 if it is not known.
inline std::int64_t cache_bytes(int level) {
  const long bytes = sysconf(level == 1 ? _SC_LEVEL1_DCACHE_SIZE : _SC_LEVEL2_CACHE_SIZE);
  return bytes > 0 ? bytes : 0;
}

} // namespace halograd::backend::this_machine
