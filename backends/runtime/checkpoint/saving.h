#pragma once

#include "backends/runtime/checkpoint/safetensors.h"
#include "backends/runtime/instance.h"

namespace halograd::runtime {

struct Contents {
  std::vector<TensorToWrite> tensors;
  std::map<std::string, std::string> metadata;
};

/// What a checkpoint at `path` holds, with these flags of `halograd_saving`. The tensors read from the instance.
Contents contents_of(const Instance& instance, const std::string& path, int saving);

/// Gives each LAYER.weight_t the name and the layout that PyTorch has for it.
void restore_transposed(std::vector<TensorToWrite>& tensors);

} // namespace halograd::runtime
