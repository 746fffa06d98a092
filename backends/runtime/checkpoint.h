#pragma once

#include <functional>
#include <set>

#include "backends/runtime/instance.h"

namespace halograd::runtime {

class SafetensorsFile;

/// Refuses what training has left not finite, so that the last good checkpoint stays. Only a job's first rank writes.
void save_checkpoint(const Instance& instance, const std::string& path);

enum class Match : std::uint8_t {
  Whole,
  Covering, ///< the file may have tensors that the step has not
  Partial   ///< either may have some that the other has not, but they must share a weight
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

} // namespace halograd::runtime
