#pragma once

#include "backends/runtime/checkpoint/adapters.h"
#include "backends/runtime/checkpoint/base.h"
#include "backends/runtime/checkpoint/checkpoint.h"

#include <deque>

namespace halograd::runtime {

/// The tensors and notes of several files, under the names that a step has for them.
class Sources {
public:
  struct File {
    explicit File(const std::string& shard) : contents(shard) {}

    SafetensorsFile contents;
    std::string given_as;
    std::size_t number = 0;   ///< in the order of loading
    std::optional<Base> base; ///< that it was saved over
    std::optional<PeftConfig> peft;
    bool is_merged = false;

    bool is_whole() const { return !base && !peft; }
  };
  struct Source {
    const File* file;
    const SafetensorsFile::Tensor* tensor;
    bool is_transposed = false; ///< the file has PyTorch's LAYER.weight, and the step LAYER.weight_t
  };

  Sources(const std::vector<std::string>& paths, const LoadRules& rules);
  Sources(const Sources&) = delete;
  Sources& operator=(const Sources&) = delete;

  /// Gives PyTorch's matrices the names of the transposed copies that the instance has in their place.
  void match_transposed(const Instance& instance);
  /// The alpha that a PEFT config gives this layer's adapter, if it is from one.
  std::optional<float> peft_alpha(const std::string& layer) const;

  std::deque<File> files;
  std::map<std::string, Source> tensors;
  std::map<std::string, std::string> notes;

private:
  void open(const std::string& shard, const std::string& given_as, const LoadRules& rules);
};

} // namespace halograd::runtime
