#pragma once

#include <span>

#include "dsl/import/common.h"
#include "dsl/import/quantized.h"
#include "model_generated.h"

namespace halograd::detail {

using Numbers = std::vector<std::int64_t>;

inline constexpr std::int64_t most_operators = 10'000;
inline constexpr std::int64_t most_model_tensors = 100'000;
inline constexpr std::int64_t most_operands = 1024; ///< of an operator, or of the model
inline constexpr std::size_t most_model_rank = 8;
inline constexpr std::int64_t most_example_elements = 1 << 28;

/// The numbers of element types in a file.
enum FileType : std::int8_t {
  f32_type = 0,
  f16_type = 1,
  i32_type = 2,
  u8_type = 3,
  i64_type = 4,
  bool_type = 6,
  i8_type = 9
};

/// A vector that a file leaves out is empty.
template <class T> std::size_t size_of(const flatbuffers::Vector<T>* items) {
  return items != nullptr ? items->size() : 0;
}
inline Numbers numbers_of(const flatbuffers::Vector<std::int32_t>* items) {
  return items != nullptr ? Numbers(items->begin(), items->end()) : Numbers();
}

/// The main graph of a model file. Every index in it has been checked.
class ModelGraph {
public:
  struct Operator {
    int code;
    Numbers inputs; ///< -1 for one that is left out
    Numbers outputs;
    const schema::Operator* table;
  };

  /// `label` names the file in errors.
  ModelGraph(std::string bytes, std::string label);
  ModelGraph(const ModelGraph&) = delete;
  ModelGraph& operator=(const ModelGraph&) = delete;

  const schema::Tensor& tensor(std::int64_t index) const { return *main->tensors()->Get(index); }
  /// The tensor's name in the file if that is usable, and otherwise a similar one.
  std::string name_of(std::int64_t index) const;
  /// Fails if the shape exceeds halograd's limits.
  Shape shape_of(std::int64_t index) const;
  /// Fails for types that halograd lacks.
  DType type_of(std::int64_t index) const;
  /// Empty unless the tensor is a constant.
  std::span<const std::byte> data_of(std::int64_t index) const { return buffer(tensor(index).buffer()); }
  std::span<const std::byte> buffer(std::size_t index) const;
  std::optional<std::span<const std::byte>> metadata(std::string_view name) const;
  /// The constant that `index` is a DEQUANTIZE or a DENSIFY of, or both; otherwise `index`.
  std::int64_t stored_as(std::int64_t index) const;
  /// Whether the tensor is a constant of f32 or f16, or one of bytes with scales. It may be sparse.
  bool holds_floats(std::int64_t index) const;
  bool is_quantized(std::int64_t index) const;
  /// The values of such a constant.
  std::vector<float> floats_of(std::int64_t index) const;
  QuantizedWeight quantized(std::int64_t index) const;
  /// Such as "CONV_2D".
  std::string name_of(const Operator& op) const;
  /// The fused activation of a layer or of arithmetic; otherwise 0, which is none.
  std::int8_t activation_of(const Operator& op) const;

  std::string bytes;
  std::string label;
  bool is_tflite;
  const schema::Model* model = nullptr;
  const schema::Graph* main = nullptr;
  Numbers inputs;
  Numbers outputs;
  std::vector<Operator> operators;
  std::vector<int> producers; ///< of each tensor, or -1

private:
  Numbers indices(const flatbuffers::Vector<std::int32_t>* list, std::int64_t least) const;
  void read_operators();
  /// A constant's elements, with zeros for those that a sparse one leaves out.
  std::vector<std::byte> dense_data(std::int64_t index) const;
};

/// Limits the copying of constants, since a small file can name one buffer any number of times.
class CopyBudget {
public:
  explicit CopyBudget(const ModelGraph& graph)
      : graph_(graph), room_(std::max<std::int64_t>(16 * std::ssize(graph.bytes), 16 << 20)) {}

  void spend(std::int64_t tensor);

private:
  const ModelGraph& graph_;
  std::int64_t room_;
};

std::string type_text(int file_type);
/// The number of the operator with this name.
int operator_code(std::string_view name);

/// The operators that these tensors need, in the file's order.
std::vector<int> needed_operators(const ModelGraph& graph, const Numbers& outputs);
/// Fails with one error that names everything unsupported.
void require_support(const ModelGraph& graph, const std::vector<int>& operators);
/// `rows` is the batch size that the file's shapes are for.
AppliedModel apply_graph(const ModelGraph& graph, std::int64_t rows, Step& step, const std::vector<Tensor>& inputs,
                         const Numbers& outputs, Constants constants, const ImportOptions& options);

inline constexpr const char* training_metadata = "CIRCLE_TRAINING";
TrainingSettings stored_settings(const ModelGraph& graph);
std::string settings_bytes(const TrainingSettings& settings);

std::string rewrite(const ModelGraph& graph, const std::vector<AppliedModel::Weight>& weights,
                    const ModelFile::WeightValues& values, const std::optional<TrainingSettings>& settings,
                    const std::map<std::string, std::string>& notes);

} // namespace halograd::detail
