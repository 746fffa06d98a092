#include "dsl/import/onnx/walker.h"

#include <fmt/ranges.h>

namespace halograd::onnx {
namespace {

using Custom = decltype(OnnxOptions::operators);

Custom::const_iterator custom_rule(const Custom& custom, const Node& node) {
  const auto found = custom.find(node.type);
  return found != custom.end() ? found : custom.find(node.type.substr(node.type.rfind('.') + 1));
}

void note_missing(const Import& import, const Graph& graph, const std::vector<int>& wanted,
                  const std::function<bool(int)>& is_given, detail::Unsupported& missing, std::set<int>& used) {
  used.insert(wanted.begin(), wanted.end());
  for (const Node* node : needed_nodes(graph, wanted, is_given)) {
    const std::vector<int> quantized =
        &graph == &import.model->main ? quantized_inputs(*import.model, *node) : std::vector<int>();
    for (const int need : node->needs()) {
      if (std::ranges::count(quantized, need) == 0) used.insert(need);
    }
    if (!quantized.empty()) continue;
    if (custom_rule(import.options.operators, *node) != import.options.operators.end()) continue;
    if (operators::find_rule(node->type) == nullptr && !has_graphs(node->type)) {
      ++missing.operators[node->type];
    } else if (node->opset < operators::oldest_opset || node->opset > operators::newest_opset) {
      missing.kinds[fmt::format("opset {}, where it reads {} to {}; onnx.version_converter changes a model's",
                                node->opset, operators::oldest_opset, operators::newest_opset)];
    }
    const auto type = node->attributes.find("to");
    if (type != node->attributes.end() && type->second.integers.size() == 1 &&
        !operators::Type::of(type->second.integers[0]))
      ++missing.operators[fmt::format("{} to {}", node->type, operators::Type::name_of(type->second.integers[0]))];
    for (const auto& [name, inner] : node->graphs)
      note_missing(
          import, inner, inner.outputs, [](int) { return false; }, missing, used);
  }
}

} // namespace

int Import::value_named(const std::string& name) const {
  const auto has_name = [&](int number) {
    return number >= 0 && detail::printable(model->values[number].name) == name;
  };
  for (const int number : joined(model->main.inputs, model->main.outputs)) {
    if (has_name(number)) return number;
  }
  std::vector<std::string> similar;
  int of_node = -1;
  for (const Node& node : model->main.nodes) {
    if (const auto found = std::ranges::find_if(node.outputs, has_name); found != node.outputs.end()) return *found;
    if (node.outputs.empty() || node.outputs[0] < 0) continue;
    if (node.name == name || (!name.empty() && node.layer == name)) of_node = node.outputs[0];
    const std::string own = detail::printable(model->values[node.outputs[0]].name);
    if (own.find(name) != std::string::npos && similar.size() < 20) similar.push_back(own);
  }
  if (of_node >= 0) return of_node;
  std::vector<std::string> ends;
  for (const int number : joined(model->main.inputs, model->main.outputs))
    ends.push_back(detail::printable(model->values[number].name));
  fail(fmt::format(
      "the model has no value '{}'. Its inputs and outputs are [{}]{}", name, fmt::join(ends, ", "),
      similar.empty() ? "" : fmt::format(", and these have that in their names:\n  {}", fmt::join(similar, "\n  "))));
}

void Import::require_support(const std::vector<int>& wanted, const std::function<bool(int)>& is_given) const {
  detail::Unsupported missing;
  std::set<int> used;
  note_missing(*this, model->main, wanted, is_given, missing, used);
  for (const int number : used) {
    const ValueInfo& value = model->values[number];
    if (!value.fault.empty() && !is_given(number))
      missing.kinds["tensors"].push_back(fmt::format("'{}' ({})", detail::printable(value.name), value.fault));
  }
  missing.require_none();
}

Value Walker::value(int number) {
  if (number < 0) return {};
  if (const auto found = values_.find(number); found != values_.end()) return found->second;
  const ValueInfo& info = import_.model->values[number];
  if (!info.stored) fail(fmt::format("it needs the input '{}'", detail::printable(info.name)));
  if (!info.fault.empty())
    fail(fmt::format("'{}' is {}, which is only for frozen weights", detail::printable(info.name), info.fault));
  const auto [known, is_new] = import_.constants.try_emplace(number);
  if (is_new) known->second = info.stored->literal();
  // Arithmetic with a lone number is simpler than a read of it.
  Value own = known->second;
  if (own.kind == Value::Kind::Dense && info.stored->count() == 1 &&
      own.tensor.node()->variable->role == ir::Variable::Role::Literal)
    own.tensor = folder.tensor(own.shape(), own.type.held, folder.formulas(own.tensor));
  return own;
}

Values Walker::results_of(const Node& node) {
  if (++added_ > most_nodes)
    fail(fmt::format("with its loops written out, the model has more than the limit of {} nodes", most_nodes));
  operators::Call call{import_.step, folder, {}, node.attributes, static_cast<int>(node.outputs.size()), node.opset};
  const auto custom = custom_rule(import_.options.operators, node);
  if (custom == import_.options.operators.end() && import_.quantized.contains(&node)) {
    const Tensor& weight = import_.quantized.at(&node);
    if (!node.is({block_product})) return {weight};
    const bool has_bias = node.inputs.size() > block_product_bias;
    const Tensor bias = has_bias ? value(node.inputs[block_product_bias]).tensor : Tensor();
    return {linear(value(node.inputs[0]).tensor, weight, bias)};
  }
  if (custom == import_.options.operators.end() && operators::find_rule(node.type) == nullptr && !has_graphs(node.type))
    fail("its scales cannot be trained; leave them out of --trainable, and do not give --train-constants");
  for (const int input : node.inputs) call.inputs.push_back(value(input));
  if (custom != import_.options.operators.end()) return operators::Results(custom->second(OnnxNode(call))).values;
  if (node.outputs.size() > 4096) fail("it has too many outputs");
  return has_graphs(node.type) ? apply_control_flow(node, call, *this, import_.options.most_turns)
                               : apply_operator(node.type, call);
}

void Walker::add(const Node& node) {
  constexpr std::int64_t most_elements = std::int64_t{1} << 32;
  const std::string subject = fmt::format("node '{}' ({})", node.name, node.type);
  const bool is_outermost = OperatorScope::current().empty();
  const OperatorScope scope(fmt::format("{}: {}", import_.model->path(), subject), where_);
  try {
    Values results = results_of(node);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] < 0) continue;
      if (i >= results.size())
        fail(fmt::format("it has {} outputs, and the operator gives {}", node.outputs.size(), results.size()));
      Value& result = results[i];
      if (result.kind == Value::Kind::Dense && element_count(result.shape()) > most_elements)
        fail(fmt::format("its output's shape {} is past the limit of 2^32 elements", to_string(result.shape())));
      if (result.kind == Value::Kind::Dense && folder.is_from_data(result.tensor))
        result.tensor = named(result.tensor, detail::printable(import_.model->values[node.outputs[i]].name));
      values_[node.outputs[i]] = std::move(result);
    }
  } catch (const Error& error) {
    if (is_outermost) throw;
    std::string_view cause = error.what();
    if (cause.starts_with(OperatorScope::current() + ": ")) cause.remove_prefix(OperatorScope::current().size() + 2);
    fail(fmt::format("{}: {}", subject, cause));
  }
}

Tensor Walker::tensor(int number) {
  const auto is_given = [&](int one) { return values_.contains(one); };
  {
    const OperatorScope scope(import_.model->path(), where_);
    import_.require_support({number}, is_given);
  }
  for (const Node* node : needed_nodes(import_.model->main, {number}, is_given)) {
    // A node's other outputs may have been given.
    std::unordered_map<int, Value> kept;
    for (const int output : node->outputs) kept.insert(values_.extract(output));
    add(*node);
    for (auto& [output, given] : kept) values_[output] = std::move(given);
  }
  const OperatorScope scope(import_.model->path(), where_);
  const Value found = value(number);
  if (found.kind != Value::Kind::Dense)
    fail(fmt::format("'{}' is a sequence or has no elements, so it can be no tensor of a step",
                     detail::printable(import_.model->values[number].name)));
  return found.tensor;
}

Values Walker::run(const Graph& graph, const Values& inputs) {
  if (inputs.size() != graph.inputs.size())
    fail(fmt::format("its graph has {} inputs, and needs {}", graph.inputs.size(), inputs.size()));
  for (std::size_t i = 0; i < inputs.size(); ++i) values_[graph.inputs[i]] = inputs[i];
  for (const Node* node : needed_nodes(graph, graph.outputs, [](int) { return false; })) add(*node);
  Values outputs;
  for (const int output : graph.outputs) outputs.push_back(value(output));
  return outputs;
}

} // namespace halograd::onnx
