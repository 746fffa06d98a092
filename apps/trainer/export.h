#pragma once

// This is a header, so that only a program which exports model files links their importer.

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "backends/runtime/checkpoint/adapters.h"
#include "halograd/model_file.h"

namespace halograd::trainer {

/// A weight's values with its adapter merged. Fails if one is not finite.
inline std::vector<float> merged_values(const runtime::Instance& instance, const std::string& name) {
  const halograd_stored_tensor* const tensor = instance.find(name); // if it is null, `get` reports the name
  std::vector<float> all(tensor != nullptr ? runtime::element_count(runtime::shape_of(tensor->info)) : 0);
  instance.get(name, HALOGRAD_F32, all.data(), all.size());
  if (tensor == nullptr) return all;
  if (const auto adapter = runtime::Adapter::of(instance, tensor->info)) adapter->merge_into(0, all);
  if (tensor->info.role == HALOGRAD_PARAMETER &&
      !std::ranges::all_of(all, [](float value) { return std::isfinite(value); }))
    throw Error(fmt::format("'{}' is not finite, so the model is not exported; training has diverged", name));
  return all;
}

/// Whether those may differ from the step's first values. The instance must have the tensor.
inline bool has_changed(const runtime::Instance& instance, const std::string& name) {
  const halograd_stored_tensor& tensor = *instance.find(name);
  const bool is_rounded = tensor.coding != HALOGRAD_PLAIN && tensor.is_exact == 0;
  return is_rounded || !instance.origin(tensor).is_base || !instance.origin(tensor).file.empty() ||
         runtime::Adapter::of(instance, tensor.info);
}

/// The bytes of a model file with the instance's values of `weights`, and with `settings` and `notes` as for
/// `ModelFile::rewritten`. Fails if a value is not finite.
inline std::string exported_model(const ModelFile& file, const std::vector<AppliedModel::Weight>& weights,
                                  const runtime::Instance& instance, const std::optional<TrainingSettings>& settings,
                                  const std::map<std::string, std::string>& notes) {
  const auto values = [&](const std::string& name) { return merged_values(instance, name); };
  return file.rewritten(weights, values, settings, notes);
}

} // namespace halograd::trainer
