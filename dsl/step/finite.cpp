// Which variables must stay finite, and the check that skips a batch that would make one NaN or infinite.

#include <cmath>
#include <cstring>

#include "dsl/ir/support.h"
#include "dsl/step/step_data.h"
#include "halograd/interpreter.h"

namespace halograd::detail {
namespace {

using ir::Node;
using ir::NodePtr;
using Role = ir::Variable::Role;

bool all_finite(DType type, std::span<const std::byte> bytes) {
  const auto is_finite = [](double value) { return std::isfinite(value); };
  if (type != f32) return std::ranges::all_of(Array::from_bytes(type, bytes).values(), is_finite);
  return std::ranges::all_of(std::span(reinterpret_cast<const float*>(bytes.data()), bytes.size() / 4), is_finite);
}

bool holds_non_finite(const ir::Variable& variable) {
  if (!is_float(variable.type)) return false;
  bool found = false;
  variable.data.for_each_piece(
      [&](std::int64_t, std::span<const std::byte> piece) { found = found || !all_finite(variable.type, piece); });
  return found;
}

/// Such a variable is meant to hold infinities, as a running minimum does.
bool starts_non_finite(const ir::Program& program, const ir::VariablePtr& variable) {
  const auto& firsts = program.entry(ir::initialize_entry).updates;
  const auto first = std::ranges::find(firsts, variable, &ir::EntryPoint::Update::variable);
  if (first == firsts.end()) return holds_non_finite(*variable);
  return std::ranges::any_of(ir::topological_order({first->value}), [](const NodePtr& node) {
    const auto is_special = [](const Expr& e) { return e->op == ir::Op::Const && !std::isfinite(e->value.real); };
    return (node->variable && holds_non_finite(*node->variable)) ||
           std::ranges::any_of(ir::postorder(node->expressions()), is_special);
  });
}

/// What training writes, apart from the totals of metrics: a figure may be infinite without harm.
std::set<ir::VariablePtr> trained_state(const ir::Program& program) {
  std::set<std::string_view> parameters;
  for (const ir::VariablePtr& variable : program.variables) {
    if (variable->role == Role::Parameter) parameters.insert(variable->name);
  }
  const auto trains = [](const ir::EntryPoint::Update& update) { return update.variable->role == Role::Parameter; };
  std::set<ir::VariablePtr> found;
  for (const ir::EntryPoint& entry : program.entries) {
    if (entry.name == ir::initialize_entry || std::ranges::none_of(entry.updates, trains)) continue;
    for (const ir::EntryPoint::Update& update : entry.updates) {
      const ir::Variable& variable = *update.variable;
      const bool is_metric = variable.role == Role::Progress &&
                             !parameters.contains(std::string_view(variable.name).substr(0, variable.name.rfind('.')));
      if (is_float(variable.type) && !is_metric && !starts_non_finite(program, update.variable))
        found.insert(update.variable);
    }
  }
  return found;
}

/// The formula of a new value, down to its gradient. The check computes it a second time: reading the new value itself
/// would need memory for all of them, since nothing may be written before the check.
Expr recomputed(const Node& node) {
  constexpr std::size_t largest_formula = 100;
  Expr formula = node.body;
  for (Expr before; !ir::same(formula, before) && ir::postorder({formula}).size() < largest_formula;) {
    before = formula;
    formula = ir::rewrite_one(before, [&](const Expr& e, std::vector<Expr> args) {
      const bool is_alike = e->op == ir::Op::Read && e->tensor->is_map() && e->tensor->shape == node.domain;
      return is_alike ? ir::inline_at(*e->tensor, args) : ir::with_args(e, std::move(args));
    });
  }
  return formula;
}

/// A scalar that is 0 if all new values are finite, and otherwise NaN.
NodePtr nan_unless_finite(const ir::EntryPoint& entry) {
  NodePtr total = ir::make_node(ir::compute_node({}, 0.0));
  for (const ir::EntryPoint::Update& update : entry.updates) {
    if (!update.stays_finite) continue;
    for (NodePtr node = update.value; node && !node->is_leaf(); node = node->base) {
      const Indices all = ir::bound_indices(node->domain);
      const NodePtr own =
          ir::make_node(ir::compute_node({}, cast(recomputed(*node) * 0.0, f32), ir::Reducer::Sum, all));
      total = ir::make_node(ir::compute_node({}, ir::make_read(total, {}) + ir::make_read(own, {})));
    }
  }
  return total;
}

} // namespace

void guard_updates(ir::Program& program) {
  const std::set<ir::VariablePtr> finite = trained_state(program);
  for (ir::EntryPoint& entry : program.entries) {
    if (entry.name == ir::initialize_entry) continue;
    for (ir::EntryPoint::Update& update : entry.updates) update.stays_finite = finite.contains(update.variable);
    if (std::ranges::any_of(entry.checks, &ir::Check::skips))
      entry.checks.push_back(
          {.subject = "a gradient or a new value", .value = nan_unless_finite(entry), .skips = true});
  }
}

} // namespace halograd::detail
