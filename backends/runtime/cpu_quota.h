#pragma once

#include <optional>
#include <string>

namespace halograd::runtime {

/// How many cores' worth of time this process's control group may use, as a container's limit sets it. That is the
/// least among the group and those above it, in cgroup v2 or v1. Nothing if there is no limit.
/// `root` is put before /proc and /sys.
std::optional<double> cpu_quota(const std::string& root = "");

} // namespace halograd::runtime
