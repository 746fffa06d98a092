// What a model needs, and whether halograd has it.

#include <algorithm>
#include <set>

#include "dsl/import/operators.h"

namespace halograd::detail {
namespace {

std::string listed(const std::vector<std::string>& items) {
  constexpr std::size_t most = 12;
  const std::string text = fmt::format("{}", fmt::join(std::span(items).first(std::min(items.size(), most)), ", "));
  return items.size() > most ? fmt::format("{} and {} more", text, items.size() - most) : text;
}

} // namespace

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
  std::map<std::string, int> unknown;
  std::set<std::int64_t> tensors;
  for (const int number : operators) {
    const ModelGraph::Operator& op = graph.operators[number];
    if (rule_for(op.code) == nullptr) ++unknown[graph.name_of(op)];
    for (const std::int64_t index : joined(op.inputs, op.outputs)) {
      const bool is_cast_image = op.code == cast && index >= 0 && graph.tensor(index).type() == u8_type &&
                                 std::ranges::count(graph.inputs, index) > 0;
      if (index >= 0 && !is_cast_image) tensors.insert(graph.stored_as(index));
    }
  }
  std::map<std::string, std::vector<std::string>> faults;
  for (const std::int64_t index : tensors) {
    const schema::Tensor& tensor = graph.tensor(index);
    const bool is_constant = !graph.data_of(index).empty();
    const std::int8_t type = tensor.type();
    const bool is_plain = type == f32_type || type == i32_type || type == i64_type || type == bool_type ||
                          (type == f16_type && is_constant);
    const bool is_quantised = type < 0 || std::set<std::string>{"u8", "i8", "i16", "i4"}.contains(type_text(type));
    if (is_plain && tensor.sparsity() == nullptr && tensor.packing() == 0) continue;
    faults[is_plain        ? "sparse, compressed or external weights"
           : !is_quantised ? "tensors of other types"
           : is_constant   ? "quantised weights (convert the model as float32)"
                           : "quantised activations"]
        .push_back(fmt::format("'{}' ({})", graph.name_of(index), type_text(type)));
  }
  std::vector<std::string> lines;
  std::vector<std::string> names;
  for (const auto& [name, count] : unknown)
    names.push_back(count > 1 ? fmt::format("{} ({} times)", name, count) : name);
  if (!names.empty()) lines.push_back(fmt::format("operators: {}", fmt::join(names, ", ")));
  for (const auto& [kind, items] : faults) lines.push_back(fmt::format("{}: {}", kind, listed(items)));
  if (!graph.is_tflite && graph.main->channels_first() != 0) lines.emplace_back("images with their channels first");
  if (!lines.empty()) fail(fmt::format("it has what halograd does not support:\n  {}", fmt::join(lines, "\n  ")));
}

} // namespace halograd::detail
