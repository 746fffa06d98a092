#pragma once

// How a low-rank adapter's variables are named. The compiler declares them, and the runtime saves and merges them.

#include <array>
#include <string>
#include <string_view>

namespace halograd::adapter {

// Each of these follows the name of the layer.
inline constexpr const char* down = ".lora_A.weight";
inline constexpr const char* up = ".lora_B.weight";
inline constexpr const char* alpha = ".lora_alpha";
inline constexpr const char* layout = ".lora_layout";

/// The values of the scalar `layout`: how the step uses the matrix.
enum Layout { out_by_in, in_by_out, table };
/// This is added if the step both looks the matrix up and multiplies by it.
inline constexpr int tied = 4;

/// An ONNX file's transposed copy of LAYER.weight has that name with this after it.
inline constexpr const char* transposed = "_t";

/// A matrix has its layer's name and one of these.
inline constexpr std::array<std::string_view, 3> matrix_endings = {".weight", ".weight_t", ""};

inline std::string layer_of(std::string_view matrix) {
  for (const std::string_view ending : matrix_endings) {
    if (matrix.ends_with(ending)) return std::string(matrix.substr(0, matrix.size() - ending.size()));
  }
  return {};
}

/// LAYER.weight for LAYER.weight_t, and empty for any other name.
inline std::string untransposed(std::string_view name) {
  const std::string plain = layer_of(name) + ".weight";
  return name == plain + transposed ? plain : std::string();
}

inline bool is_factor(std::string_view name) { return name.ends_with(down) || name.ends_with(up); }

} // namespace halograd::adapter
