// A file does not say which of its constants were trained. This infers it from how they are used and what they hold.

#include "dsl/import/onnx/walker.h"

#include <cmath>
#include <regex>

namespace halograd::onnx {
namespace {

/// Whether every column is a sine wave or a straight line over the rows, as in any fixed table of positions.
bool is_table_of_positions(const Stored& tensor) {
  constexpr std::int64_t fewest_rows = 6;
  constexpr std::int64_t most_rows = 32;
  const auto rows_axis = std::ranges::find_if(tensor.shape, [](std::int64_t extent) { return extent > 1; });
  if (rows_axis == tensor.shape.end() || *rows_axis < fewest_rows) return false;
  const std::int64_t width = tensor.count() / *rows_axis;
  if (width < 2 || width > 1 << 16) return false;
  const std::vector<float> values = tensor.floats(most_rows * width);
  const detail::Contents contents(values, width);
  const double tolerance = 4e-3 * std::max(-contents.least, contents.most); // 16-bit floats round that much
  for (std::int64_t column = 0; column < width; ++column) {
    // The neighbours of each element of a wave add up to one multiple of it.
    double along = 0;
    double squares = 1e-30;
    const auto neighbours = [&](std::int64_t i) { return static_cast<double>(values[i - width]) + values[i + width]; };
    for (std::int64_t i = column + width; i + width < std::ssize(values); i += width) {
      along += neighbours(i) * values[i];
      squares += static_cast<double>(values[i]) * values[i];
    }
    for (std::int64_t i = column + width; i + width < std::ssize(values); i += width) {
      if (!(std::abs(neighbours(i) - along / squares * values[i]) <= 4 * tolerance)) return false;
    }
    if (std::abs(along / squares) > 2.05) return false;
  }
  // Learned tables can be small and smooth, or a plain ramp. Waves reach 1.
  return !contents.is_uniform() && std::max(-contents.least, contents.most) > 0.8 &&
         std::max(-contents.least, contents.most) < 1.5 && !std::ranges::is_sorted(values);
}

bool is_vector(const Stored& tensor) {
  return std::ranges::count_if(tensor.shape, [](std::int64_t extent) { return extent > 1; }) <= 1;
}

bool is_anonymous(const std::string& name) {
  static const std::regex pattern(R"(onnx::.*|(val_|_v_|_val_|const_fold_opt__)?\d+)");
  return name.size() < 100 && std::regex_match(name, pattern);
}

bool is_named_as_weight(const std::string& name) {
  const std::string last = name.substr(name.find_last_of("./") + 1);
  return std::set<std::string>{"weight", "bias", "gamma", "beta"}.contains(last);
}

class WeightFinder {
public:
  explicit WeightFinder(Model& model) : model_(model) {}

  void run() {
    tie_transposed_tables(model_);
    restore_dropped_biases(model_);
    index();
    separate_merged();
    index();
    const bool has_initializers = std::ranges::any_of(model_.values, [](const ValueInfo& value) {
      return value.origin == ValueInfo::Origin::Initializer && is_float(value);
    });
    std::vector<int> floats;
    for (int number = 0; number < std::ssize(model_.values); ++number) {
      ValueInfo& value = model_.values[number];
      if (!is_float(value)) continue;
      // Some converters write every weight as a Constant node.
      const bool is_listed = value.origin == ValueInfo::Origin::Initializer;
      value.is_weight =
          (is_listed || (value.origin == ValueInfo::Origin::ConstantNode && !has_initializers)) && trains(number);
      const auto is_norm = [](const Use& use) { return use.node->is({"BatchNormalization"}); };
      value.is_folded = !value.is_weight &&
                        (!is_listed || (value.stored->count() == 1 && std::ranges::none_of(users_[number], is_norm)));
      if (is_listed || value.is_weight) floats.push_back(number);
    }
    name_variables(floats);
  }

private:
  struct Use {
    Node* node;
    int input;
    bool is_computed = false; ///< the constant gets there through arithmetic, and not only by being rearranged
  };

  static bool is_float(const ValueInfo& value) {
    return value.stored && value.stored->is_float() && value.stored->count() > 0;
  }
  static bool rearranges(const Node& node) {
    return node.is({"Identity", "Cast", "CastLike", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice",
                    "Split", "Expand", "Tile", "Concat", "Gather"});
  }
  static bool takes_weight(const Node& node, int input) {
    if (node.is({block_product})) return input == block_product_bias;
    const operators::Rule* rule = operators::find_rule(node.type);
    return rule != nullptr && std::ranges::count(rule->weights, input) > 0;
  }

  void collect(Graph& graph) {
    for (const int input : graph.inputs) from_data_[input] = true;
    for (Node& node : graph.nodes) {
      for (auto& [name, inner] : node.graphs) collect(inner);
      nodes_.push_back(&node);
    }
  }

  bool is_layer(const Node& node) const {
    if (node.is({block_product})) return true;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      if (node.inputs[i] >= 0 && takes_weight(node, i) && from_floats_[node.inputs[i]] && !from_data_[node.inputs[i]])
        return true;
    }
    return false;
  }

  void index() {
    const std::size_t count = model_.values.size();
    from_data_ = from_floats_ = after_layer_ = before_layer_ = std::vector<bool>(count);
    users_.assign(count, {});
    producers_.assign(count, nullptr);
    nodes_.clear();
    collect(model_.main);
    for (std::size_t i = 0; i < count; ++i) from_floats_[i] = is_float(model_.values[i]);
    for (Node* node : nodes_) {
      std::vector<int> needs = node->is({"Shape", "Size"}) ? std::vector<int>() : node->needs();
      if (node->is({"CastLike"})) needs.resize(std::min<std::size_t>(needs.size(), 1));
      const auto any_in = [&](const std::vector<bool>& set) {
        return std::ranges::any_of(needs, [&](int need) { return set[need]; });
      };
      const std::array found = {any_in(from_data_) || !node->graphs.empty(), any_in(from_floats_),
                                any_in(after_layer_) || is_layer(*node)};
      for (const int output : node->outputs) {
        if (output < 0) continue;
        producers_[output] = node;
        from_data_[output] = found[0];
        from_floats_[output] = found[1];
        after_layer_[output] = found[2];
      }
      for (int i = 0; i < std::ssize(node->inputs) && !needs.empty(); ++i) {
        if (node->inputs[i] >= 0 && (i == 0 || !node->is({"CastLike"}))) users_[node->inputs[i]].push_back({node, i});
      }
    }
    for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
      const bool leads_on = is_layer(**node) || std::ranges::any_of((*node)->outputs, [&](int output) {
                              return output >= 0 && before_layer_[output];
                            });
      for (const int need : (*node)->needs()) before_layer_[need] = before_layer_[need] || leads_on;
    }
  }

  static int result_of(const Node& node) { return node.outputs.empty() ? -1 : node.outputs[0]; }

  /// Where a constant meets the data, or a layer.
  std::vector<Use> uses_of(int constant) const {
    constexpr std::size_t most_visits = 256;
    std::vector<Use> open = users_[constant];
    std::vector<Use> ends;
    for (std::size_t i = 0; i < std::min(open.size(), most_visits); ++i) {
      const Use use = open[i];
      const int result = result_of(*use.node);
      const bool computes =
          use.node->is({"Mul", "Div", "Add", "ReduceL2", "ReduceSum", "Sqrt", "Pow"}); // as weight norm does
      if (result < 0 || from_data_[result] || takes_weight(*use.node, use.input) ||
          !(computes || rearranges(*use.node))) {
        ends.push_back(use);
        continue;
      }
      for (const int output : use.node->outputs) {
        for (std::size_t k = 0; output >= 0 && k < users_[output].size() && open.size() < most_visits; ++k)
          open.push_back({users_[output][k].node, users_[output][k].input, use.is_computed || computes});
      }
    }
    return ends;
  }

  /// Whether the node's result reaches one of these through nothing but cheap steps.
  bool feeds(const Node& from, std::initializer_list<std::string_view> types) const {
    const Node* node = &from;
    for (int steps = 0; steps < 8 && result_of(*node) >= 0 && !users_[result_of(*node)].empty(); ++steps) {
      node = users_[result_of(*node)][0].node;
      if (!rearranges(*node) && !node->is({"Add", "Mul", "Div", "Where"})) break;
    }
    return node->is(types);
  }

  /// The node that computes the other operand, looking through those that only rearrange it.
  const Node* other_source(const Node& user, int input) const {
    int value = user.inputs.size() == 2 ? user.inputs[1 - input] : -1;
    for (int steps = 0; steps < 8 && value >= 0 && producers_[value] != nullptr; ++steps) {
      const Node& node = *producers_[value];
      if (!rearranges(node) || is_layer(node) || node.inputs.empty()) return &node;
      value = node.inputs[0];
    }
    return nullptr;
  }

  bool normalises(const Node* node) const {
    if (node == nullptr || node->type.ends_with("Normalization")) return node != nullptr;
    return node->is({"Div", "Mul"}) && std::ranges::any_of(node->needs(), [&](int need) {
             return producers_[need] != nullptr && from_data_[need] && producers_[need]->is({"Sqrt", "Reciprocal"});
           });
  }

  /// PyTorch's exporters write a group norm as an instance norm between two reshapes, and then its gain and bias.
  bool is_inside_group_norm(const Node& node) const {
    if (!node.is({"InstanceNormalization"}) || node.inputs[0] < 0 || result_of(node) < 0) return false;
    const Node* source = producers_[node.inputs[0]];
    const std::vector<Use>& users = users_[result_of(node)];
    return source != nullptr && source->is({"Reshape"}) && !users.empty() && users[0].node->is({"Reshape"});
  }

  bool is_learned_at(const Use& use, const ValueInfo& value, const detail::Contents& contents) const {
    const Node& node = *use.node;
    const Stored& tensor = *value.stored;
    if (takes_weight(node, use.input)) {
      if (use.is_computed && (tensor.count() == 1 || node.is({"Gather", "GatherND"}))) return false;
      if (node.is({"Gather", "GatherND"})) return tensor.shape.size() > 1;
      // A norm without parameters is exported with ones and zeros in their place.
      if (node.type.ends_with("Normalization") && (contents.is_all(0) || contents.is_all(1)))
        return !is_anonymous(value.name) && !is_inside_group_norm(node);
      return !node.is({"MatMul", "Einsum"}) ||
             (!contents.is_mask && !(is_vector(tensor) && feeds(node, {"Sin", "Cos"})));
    }
    const int result = result_of(node);
    if (result < 0 || !from_data_[result] || contents.is_mask || !node.is({"Add", "Mul", "Concat"})) return false;
    if (is_named_as_weight(value.name)) return true;
    const Node* source = other_source(node, use.input);
    if (use.is_computed) return false;
    const bool is_inner = after_layer_[result] && before_layer_[result] && tensor.count() > 1;
    if (node.is({"Concat"})) return is_inner;
    if (node.is({"Mul"}))
      return tensor.count() > 1 && is_vector(tensor) && (normalises(source) || (is_inner && !contents.is_uniform()));
    const bool follows_gain = source != nullptr && source->is({"Mul"}) &&
                              (normalises(other_source(*source, 0)) || normalises(other_source(*source, 1)));
    if (source != nullptr && is_vector(tensor) && !tensor.shape.empty() &&
        (follows_gain ||
         (is_layer(*source) && source->is({"MatMul", "Conv", "ConvTranspose", "Einsum", block_product}))))
      return true;
    return is_inner && (!contents.is_uniform() || contents.is_all(0)) && !feeds(node, {"Softmax", "LogSoftmax"});
  }

  bool trains(int number) const {
    const ValueInfo& value = model_.values[number];
    const std::vector<Use> uses = uses_of(number);
    const auto is_product = [](const Use& use) {
      return takes_weight(*use.node, use.input) && !use.node->is({"Gather", "GatherND"});
    };
    if (value.kind == ValueInfo::Kind::Buffer ||
        (std::ranges::none_of(uses, is_product) && is_table_of_positions(*value.stored)))
      return false;
    if (value.kind == ValueInfo::Kind::Parameter) return true;
    const detail::Contents contents(value.stored->floats(1 << 16), 1);
    const auto is_masking = [&](const Use& use) { return use.is_computed && contents.is_mask; };
    return std::ranges::none_of(uses, is_masking) &&
           std::ranges::any_of(uses, [&](const Use& use) { return is_learned_at(use, value, contents); });
  }

  /// As PyTorch names a parameter that is used so. The ending "_t" marks a matrix that the exporter has transposed.
  static std::string role_at(const Use& use) {
    const Node& node = *use.node;
    if (node.is({"RNN", "GRU", "LSTM"}))
      return use.input == 1 ? "W" : use.input == 2 ? "R" : use.input == 3 ? "B" : "P";
    if (node.is({"Add", block_product}) || (use.input == 2 && takes_weight(node, 2))) return "bias";
    const auto flag = node.attributes.find("transB");
    const bool is_transposed = node.is({"MatMul", "Gemm"}) && use.input == 1 &&
                               (flag == node.attributes.end() || flag->second.integers == Numbers{0});
    return is_transposed ? "weight_t" : "weight";
  }

  void name_variables(const std::vector<int>& floats) {
    std::set<std::string> taken = {"learning_rate", "__metadata__"};
    std::map<std::string, int> suffixes;
    for (const bool renames : {false, true}) {
      for (const int number : floats) {
        ValueInfo& value = model_.values[number];
        const std::vector<Use> uses =
            value.is_weight && is_anonymous(value.name) ? uses_of(number) : std::vector<Use>();
        if (renames != (!uses.empty() && !uses[0].node->layer.empty())) continue;
        const std::string wanted =
            renames ? uses[0].node->layer + "." + role_at(uses[0]) : detail::printable(value.name);
        for (value.variable = wanted; !taken.insert(value.variable).second;)
          value.variable = fmt::format("{}_{}", wanted, ++suffixes.try_emplace(wanted, 1).first->second);
      }
    }
  }

  /// Exporters store equal initializers once. Before any training, all gains are equal, and many biases are.
  void separate_merged() {
    std::set<std::string> names;
    for (const ValueInfo& value : model_.values) names.insert(value.name);
    const auto count = static_cast<int>(model_.values.size());
    for (int number = 0; number < count; ++number) {
      const ValueInfo original = users_[number].size() > 1 ? model_.values[number] : ValueInfo();
      if (original.origin != ValueInfo::Origin::Initializer || !is_float(original) || !is_vector(*original.stored) ||
          original.stored->count() < 2)
        continue;
      const detail::Contents contents(original.stored->floats(1 << 20), 1);
      if (!contents.is_all(0) && !contents.is_all(1)) continue;
      std::map<std::string, int> by_name; // a layer that is called twice keeps one weight
      for (const Use& use : users_[number]) {
        Node& node = *use.node;
        if (node.place < 0 || result_of(node) < 0) continue;
        if (node.is({"Identity"}) && !is_anonymous(model_.values[result_of(node)].name) &&
            !users_[result_of(node)].empty()) {
          ValueInfo& own = model_.values[result_of(node)];
          own = {.name = own.name, .origin = original.origin, .stored = original.stored};
          model_.separated.push_back({result_of(node), node.place, -1});
          node.outputs = {-1};
        }
        const bool is_statistic = node.is({"BatchNormalization"}) && use.input > 2;
        if (node.layer.empty() || !node.name.starts_with("node_") ||
            !(is_statistic || takes_weight(node, use.input) || node.is({"Add", "Mul"})))
          continue;
        const std::string name = node.layer + (is_inside_group_norm(node) ? ".unit_" : ".") +
                                 (!is_statistic    ? role_at(use)
                                  : use.input == 3 ? "running_mean"
                                                   : "running_var");
        if (original.kind != ValueInfo::Kind::Parameter && !is_named_as_weight(original.name) && !is_statistic)
          continue;
        if (names.insert(name).second && !original.name.starts_with(node.layer + ".")) {
          by_name[name] = static_cast<int>(model_.values.size());
          model_.values.push_back({.name = name, .origin = original.origin, .stored = original.stored});
        }
        if (by_name.contains(name))
          model_.separated.push_back({node.inputs[use.input] = by_name.at(name), node.place, use.input});
      }
    }
  }

  Model& model_;
  std::vector<Node*> nodes_; ///< of all graphs
  // For each value:
  std::vector<std::vector<Use>> users_;
  std::vector<const Node*> producers_;
  std::vector<bool> from_data_; ///< it depends on the elements of an input
  std::vector<bool> from_floats_;
  std::vector<bool> after_layer_;
  std::vector<bool> before_layer_;
};

} // namespace

void plan_weights(Model& model) { WeightFinder(model).run(); }

} // namespace halograd::onnx
