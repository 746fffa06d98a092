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

/// Takes a scalar's formula apart down to what is linear in the batches.
class Splitter {
public:
  Splitter(ScalingAnalysis& analysis, bool in_training) : analysis_(analysis), in_training_(in_training) {}

  /// `e` over stand-ins for its parts, all of which are f32. `reached` is the condition under which it matters.
  Expr split(const Expr& e, const Expr& reached) {
    const Scaling scaling = analysis_.of(e);
    if (e->op == Op::Const) return e;
    const auto key = std::pair(e.get(), reached.get());
    if (const auto known = done_.find(key); known != done_.end()) return known->second.back();
    const bool is_formula = e->op == Op::Read && e->tensor->shape.empty() && e->tensor->is_map();
    // A power of the count other than the first is a function of the count.
    const bool is_whole = scaling.kind == Count ? scaling.degree == 1 : scaling.kind == Fixed || scaling.kind == Linear;
    Expr result;
    if (is_formula && !e->tensor->custom_gradient && !is_whole)
      result = split(in_training_ ? ir::in_mode(e->tensor->body, true) : e->tensor->body, reached);
    else if (is_whole || !has_meaning_in_f32(e))
      result = part(e, reached, scaling.degree == 1);
    else
      result = rebuilt(e, reached);
    done_[key] = {e, reached, result};
    return result;
  }

  std::vector<Pooling::Part> parts;
  std::vector<NodePtr> stand_ins;

private:
  static bool has_meaning_in_f32(const Expr& e) {
    if (e->op == Op::Read || e->op == Op::BitCast) return false;
    if (e->type == f32 || e->type == boolean) return true;
    if (e->op == Op::Cast) return e->args[0].type() != f32;
    return ir::info(e->op).operands <= ir::Operands::Number && e->op != Op::Div && e->op != Op::Mod;
  }

  Expr rebuilt(const Expr& e, const Expr& reached) {
    // A branch that a mode or a setting rules out must stay without cost.
    const bool is_switch = e->op == Op::Select && analysis_.of(e->args[0]).is_factor();
    std::vector<Expr> args;
    for (std::size_t i = 0; i < e->args.size(); ++i)
      args.push_back(
          split(e->args[i], !is_switch || i == 0 ? reached : reached && (i == 1 ? e->args[0] : !e->args[0])));
    return e->op == Op::Cast ? cast(args[0], e->type == boolean ? boolean : f32) : apply(e->op, std::move(args));
  }

  Expr part(const Expr& e, const Expr& reached, bool is_total) {
    const bool is_as_it_was =
        e->op == Op::Read && e->tensor->shape.empty() && e->type == f32 && ir::is_const(reached, 1);
    parts.push_back({is_as_it_was ? Tensor(e->tensor) : full({}, select(reached, cast(e, f32), 0.0)), is_total});
    const Expr read = ir::make_read(stand_ins.emplace_back(ir::make_input("", f32, {})), {});
    return e->type == boolean ? read > 0.5 : read;
  }

  ScalingAnalysis& analysis_;
  bool in_training_;
  std::map<std::pair<const void*, const void*>, std::vector<Expr>> done_; ///< it keeps its keys alive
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
  Splitter splitter(analysis, in_training);
  const Expr formula = splitter.split(scalar(), true);
  const auto combine = [formula, stand_ins = splitter.stand_ins](const std::vector<Tensor>& values) {
    std::vector<Expr> from;
    std::vector<Expr> to;
    for (std::size_t i = 0; i < stand_ins.size(); ++i) {
      from.push_back(ir::make_read(stand_ins[i], {}));
      to.push_back(values.at(i)());
    }
    return full({}, cast(ir::substitute(formula, from, to), f32));
  };
  return {splitter.parts, analysis.batch_count() ? cast(Tensor(analysis.batch_count()), f32) : ones({}), combine};
}

} // namespace halograd::detail
