#pragma once

#include "dsl/import/onnx/model.h"

namespace halograd::onnx {

using operators::Value;
using Values = std::vector<Value>;

inline constexpr std::string_view block_product = "com.microsoft.MatMulNBits";
inline constexpr int block_product_bias = 5; ///< the number of that input

/// The constants of the quantised weight that a node stands for or multiplies by. Empty for other nodes.
std::vector<int> quantized_inputs(const Model& model, const Node& node);

/// A model, and the variables that a step has for it.
struct Import {
  std::shared_ptr<const Model> model;
  Step step;
  OnnxOptions options;
  std::unordered_map<int, Value> constants; ///< the variables, and the literals that have been used

  std::map<const Node*, Tensor> quantized; ///< the weight of each such node

  /// Fills that in, except for nodes with a scale that `trains`. Returns the constants that nothing else needs.
  std::set<int> declare_quantized_weights(const std::function<bool(int)>& trains);
  /// The number of a value of the main graph, by its name or its node's.
  int value_named(const std::string& name) const;
  /// Fails with one error that names all that these values need and halograd lacks.
  void require_support(const std::vector<int>& wanted, const std::function<bool(int)>& is_given) const;
};

/// Adds a model's nodes to a step, for one set of inputs.
class Walker {
public:
  Walker(Import& import, Location where) : import_(import), where_(where) {}

  void give(int number, Value value) { values_[number] = std::move(value); }
  /// A value of the main graph.
  Tensor tensor(int number);
  /// The outputs of a graph inside a node.
  Values run(const Graph& graph, const Values& inputs);

  operators::Folder folder;

private:
  Value value(int number);
  void add(const Node& node);
  Values results_of(const Node& node);

  Import& import_;
  Location where_;
  std::unordered_map<int, Value> values_;
  std::int64_t added_ = 0;
};

/// Whether the operator is If, Loop or Scan.
bool has_graphs(std::string_view type);
Values apply_control_flow(const Node& node, const operators::Call& call, Walker& walker, std::int64_t most_turns);

} // namespace halograd::onnx
