#include "dsl/step/pooling.h"

#include <algorithm>
#include <map>

#include "dsl/step/scaling.h"
#include "halograd/ops.h"

namespace halograd::detail {
namespace {

using ir::NodePtr;
using ir::Op;
using enum Scaling::Kind;

/// Splits a scalar's formula into parts that can be summed or averaged over batches.
class Splitter {
public:
  Splitter(ScalingAnalysis& analysis, bool in_training, DType type)
      : analysis_(analysis), in_training_(in_training), type_(type) {}

  /// `e` with placeholders for its parts, which all have one type. `reached` is the condition under which `e` matters.
  /// Within a ratio a sum stays a total, whatever it is divided by.
  Expr split(const Expr& e, const Expr& reached, bool in_ratio = false) {
    const Scaling scaling = analysis_.of(e);
    if (e->op == Op::Const) return e;
    const auto key = std::tuple(e.get(), reached.get(), in_ratio);
    if (const auto known = done_.find(key); known != done_.end()) return known->second.back();
    const bool is_formula = e->op == Op::Read && e->tensor->shape.empty() && e->tensor->is_map();
    // A power of the count other than the first is a function of the count.
    const bool is_linear =
        scaling.kind == Count ? scaling.degree == 1 : scaling.kind == Fixed || scaling.kind == Linear;
    const bool is_whole = is_linear || (scaling.kind == Composite && !analysis_.depends_on_batch(e));
    Expr result;
    if (is_formula && !e->tensor->custom_gradient && !is_whole)
      result = split(in_training_ ? ir::in_mode(e->tensor->body, true) : e->tensor->body, reached, in_ratio);
    else if (e->op == Op::Read && is_float(e->type) && e->args.empty() && analysis_.combines_sums(*e->tensor))
      result = ir::make_read(split_tensor(e->tensor), {});
    else if (is_whole || !has_meaning_in_floats(e))
      result = part(e, reached, scaling.degree == 1 && (in_ratio || scaling.division < 0));
    else
      result = rebuilt(e, reached, in_ratio);
    done_[key] = {e, reached, result};
    return result;
  }

  std::vector<Pooling::Part> parts;
  std::vector<NodePtr> stand_ins;

private:
  static bool has_meaning_in_floats(const Expr& e) {
    if (e->op == Op::Read || e->op == Op::BitCast) return false;
    if (is_float(e->type) || e->type == boolean) return true;
    if (e->op == Op::Cast) return !is_float(e->args[0].type());
    return ir::info(e->op).operands <= ir::Operands::Number && e->op != Op::Div && e->op != Op::Mod;
  }

  /// The same for a tensor without a batch axis, such as a ratio for each class.
  NodePtr split_tensor(const NodePtr& node) {
    if (const auto known = tensors_.find(node.get()); known != tensors_.end()) return known->second;
    const Tensor whole(node);
    NodePtr result;
    if (analysis_.combines_sums(*node)) {
      result = ir::make_node(ir::with_operands(*node, [&](const NodePtr& operand) { return split_tensor(operand); }));
    } else if (node->shape.empty()) {
      result = full({}, cast(split(whole(), true, true), node->type)).node();
    } else if (const Scaling scaling = analysis_.of(*node); scaling.is_factor() && !is_float(node->type)) {
      result = node;
    } else {
      parts.push_back({cast(whole, type_), scaling.degree == 1});
      result = cast(Tensor(stand_ins.emplace_back(ir::make_input("", type_, node->shape))), node->type).node();
    }
    return tensors_[node.get()] = result;
  }

  Expr rebuilt(const Expr& e, const Expr& reached, bool in_ratio) {
    const auto is_factor = [&](const Expr& arg) { return analysis_.of(arg).is_factor(); };
    in_ratio |= (e->op == Op::Div || ir::is_product(e->op)) && std::ranges::none_of(e->args, is_factor);
    // A branch that the training mode or a setting rules out must still cost nothing.
    const bool is_switch = e->op == Op::Select && is_factor(e->args[0]);
    std::vector<Expr> args;
    for (std::size_t i = 0; i < e->args.size(); ++i)
      args.push_back(
          split(e->args[i], !is_switch || i == 0 ? reached : reached && (i == 1 ? e->args[0] : !e->args[0]), in_ratio));
    return e->op == Op::Cast ? cast(args[0], e->type == boolean ? boolean : type_) : apply(e->op, std::move(args));
  }

  Expr part(const Expr& e, const Expr& reached, bool is_total) {
    const bool is_as_it_was =
        e->op == Op::Read && e->tensor->shape.empty() && e->type == type_ && ir::is_const(reached, 1);
    parts.push_back({is_as_it_was ? Tensor(e->tensor) : full({}, select(reached, cast(e, type_), 0.0)), is_total});
    const Expr read = ir::make_read(stand_ins.emplace_back(ir::make_input("", type_, {})), {});
    return e->type == boolean ? read > 0.5 : read;
  }

  ScalingAnalysis& analysis_;
  bool in_training_;
  DType type_;                                                                   ///< of the parts
  std::map<std::tuple<const void*, const void*, bool>, std::vector<Expr>> done_; ///< it keeps its keys alive
  ir::NodeMap<NodePtr> tensors_;
};

} // namespace

std::vector<Tensor> Pooling::terms() const {
  std::vector<Tensor> all;
  if (parts.empty()) return {examples};
  for (const Part& part : parts) all.push_back(part.is_total ? part.value : part.value * examples);
  if (!std::ranges::all_of(parts, &Part::is_total)) all.push_back(examples);
  return all;
}

Tensor Pooling::finish(const std::vector<Tensor>& totals) const {
  std::vector<Tensor> values;
  for (std::size_t i = 0; i < parts.size(); ++i)
    values.push_back(parts[i].is_total ? totals[i] : totals[i] / totals.back());
  return combine(values);
}

Pooling pool(const Tensor& scalar, bool in_training) {
  ScalingAnalysis analysis({scalar.node()});
  const DType type = real_type(scalar.type());
  Splitter splitter(analysis, in_training, type);
  const NodePtr formula = full({}, cast(splitter.split(scalar(), true), type)).node();
  const auto combine = [formula, stand_ins = splitter.stand_ins](const std::vector<Tensor>& values) {
    const auto value_of = [&](const NodePtr& node) {
      const auto found = std::ranges::find(stand_ins, node);
      return found != stand_ins.end() ? values.at(found - stand_ins.begin()).node() : nullptr;
    };
    return Tensor(ir::with_replaced({formula}, value_of, {}).front());
  };
  return {splitter.parts, analysis.batch_count() ? cast(Tensor(analysis.batch_count()), type) : ones({}, type),
          combine};
}

} // namespace halograd::detail
