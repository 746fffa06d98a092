#pragma once

#include <string>
#include <vector>

namespace halograd::runtime {

/// The safetensors files that hold a set of weights: `path` itself, or those that it lists if it is the index of a file
/// in shards, as in "model.safetensors.index.json".
std::vector<std::string> shard_paths(const std::string& path);

} // namespace halograd::runtime
