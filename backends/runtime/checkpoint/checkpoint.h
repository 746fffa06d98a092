#pragma once

#include "backends/runtime/instance.h"

#include <functional>
#include <set>

namespace halograd::runtime {

class SafetensorsFile;

inline constexpr const char* checkpoint_version_key = "halograd.version";
inline constexpr const char* merged_key = "halograd.merged"; ///< the file's matrices include their adapters

/// `saving` combines the flags of `halograd_saving`. Refuses to save NaN or infinity from training, so that the last
/// good checkpoint stays. Only the first rank writes.
void save_checkpoint(const Instance& instance, const std::string& path, int saving = 0);

enum class Match : std::uint8_t {
  Whole,
  Covering, ///< the file may have tensors that the step lacks
  Partial   ///< either may have tensors that the other lacks, but they must have a weight in common
};

struct LoadRules {
  Match match = Match::Whole;
  std::function<bool(const halograd_tensor_info&)> is_wanted; ///< the others stay unread
  std::function<std::string(const std::string&)> rename;
  std::function<bool(const std::string&)> is_skipped; ///< such a name, after renaming, counts in neither file nor step

  /// Sets the last two from regular expressions, as `halograd_loading` describes them.
  void add_patterns(const std::vector<std::pair<std::string, std::string>>& renames,
                    const std::vector<std::string>& skips);
};

struct Loaded {
  std::set<std::string> names;
  std::string report; ///< the missing and unexpected names, as text
};

/// Checks all files, with all their shards, before it changes anything. A later file's tensor replaces an earlier
/// one's.
Loaded load_checkpoint(Instance& instance, const std::vector<std::string>& paths, const LoadRules& rules = {});

/// Whether the file has both tensors, with the same f32 values.
bool holds_copy(const SafetensorsFile& file, const std::string& copy, const std::string& original);

/// The safetensors files that hold a set of weights: `path` itself, or those that it lists if it is the index of a file
/// in shards, as in "model.safetensors.index.json". A folder stands for the weights that Hugging Face keeps in it.
std::vector<std::string> shard_paths(const std::string& path);

} // namespace halograd::runtime
