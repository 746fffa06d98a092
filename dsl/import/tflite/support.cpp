// What a model needs, and whether halograd has it.

#include <algorithm>
#include <set>

#include "dsl/import/tflite/operators.h"

namespace halograd::detail {

const OperatorRule* rule_for(int code) {
  static const std::map<int, OperatorRule> rules = [] {
    std::map<int, OperatorRule> all;
    for (const auto& list : {arithmetic_rules(), image_rules(), recurrent_rules(), shape_rules(), slice_rules()}) {
      for (const OperatorRule& rule : list) all.emplace(operator_code(rule.name), rule);
    }
    return all;
  }();
  const auto found = rules.find(code);
  return found != rules.end() ? &found->second : nullptr;
}

std::vector<int> needed_operators(const ModelGraph& graph, const Numbers& outputs) {
  std::set<int> needed;
  for (Numbers open = outputs; !open.empty();) {
    const int producer = open.back() >= 0 ? graph.producers[graph.stored_as(open.back())] : -1;
    open.pop_back();
    if (producer >= 0 && needed.insert(producer).second)
      open = joined(std::move(open), graph.operators[producer].inputs);
  }
  return {needed.begin(), needed.end()};
}

void require_support(const ModelGraph& graph, const std::vector<int>& operators) {
  static const int cast = operator_code("CAST");
  Unsupported missing;
  std::set<std::int64_t> tensors;
  for (const int number : operators) {
    const ModelGraph::Operator& op = graph.operators[number];
    if (rule_for(op.code) == nullptr) ++missing.operators[graph.name_of(op)];
    for (const std::int64_t index : joined(op.inputs, op.outputs)) {
      const bool is_cast_image = op.code == cast && index >= 0 && graph.tensor(index).type() == u8_type &&
                                 std::ranges::count(graph.inputs, index) > 0;
      if (index >= 0 && !is_cast_image) tensors.insert(graph.stored_as(index));
    }
  }

  for (const std::int64_t index : tensors) {
    const schema::Tensor& tensor = graph.tensor(index);
    const bool is_constant = !graph.data_of(index).empty();
    const std::int8_t type = tensor.type();
    const bool is_plain =
        type == f32_type || type == i32_type || type == i64_type || type == bool_type || graph.holds_floats(index);
    const bool is_quantised = type < 0 || std::set<std::string>{"u8", "i8", "i16", "i4"}.contains(type_text(type));
    if (is_plain && (tensor.sparsity() == nullptr || graph.holds_floats(index)) && tensor.packing() == 0) continue;
    missing
        .kinds[is_plain        ? "compressed or external weights"
               : !is_quantised ? "tensors of other types"
               : is_constant   ? "quantised weights other than bytes with a scale for each channel"
                               : "quantised activations"]
        .push_back(fmt::format("'{}' ({})", graph.name_of(index), type_text(type)));
  }
  if (!graph.is_tflite && graph.main->channels_first() != 0) missing.kinds["images with their channels first"];
  missing.require_none();
}

} // namespace halograd::detail
