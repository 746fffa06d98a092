#pragma once

#include <set>
#include <string>
#include <vector>

namespace halograd::command {

/// The shapes that files of --hold-out name. A step file names those of its kernels on each of `targets`, a file of
/// records those of its records, and a .txt file one on each line.
std::set<std::string> held_out_shapes(const std::vector<std::string>& paths, const std::set<std::string>& targets);

} // namespace halograd::command
