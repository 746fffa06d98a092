#include "backends/plan/passes.h"
#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

using ir::Op;

std::vector<Expr*> expressions_of(Group& group) {
  std::vector<Expr*> all;
  for (Group::Reduction& reduction : group.reductions) all.push_back(&reduction.body);
  for (Group::Store& store : group.stores) {
    all.push_back(&store.value);
    for (Expr& index : store.at) all.push_back(&index);
  }
  if (group.takes_part.defined()) all.push_back(&group.takes_part);
  return all;
}

std::vector<Expr> values_of(const std::vector<Expr*>& expressions) {
  std::vector<Expr> values;
  for (const Expr* e : expressions) values.push_back(*e);
  return values;
}

/// Whether a relative error in an argument can become a much larger one in the result.
bool magnifies_rounding(const Expr& e) {
  switch (e->op) {
  case Op::Equal:
  case Op::Less:
  case Op::LessEqual:
  case Op::Min:
  case Op::Max: return !ir::is_const(e->args[0], 0) && !ir::is_const(e->args[1], 0);
  case Op::Exp: return e->args[0]->op == Op::Sub;
  case Op::Cast: return !is_float(e->type) && e->type != boolean;
  case Op::BitCast:
  case Op::Sin:
  case Op::Cos:
  case Op::Floor:
  case Op::Round:
  case Op::Mod: return true;
  default: return false;
  }
}

/// Whether two values of the forward pass may nearly cancel, as a norm's input and its mean do.
bool may_cancel(const Expr& e, const std::set<ir::NodePtr>& gradients) {
  if ((e->op != Op::Add && e->op != Op::Sub) || !e->args[0]->has_read || !e->args[1]->has_read) return false;
  return std::ranges::none_of(ir::postorder({e}), [&](const Expr& own) { return gradients.contains(own->tensor); });
}

/// The tensors that the group needs in full precision.
std::vector<ir::NodePtr> exact_operands(Group& group, const std::set<ir::NodePtr>& gradients) {
  if (!group.loops.empty() || group.exchanges || has_winograd_products(group)) return group.operands();
  std::vector<Expr> sensitive = ir::postorder(values_of(expressions_of(group)));
  std::erase_if(sensitive, [&](const Expr& e) { return !magnifies_rounding(e) && !may_cancel(e, gradients); });
  std::vector<ir::NodePtr> found;
  for (const Expr& e : ir::postorder(sensitive)) found.push_back(e->tensor);
  for (const Group::Store& store : group.stores) found.push_back(store.node->base);
  return found;
}

/// The number of groups up to the one that computes the first loss. Without a loss it is all of them.
std::size_t forward_groups(const FusedEntry& fused) {
  const auto check = std::ranges::find(fused.entry.checks, nullptr, &ir::Check::position);
  for (std::size_t i = 0; i < fused.groups.size() && check != fused.entry.checks.end(); ++i) {
    if (std::ranges::count(fused.groups[i].stores, check->value, &Group::Store::node) > 0) return i + 1;
  }
  return fused.groups.size();
}

} // namespace

bool has_winograd_products(const Group& group) {
  return std::ranges::any_of(group.reductions, [](const auto& sum) { return sum.node->label == winograd_label; });
}

void save_activations_in_bf16(FusedEntry& fused) {
  constexpr std::int64_t fewest_elements = 1 << 14;
  const std::span forward = std::span(fused.groups).first(forward_groups(fused));
  const std::span backward = std::span(fused.groups).subspan(forward.size());
  std::set<ir::NodePtr> saved;
  for (const Group& group : backward) std::ranges::copy(group.operands(), std::inserter(saved, saved.end()));
  std::set<ir::NodePtr> gradients;
  for (const Group& group : backward) {
    for (const Group::Store& store : group.stores) gradients.insert(store.node);
    for (const Group::Reduction& reduction : group.reductions) gradients.insert(reduction.node);
  }
  std::set<ir::NodePtr> for_outputs;
  for (const auto& output : fused.entry.outputs) for_outputs.insert(output.value);
  for (auto group = backward.rbegin(); group != backward.rend(); ++group) {
    if (std::ranges::any_of(group->stores, [&](const Group::Store& store) { return for_outputs.contains(store.node); }))
      std::ranges::copy(group->operands(), std::inserter(for_outputs, for_outputs.end()));
    for (const ir::NodePtr& node : exact_operands(*group, gradients)) saved.erase(node);
  }
  for (const ir::NodePtr& node : for_outputs) saved.erase(node);
  for (const ir::NodePtr& root : fused.entry.roots()) saved.erase(root);
  std::set<ir::NodePtr> read_early;
  for (const Group& group : forward) std::ranges::copy(group.operands(), std::inserter(read_early, read_early.end()));

  ir::NodeMap<ir::NodePtr> copies;
  for (Group& group : forward) {
    if (!group.loops.empty() || group.blocks >= 0 || group.stores_in_loop() || group.exchanges) continue;
    for (std::size_t i = 0, count = group.stores.size(); i < count; ++i) {
      const auto [node, at, value] = group.stores[i];
      if (!saved.contains(node) || node->type != f32 || node->kind != ir::Node::Kind::Compute ||
          node->label == weights_label || element_count(node->shape) < fewest_elements)
        continue;
      const ir::NodePtr& copy = copies[node.get()] = ir::make_map(
          node->shape, [&, &whole = node](const Indices& all) { return cast(ir::make_read(whole, all), bf16); });
      (read_early.contains(node) ? group.stores.emplace_back() : group.stores[i]) = {copy, at, cast(value, bf16)};
    }
  }
  for (Group& group : backward) {
    const std::vector<Expr*> places = expressions_of(group);
    const std::vector<Expr> values = ir::rewrite(values_of(places), [&](const Expr& e, std::vector<Expr> args) {
      if (!copies.contains(e->tensor.get())) return ir::with_args(e, std::move(args));
      return cast(ir::make_read(copies.at(e->tensor.get()), std::move(args)), f32);
    });
    for (std::size_t i = 0; i < places.size(); ++i) *places[i] = values[i];
  }
}

} // namespace halograd::backend
