#pragma once

#include "backends/runtime/instance.h"

namespace halograd::runtime {

class SafetensorsFile;

/// Refuses parameters that are not finite, so that the last good checkpoint stays. Only a job's first rank writes.
void save_checkpoint(const Instance& instance, const std::string& path);

enum class Match : std::uint8_t {
  Whole,
  Covering, ///< the file may have tensors that the step has not
  Partial
};
/// Checks the whole file before it changes anything. Returns the missing and unexpected names as text.
std::string load_checkpoint(Instance& instance, const std::string& path, Match match = Match::Whole);

/// Whether the file has both tensors, with the same f32 values.
bool holds_copy(const SafetensorsFile& file, const std::string& copy, const std::string& original);

} // namespace halograd::runtime
