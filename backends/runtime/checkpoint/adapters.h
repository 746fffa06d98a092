#pragma once

// Low-rank adapters: merging them, and PEFT's folders.

#include "backends/runtime/checkpoint/safetensors.h"
#include "backends/runtime/instance.h"
#include "support/adapter_names.h"

#include <optional>

namespace halograd::runtime {

inline constexpr const char* peft_weights_name = "adapter_model.safetensors";

/// One matrix's adapter, with its values as they are now.
struct Adapter {
  std::string layer;
  std::int64_t rank;
  float alpha;
  adapter::Layout layout;
  std::vector<float> down;
  std::vector<float> up;
  bool is_tied; ///< it acts on a lookup and on a product, where PEFT's would act on just one

  /// Empty if the tensor has none.
  static std::optional<Adapter> of(const Instance& instance, const halograd_tensor_info& matrix);
  static std::optional<Adapter> of_layer(const Instance& instance, const std::string& layer);
  /// Adds the adapter's product to the matrix's row-major values from `first` on.
  void merge_into(std::int64_t first, std::span<float> values) const;
};

/// Fails if an adapter's matrix is stored in a format of its own, and so has no values to merge it into.
void require_mergeable(const Instance& instance);

/// Whether the variable is part of an adapter.
bool belongs_to_adapter(std::string_view name);

/// PEFT would apply a tied layer's adapter differently. `place` is the folder that it is to come from or go to.
[[noreturn]] void refuse_tied(const std::string& layer, const std::string& place);

void save_adapter(const Instance& instance, const std::string& folder);

/// What the config beside a file of PEFT's says.
class PeftConfig {
public:
  /// Empty for a file whose names are not PEFT's. Fails for kinds of adapter that halograd does not have.
  static std::optional<PeftConfig> beside(const SafetensorsFile& file);
  /// A name in the file, as a step has it.
  static std::string own_name(const std::string& name);

  /// The alpha that gives the layer's adapter its scale.
  float alpha(const std::string& layer, std::int64_t rank) const;

private:
  double alpha_ = 0;
  std::map<std::string, double> by_layer_;
  bool divides_by_root_ = false; ///< of the rank
};

} // namespace halograd::runtime
