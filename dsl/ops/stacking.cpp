#include "dsl/ops/stacking.h"

#include <utility>

#include "dsl/ir/support.h"

namespace halograd::ir {

Stacker::Stacker(const Dim& steps, const NodePtr& time, NodeMap<NodePtr> stacked, const std::vector<NodePtr>& roots)
    : steps_(steps), time_(time), varying_{time.get()}, stacked_(std::move(stacked)) {
  for (const auto& [placeholder, value] : stacked_) varying_.insert(placeholder);
  const std::vector<NodePtr> order =
      everything_under(roots, [&](const NodePtr& node) { return node->serial <= time->serial; });
  for (std::size_t before = 0; std::exchange(before, varying_.size()) < varying_.size();) {
    varying_ = downstream_of(std::move(varying_), order, all_children);
    for (const NodePtr& node : order) {
      if (node->custom_gradient && varies(node)) varying_.insert(node->custom_gradient->cotangent.get());
    }
  }
  for (const NodePtr& node : order) {
    if (varies(node) && !stacked_.contains(node.get())) stacked_[node.get()] = stack(*node);
  }
}

NodePtr Stacker::stacked(const NodePtr& node) {
  NodePtr& known = stacked_[node.get()];
  if (!known)
    known = make_map(inserted(node->shape, 0, steps_), [&](const Indices& at) { return make_read(node, part(at, 1)); });
  return known;
}

NodePtr Stacker::stack(const Node& old) {
  const auto is_varying_length = [&](const Dim& dim) { return varies(dim.count()); };
  if (old.kind == Node::Kind::Unique || std::ranges::any_of(joined(old.shape, old.domain), is_varying_length)) {
    fail(fmt::format("a run-time length changes from step to step (at {}); give the axis a length from outside the "
                     "loop, and mask it with select",
                     old.name));
  }
  Node node = old;
  node.shape.insert(node.shape.begin(), steps_);
  check_shape(node.shape);
  if (old.is_leaf()) return make_node(std::move(node));
  if (old.kind != Node::Kind::Loop) node.domain.insert(node.domain.begin(), steps_);
  Expr step = make_index(0, steps_);
  set_expressions(node, rewrite(old.expressions(), [&](const Expr& e, std::vector<Expr> args) {
                    if (e->op == Op::Index) return make_index(e->value.integer + 1, e->dim);
                    if (e->tensor == time_) return step;
                    if (varies(e->tensor)) return make_read(stacked(e->tensor), inserted(std::move(args), 0, step));
                    return with_args(e, std::move(args));
                  }));
  if (old.has_targets()) node.targets.insert(node.targets.begin(), step);
  if (old.kind == Node::Kind::Carry) ++node.time_axis;
  if (old.base) node.base = stacked(old.base);
  for (Link& link : node.links) {
    if (varies(link.carry)) link = {stacked(link.carry), stacked(link.next)};
  }
  for (Check& check : node.checks) check = stack(check);
  if (node.custom_gradient) node.custom_gradient = stack(*node.custom_gradient);
  return make_node(std::move(node));
}

// The step becomes the last coordinate of a position, so that the first is still the example.
Check Stacker::stack(const Check& old) {
  if (!varies(old.position)) return old;
  const std::int64_t steps = steps_.capacity();
  const bool has_coordinates = !old.position->domain.empty();
  if (element_count(old.position->domain) >= INT32_MAX / steps)
    fail("an index from data is read at 2^31 positions or more");
  Check check = old;
  if (has_coordinates) check.inner_extents.push_back(steps);
  const Expr step = open_index(steps_);
  const Expr own = make_read(stacked(old.position), {step});
  check.position = make_node(compute_node({}, select(own == INT32_MAX, own, own * steps + step), Reducer::Min, {step}));
  check.value = make_scalar(make_read(stacked(old.value), {make_read(check.position, {}) % steps}));
  return check;
}

CustomGradient Stacker::stack(const CustomGradient& old) {
  CustomGradient custom{stacked(old.cotangent)};
  for (std::size_t i = 0; i < old.inputs.size(); ++i) {
    const NodePtr& input = old.inputs[i];
    const NodePtr each = stacked(old.gradients[i]);
    const Indices at = open_indices(each->shape);
    custom.inputs.push_back(varies(input) ? stacked(input) : input);
    custom.gradients.push_back(
        varies(input) ? each : make_node(compute_node(part(at, 1), make_read(each, at), Reducer::Sum, {at[0]})));
  }
  return custom;
}

} // namespace halograd::ir
