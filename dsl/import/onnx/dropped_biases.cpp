// PyTorch's exporter leaves out a bias that is all zeros, as a new head's is. This puts it back, so that it can train.

#include "dsl/import/onnx/model.h"

namespace halograd::onnx {
namespace {

class BiasRestorer {
public:
  explicit BiasRestorer(Model& model) : model_(model) {
    for (const ValueInfo& value : model.values) names_.insert(value.name);
    for (const Node& node : model.main.nodes) {
      if (node.is({"Transpose"}) && node.inputs.size() == 1 && node.outputs.size() == 1)
        transposes_[node.outputs[0]] = node.inputs[0];
      if (node.is({"Add"})) adding_layers_.insert(node.layer);
    }
  }

  void run() {
    std::vector<Node> nodes;
    for (Node& old : model_.main.nodes) {
      Node& node = nodes.emplace_back(std::move(old));
      const int bias = lacks_bias(node) ? bias_for(node) : -1;
      if (bias < 0) continue;
      if (!node.is({"MatMul"})) {
        node.inputs = {node.inputs[0], node.inputs[1], bias};
        model_.separated.push_back({bias, node.place, 2});
        continue;
      }
      const int sum = node.outputs[0];
      const int product = node.outputs[0] = added({.name = model_.values[sum].name + ".before_bias"});
      model_.separated.push_back({bias, node.place, 2, product});
      Node add{.type = "Add", .layer = node.layer, .opset = node.opset, .inputs = {product, bias}, .outputs = {sum}};
      nodes.push_back(std::move(add));
    }
    model_.main.nodes = std::move(nodes);
  }

private:
  bool lacks_bias(const Node& node) const {
    const auto beta = node.attributes.find("beta");
    return node.is({"Gemm", "MatMul", "Conv"}) && node.place >= 0 && node.outputs.size() == 1 && node.outputs[0] >= 0 &&
           (node.inputs.size() == 2 || (node.inputs.size() == 3 && node.inputs[2] < 0)) &&
           (beta == node.attributes.end() || beta->second.reals == std::vector{1.0}) &&
           model_.module_parameters.contains(node.layer + ".weight") &&
           model_.module_parameters.contains(node.layer + ".bias") && !names_.contains(node.layer + ".bias") &&
           !adding_layers_.contains(node.layer);
  }

  /// -1 if the node's second input is no stored weight. A layer that is called twice gets one bias.
  int bias_for(const Node& node) {
    const auto transpose = transposes_.find(node.inputs[1]);
    const int weight = transpose != transposes_.end() ? transpose->second : node.inputs[1];
    const std::optional<Stored> stored = weight >= 0 ? model_.values[weight].stored : std::nullopt;
    if (!stored || !stored->is_float() || stored->count() == 0 || stored->shape.size() < 2) return -1;
    const auto flag = node.attributes.find("transB");
    const bool has_flag = flag != node.attributes.end() && flag->second.integers != Numbers{0};
    const std::int64_t width = stored->shape[node.is({"Conv"}) || has_flag != (weight != node.inputs[1]) ? 0 : 1];
    const auto [known, is_new] = biases_.try_emplace(node.layer);
    if (!is_new) return model_.values[known->second].stored->count() == width ? known->second : -1;
    const std::string name = node.layer + ".bias";
    const ir::Bytes zeros(std::vector<std::byte>(stored->raw.size() / stored->count() * width));
    return known->second = added({.name = name,
                                  .origin = ValueInfo::Origin::Initializer,
                                  .kind = ValueInfo::Kind::Parameter,
                                  .stored = Stored{name, stored->code, {width}, zeros}});
  }

  int added(ValueInfo value) {
    model_.values.push_back(std::move(value));
    return static_cast<int>(model_.values.size()) - 1;
  }

  Model& model_;
  std::set<std::string> names_;
  std::set<std::string> adding_layers_;
  std::map<int, int> transposes_; ///< the operand of each value that a Transpose gives
  std::map<std::string, int> biases_;
};

} // namespace

void restore_dropped_biases(Model& model) {
  if (!model.module_parameters.empty()) BiasRestorer(model).run();
}

} // namespace halograd::onnx
