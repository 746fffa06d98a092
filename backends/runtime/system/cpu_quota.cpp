#include "backends/runtime/system/system.h"

#ifndef __linux__

std::optional<double> halograd::runtime::os::cpu_quota(const std::string&) { return std::nullopt; }

#else

#include <cstdlib>
#include <fstream>
#include <sstream>

namespace halograd::runtime::os {
namespace {

bool lists_cpu(const std::string& controllers) { return ("," + controllers + ",").find(",cpu,") != std::string::npos; }

/// mountinfo writes a blank or a backslash in a path as a backslash and three octal digits.
std::string unescaped(std::string path) {
  for (std::size_t at = 0; (at = path.find('\\', at)) != std::string::npos; ++at)
    path.replace(at, 4, 1, static_cast<char>(std::strtol(path.substr(at + 1, 3).c_str(), nullptr, 8)));
  return path;
}

/// This process's group in the hierarchy of v2, or in that of v1's cpu controller. It ends with a slash.
std::string own_group(const std::string& root, bool is_v2) {
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string number, controllers, path;
       std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    if (is_v2 ? number == "0" : lists_cpu(controllers)) return path.ends_with('/') ? path : path + "/";
  }
  return "";
}

/// No limit is written "max" in v2, which reads as 0, and -1 in v1.
std::optional<double> quota_in(const std::string& folder, bool is_v2) {
  long long quota = 0;
  long long period = 0;
  if (is_v2) {
    std::ifstream(folder + "cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<double>(quota) / static_cast<double>(period);
}

} // namespace

std::optional<double> cpu_quota(const std::string& root) {
  std::optional<double> least;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    const std::size_t separator = line.find(" - cgroup");
    if (separator == std::string::npos) continue;
    std::string skipped, top, mount_point, type, options;
    std::istringstream(line) >> skipped >> skipped >> skipped >> top >> mount_point;
    std::istringstream(line.substr(separator)) >> skipped >> type >> skipped >> options;
    const bool is_v2 = type == "cgroup2";
    if (!is_v2 && !lists_cpu(options)) continue;
    // A container often mounts only its own part of the hierarchy, from `top` down.
    top = top == "/" ? top : unescaped(top) + "/";
    const std::string group = own_group(root, is_v2);
    if (!group.starts_with(top)) continue;
    const std::string mounted = root + unescaped(mount_point);
    const std::string below = group.substr(top.size() - 1);
    for (std::size_t slash = 0; slash != std::string::npos; slash = below.find('/', slash + 1)) {
      const std::optional<double> quota = quota_in(mounted + below.substr(0, slash + 1), is_v2);
      if (quota && (!least || *quota < *least)) least = quota;
    }
  }
  return least;
}

} // namespace halograd::runtime::os

#endif
