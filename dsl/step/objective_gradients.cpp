#include <algorithm>

#include <fmt/core.h>

#include "dsl/autodiff/row_gradient.h"
#include "dsl/step/parameter_update.h"
#include "dsl/step/pooling.h"
#include "halograd/grad.h"
#include "halograd/ops.h"

namespace halograd::detail {
namespace {

using ir::Node;
using ir::NodePtr;
using ir::SplitGradient;

/// Each part of a loss that has a gradient costs a backward pass and a copy of the gradients.
constexpr std::ptrdiff_t most_parts = 8;

Tensor plus(const Tensor& total, const Tensor& term) {
  return !total.defined() ? term : term.defined() ? total + term : total;
}

bool is_used(const SplitGradient& gradient) { return gradient.whole.defined() || !gradient.lookups.empty(); }

bool takes_means(const Objective& objective) { return objective.normalization == GradientNormalization::Mean; }

Tensor per_use(const Tensor& sums, const Tensor& uses) {
  return compute(sums.shape(), [&](const Indices& at) { return sums(at) * (1.0 / maximum(uses(at[0]), 1)); });
}

/// Fails unless each trained table's rows can be counted, and there is a table.
void check_means_apply(const Objective& objective, const std::vector<Trained>& trained) {
  ir::NodeMap<ir::VariablePtr> made_from; // for what no input takes part in: a trained parameter in it, or null
  bool has_table = false;
  for (const NodePtr& node : ir::topological_order({objective.loss})) {
    for (const Expr& e : ir::postorder(node->expressions())) {
      const auto source = made_from.find(e->tensor.get());
      if (source == made_from.end() || std::ranges::none_of(e->args, [](const Expr& at) { return at->has_read; }))
        continue;
      const bool is_direct = e->tensor->is_leaf() && e->args[0]->has_read;
      has_table |= is_direct && e->tensor->variable->role == ir::Variable::Role::Parameter;
      if (source->second && !is_direct) {
        fail(fmt::format("GradientNormalization::Mean cannot count the uses of '{}'; look up its own rows, and compute "
                         "with them afterwards",
                         source->second->name));
      }
    }
    const std::vector<NodePtr> operands = ir::operands(*node);
    const auto is_known = [&](const NodePtr& operand) { return made_from.contains(operand.get()); };
    if (node->is_leaf() ? node->kind != Node::Kind::Variable : !std::ranges::all_of(operands, is_known)) continue;
    ir::VariablePtr& own = made_from[node.get()];
    if (std::ranges::count(trained, node->variable, &Trained::variable) > 0) own = node->variable;
    for (const NodePtr& operand : operands) own = own ? own : made_from.at(operand.get());
  }
  if (!has_table) fail("GradientNormalization::Mean needs a parameter that is looked up by id");
}

/// Keeps the gradient sparse, as rows, if it can, and otherwise makes it dense.
void take_gradient(Trained& t, const SplitGradient& split, const Objective& objective) {
  t.gradient = split.whole;
  if (split.lookups.empty()) return;
  if (!t.skips_rows && !takes_means(objective)) {
    for (const ir::ReadAdjoint& lookup : split.lookups)
      t.gradient = plus(t.gradient, Tensor(ir::transpose_read(lookup)));
    return;
  }
  ir::RowGradient merged = ir::merge_rows(split.lookups);
  if (takes_means(objective)) merged.values = per_use(merged.values, merged.uses);
  if (t.skips_rows) t.rows = merged.rows;
  t.gradient = plus(t.gradient, t.skips_rows ? merged.values : ir::as_whole(merged, t.variable->shape));
}

/// Carries the parts of the loss and their gradients from call to call, and joins them by the chain rule.
class Accumulator {
public:
  using Differentiate = std::function<std::vector<SplitGradient>(const Tensor&)>;

  Accumulator(StepData& step, Objective& objective, const Differentiate& differentiate)
      : step_(step), objective_(objective), pooling_(pool(Tensor(objective.loss), true)) {
    if (!differentiate_parts(differentiate)) {
      pooling_.parts = {{Tensor(objective.loss), false}};
      pooling_.combine = [](const std::vector<Tensor>& values) { return values.front(); };
      differentiate_parts(differentiate);
    }
    std::vector<Tensor> totals;
    for (const Tensor& term : pooling_.terms())
      totals.push_back(carried(objective.name + ".accumulated.", "total", stop_gradient(term)));
    slopes_ = grad_if_used(pooling_.finish(totals), totals);
  }

  /// The gradient for the parameter of that number. `lookups` are those of the whole loss.
  Tensor gradient(const Trained& t, std::size_t number, const std::vector<ir::ReadAdjoint>& lookups) {
    const std::string prefix = t.variable->name + ".";
    const bool counts_uses = takes_means(objective_) && !lookups.empty();
    Tensor whole;
    Tensor of_rows;
    for (const Element& element : elements_) {
      const auto add = [&](Tensor& total, const Tensor& own) {
        if (const Tensor& slope = slopes_[element.part]; own.defined() && slope.defined())
          total = plus(total, multiply_no_nan(carried(prefix, "grad_sum", own), element_of(slope, element.position)));
      };
      const SplitGradient& split = element.gradients[number];
      Tensor looked_up;
      for (const ir::ReadAdjoint& lookup : split.lookups)
        looked_up = plus(looked_up, Tensor(ir::transpose_read(lookup)));
      add(whole, counts_uses ? split.whole : plus(split.whole, looked_up));
      if (counts_uses) add(of_rows, looked_up);
    }
    if (!of_rows.defined()) return whole;
    ir::RowGradient uses = ir::merge_rows(lookups);
    uses.values = cast(uses.uses, f32);
    return plus(whole, per_use(of_rows, carried(prefix, "grad_sum_uses", ir::as_whole(uses, {t.variable->shape[0]}))));
  }

private:
  /// One element of a part, with its gradient for each parameter.
  struct Element {
    std::size_t part;
    std::int64_t position;
    std::vector<SplitGradient> gradients;
  };

  static Tensor element_of(const Tensor& x, std::int64_t position) {
    return x.rank() == 0 ? x : pick(flatten(x, 0), 0, position);
  }

  /// Returns false if too many elements have gradients.
  bool differentiate_parts(const Differentiate& differentiate) {
    elements_.clear();
    const std::vector<Tensor> terms = pooling_.terms();
    for (std::size_t part = 0; part < pooling_.parts.size(); ++part) {
      for (std::int64_t position = 0; position < element_count(terms[part].shape()); ++position) {
        std::vector<SplitGradient> gradients = differentiate(element_of(terms[part], position));
        if (std::ranges::none_of(gradients, is_used)) break;
        if (std::ssize(elements_) == most_parts) return false;
        elements_.push_back({part, position, std::move(gradients)});
      }
    }
    return true;
  }

  /// The sum of `term` over the calls since the last update.
  Tensor carried(const std::string& prefix, std::string_view name, const Tensor& term) {
    const Tensor pending =
        declare_state(step_, objective_, prefix + std::string(name), term.shape(), 0, real_type(term.type()));
    Tensor total = pending + term;
    objective_.writes.push_back(step_.write(pending, select(Tensor(objective_.is_update), 0.0, total)));
    return total;
  }

  StepData& step_;
  Objective& objective_;
  Pooling pooling_;
  std::vector<Element> elements_;
  std::vector<Tensor> slopes_; ///< of the pooled loss, along each part's total
};

} // namespace

std::vector<Trained> gradients_of(StepData& step, Objective& objective) {
  std::vector<Trained> trained;
  std::vector<Tensor> parameters;
  std::vector<Tensor> tables;
  for (const Objective::Group& group : objective.groups) {
    for (const ir::VariablePtr& variable : group.parameters) {
      if (variable->frozen) continue;
      trained.push_back({variable, &group.optimizer});
      parameters.emplace_back(ir::make_variable_read(variable, *step.clock));
      if (group.optimizer.is_sparse || takes_means(objective)) tables.push_back(parameters.back());
    }
  }
  const auto differentiate = [&](const Tensor& y) { return ir::split_gradients(y, parameters, tables); };
  const std::vector<SplitGradient> gradients = differentiate(Tensor(objective.loss));
  std::optional<Accumulator> accumulator;
  if (objective.accumulate > 1) accumulator.emplace(step, objective, differentiate);
  for (std::size_t i = 0; i < trained.size(); ++i) {
    Trained& t = trained[i];
    t.skips_rows = t.optimizer->is_sparse && !gradients[i].whole.defined();
    if (accumulator)
      t.gradient = accumulator->gradient(t, i, gradients[i].lookups);
    else
      take_gradient(t, gradients[i], objective);
  }
  std::erase_if(trained, [](const Trained& t) { return !t.gradient.defined(); });
  if (trained.empty()) fail("the loss has no gradient for any parameter that is being trained");
  if (takes_means(objective)) check_means_apply(objective, trained);
  return trained;
}

} // namespace halograd::detail
