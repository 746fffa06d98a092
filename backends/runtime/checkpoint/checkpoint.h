#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "backends/runtime/instance.h"

namespace halograd::runtime {

class SafetensorsFile;

/// Refuses to save NaN or infinity from training, so that the last good checkpoint stays. Only the first rank writes.
void save_checkpoint(const Instance& instance, const std::string& path);

enum class Match : std::uint8_t {
  Whole,
  Covering, ///< the file may have tensors that the step lacks
  Partial   ///< either may have tensors that the other lacks, but they must have a weight in common
};

struct Loaded {
  std::set<std::string> names;
  std::string report; ///< the missing and unexpected names, as text
};

/// Checks the whole file, or all its shards, before it changes anything. Tensors that are not `wanted` stay unread.
Loaded load_checkpoint(Instance& instance, const std::string& path, Match match = Match::Whole,
                       const std::function<bool(const halograd_tensor_info&)>& wanted = {});

/// Whether the file has both tensors, with the same f32 values.
bool holds_copy(const SafetensorsFile& file, const std::string& copy, const std::string& original);

/// The safetensors files that hold a set of weights: `path` itself, or those that it lists if it is the index of a file
/// in shards, as in "model.safetensors.index.json".
std::vector<std::string> shard_paths(const std::string& path);

} // namespace halograd::runtime
