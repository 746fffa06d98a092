#include "backends/plan/layout.h"

#include "backends/plan/narrow_weights.h"

#include "backends/kernel/contraction.h"
#include "backends/kernel/kernel.h"
#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

using ir::Node;
using ir::Op;
using ir::position_of;

/// `all` with the axes in `inner` moved to the end, in that order.
Indices ending_with(Indices all, const Indices& inner) {
  std::erase_if(all, [&](const Expr& axis) { return ir::contains(inner, axis); });
  return joined(all, inner);
}

/// The layout that makes a tensor at `at` contiguous under loops in this order.
Layout layout_for(const Indices& at, const Indices& loops) {
  Layout layout = Layout::row_major(at.size());
  const auto depth = [&](int axis) {
    int deepest = -1;
    for (const Expr& index : ir::indices_in({at[axis]})) deepest = std::max(deepest, position_of(loops, index));
    return deepest;
  };
  std::ranges::stable_sort(layout.order, [&](int a, int b) { return depth(a) < depth(b); });
  return layout;
}

/// The two reads whose product the group sums, if that is its only reduction. They may be widened.
std::vector<Expr> contraction_operands(const Group& group) {
  if (group.reductions.size() != 1) return {};
  std::vector<Expr> factors = ReducedTerm(group.reductions[0].node->reducer, group.reductions[0].body).factors;
  for (Expr& factor : factors) {
    if (factor->op == Op::Cast && size_of(factor->args[0].type()) == 2) factor = Expr(factor->args[0]);
  }
  return std::ranges::all_of(factors, [](const Expr& e) { return e->op == Op::Read; }) ? factors : Indices();
}

} // namespace

Layout Layout::row_major(std::size_t rank) { return {iota_vector(0, static_cast<std::int64_t>(rank))}; }

Shape Layout::storage_shape(const Shape& shape) const {
  Shape result;
  for (const int axis : order) result.emplace_back(shape[axis].capacity());
  if (block == 0) return result;
  result.insert(result.begin(), result.back().over(block));
  result.back() = block;
  return result;
}

Indices Layout::storage_position(const Indices& at) const {
  Indices result;
  for (const int axis : order) result.push_back(at[axis]);
  if (block == 0) return result;
  result.insert(result.begin(), result.back() / block);
  result.back() = result.back() % block;
  return result;
}

Layouts::Layouts(const std::vector<const FusedEntry*>& entries, std::int64_t lanes, PlanDecider& decider)
    : lanes_(lanes), decider_(decider) {
  for (const FusedEntry* fused : entries) {
    for (const auto& update : fused->entry.updates) updated_[update.value.get()] = update.variable.get();
    for (const auto& [carry, next] : fused->entry.links) carries_[next.get()] = carry.get();
    for (const Group& group : fused->groups) {
      for (const Expr& read : group.times.empty() ? Indices() : joined(group.inner_reads(), group.outer_reads())) {
        for (const Expr& time : group.times) time_axes_[key(*read->tensor)].push_back(position_of(read->args, time));
      }
    }
    for (const auto& output : fused->entry.outputs)
      fixed_[output.value.get()] = Layout::row_major(output.value->shape.size());
    for (const ir::NodePtr& node : ir::topological_order(fused->entry.roots())) {
      const bool is_literal = node->variable && node->variable->role == ir::Variable::Role::Literal;
      if (is_literal || node->kind == Node::Kind::Input) fixed_[key(*node)] = Layout::row_major(node->shape.size());
      // A scatter reuses its base's memory, and an all-gather moves whole rows.
      if (!node->base || node->kind == Node::Kind::AllReduce) continue;
      for (const ir::NodePtr& one : {node, node->base}) fixed_[key(*one)] = Layout::row_major(one->shape.size());
    }
  }
  // Forwards to place the weights, backwards to carry their layouts to state and gradients, then forwards again.
  for (const FusedEntry* fused : entries) {
    for (const Group& group : fused->groups) choose(group, true);
  }
  for (const FusedEntry* fused : entries)
    std::for_each(fused->groups.rbegin(), fused->groups.rend(), [&](const Group& group) { propagate(group); });
  for (const FusedEntry* fused : entries) {
    for (const Group& group : fused->groups) choose(group, false);
  }
  for (const FusedEntry* fused : entries) {
    for (const Group& group : fused->groups) {
      for (const Expr& read : joined(group.inner_reads(), group.outer_reads())) follow_formula(*read->tensor);
    }
  }
}

/// Lays out the tensors that narrow weights are made of as those would be, so that a vector of them is one load.
void Layouts::follow_formula(const Node& weights) {
  const ir::NodePtr formula = formula_of(weights);
  if (!formula) return;
  const Layout whole = of(weights);
  Indices loops;
  for (const int axis : whole.order) loops.push_back(ir::make_index(axis, weights.shape[axis]));
  for (const Expr& read : stored_reads(formula->body)) {
    if (read->args.empty() || fixed_.contains(key(*read->tensor))) continue;
    Layout layout = layout_for(read->args, loops);
    const int innermost = layout.order.back();
    if (ir::same(read->args[innermost], loops.back()) && read->tensor->shape[innermost] == loops.back()->dim)
      layout.block = whole.block;
    decided_.emplace(key(*read->tensor), layout);
  }
}

const void* Layouts::key(const Node& node) const {
  if (node.kind == Node::Kind::Variable) return node.variable.get();
  if (node.kind == Node::Kind::AllReduce) return key(*node.base); // it adds whole blocks, in any layout
  if (const auto carry = carries_.find(&node); carry != carries_.end()) return carry->second;
  const auto found = updated_.find(&node);
  return found != updated_.end() ? static_cast<const void*>(found->second) : &node;
}

Layout Layouts::of(const Node& node) const {
  for (const auto* table : {&fixed_, &decided_, &following_}) {
    if (const auto found = table->find(key(node)); found != table->end()) return found->second;
  }
  return Layout::row_major(node.shape.size());
}

Layout Layouts::of(const ir::Variable& variable) const {
  const auto found = decided_.find(&variable);
  return found != decided_.end() ? found->second : Layout::row_major(variable.shape.size());
}

Indices Layouts::axes_by_stride(const Expr& read, const Indices& axes) const {
  Indices result;
  for (const int axis : of(*read->tensor).order) {
    if (read->args[axis].type() != i32) continue;
    std::vector<ir::Affine::Term> terms = ir::Affine(read->args[axis]).terms;
    std::ranges::stable_sort(terms, std::greater(), [](const auto& term) { return std::abs(term.coefficient); });
    for (const auto& term : terms) {
      Indices found = ir::indices_in({term.expr});
      std::erase_if(found, [&](const Expr& index) { return !ir::contains(axes, index); });
      result = ending_with(result, found);
    }
  }
  return result;
}

void Layouts::decide_weights(const Group& group, const Expr& weights, const Expr& other, const Expr& vector_axis) {
  Indices loops = ending_with(group.axes, ending_with(group.reduced, axes_by_stride(other, group.reduced)));
  Layout layout = layout_for(weights->args, ending_with(loops, {vector_axis}));
  const std::int64_t columns = weights->tensor->shape[layout.order.back()].capacity();
  const bool has_rows = element_count(weights->tensor->shape) > columns;
  Choice panel{"panel", {}, 0, {0}};
  for (const std::int64_t width : {2 * lanes_, 3 * lanes_, 4 * lanes_}) {
    if (has_rows && width > 0 && columns > width && columns % width == 0 && !ir::uses(other, vector_axis))
      panel.legal.push_back(width);
  }
  if (panel.legal.size() > 1 && !decided_.contains(key(*weights->tensor))) {
    panel.values = panel.legal;
    panel.preferred = panel.is_legal(2 * lanes_) ? 2 * lanes_ : 0;
    layout.block = decider_.ask(subject_of("weights", {weights->tensor, group.reductions[0].node}), panel);
  }
  decided_.emplace(key(*weights->tensor), layout);
}

Indices Layouts::contraction_order(const Group& group, const Expr& a, const Expr& b, bool may_decide_weights) {
  for (const auto& [weights, other] : {std::pair(b, a), std::pair(a, b)}) {
    Indices own = axes_by_stride(weights, group.axes);
    if ((!weights->tensor->variable && weights->tensor->label != weights_label) || weights->tensor->shape.size() < 2 ||
        own.empty())
      continue;
    std::stable_partition(own.begin(), own.end(),
                          [&, &other = other](const Expr& axis) { return ir::uses(other, axis); });
    if (may_decide_weights && !fixed_.contains(key(*weights->tensor)))
      decide_weights(group, weights, other, own.back());
    // A flattened image has several axes in the weights; its first is the channel. A loop's gates are no image, and
    // neither are heads of whole vectors.
    const bool has_heads = own.size() == 2 && lanes_ > 0 && own.back()->dim.capacity() % lanes_ == 0;
    if (has_heads || !group.loops.empty() || time_axes_.contains(key(*group.stores[0].node)))
      return ending_with(group.axes, {own.back()});
    const auto channel =
        std::ranges::find_if(own, [&, &other = other](const Expr& axis) { return !ir::uses(other, axis); });
    return ending_with(group.axes, {channel != own.end() ? *channel : own.back()});
  }
  // Without weights, vectorise along what is already contiguous, preferring the later axis.
  Indices contiguous;
  for (const Expr& operand : {a, b}) {
    const Indices strides = axes_by_stride(operand, ending_with(group.reduced, group.axes));
    if (!strides.empty() && ir::contains(group.axes, strides.back())) contiguous.push_back(strides.back());
  }
  const auto depth = [&](const Expr& axis) { return position_of(group.axes, axis); };
  return contiguous.empty() ? group.axes : ending_with(group.axes, {std::ranges::max(contiguous, {}, depth)});
}

void Layouts::choose(const Group& group, bool may_decide_weights) {
  const std::vector<Expr> reads = joined(group.inner_reads(), group.outer_reads());
  for (const Expr& read : reads) {
    // Rows that are looked up by id stay whole. For narrow weights it matters more that a product widens them quickly.
    const bool looked_up = std::ranges::any_of(read->args, [](const Expr& index) { return index->has_read; });
    if (looked_up && read->tensor->variable && !formula_of(*read->tensor))
      decided_.emplace(key(*read->tensor), Layout::row_major(read->args.size()));
  }
  if (group.stores_in_loop() || group.exchanges) return;

  Indices loops = group.axes;
  if (const std::vector<Expr> operands = contraction_operands(group); !operands.empty()) {
    loops = contraction_order(group, operands[0], operands[1], may_decide_weights);
  } else if (!reads.empty()) {
    const Expr leader =
        std::ranges::max(reads, {}, [](const Expr& read) { return element_count(read->tensor->shape); });
    const Indices followed = axes_by_stride(leader, group.axes);
    // An operand that spans only some axes, as in a broadcast, says nothing about where the others belong.
    if (followed.size() == group.axes.size()) loops = followed;
    // A transform of weights, such as Winograd's, takes a few positions of the other axes for each of its own.
    const auto reads_leader = [&](const Expr& read) { return read->tensor == leader->tensor; };
    if (may_decide_weights && lanes_ > 0 && leader->tensor->variable && followed.size() < group.axes.size() &&
        group.reductions.empty() && std::ranges::count_if(reads, reads_leader) > 1 &&
        !fixed_.contains(key(*leader->tensor)))
      decided_.emplace(key(*leader->tensor), layout_for(leader->args, group.axes));
  }
  // With the examples outermost, a slice of the batch is one piece of memory.
  const auto is_batch = [](const Expr& axis) { return ir::is_batch(axis->dim); };
  if (!loops.empty()) std::stable_partition(loops.begin(), loops.end() - 1, is_batch);
  for (const Group::Store& store : group.stores) {
    if (updated_.contains(store.node.get()) || store.node->kind == Node::Kind::Carry) continue;
    Layout& layout = following_[key(*store.node)] = layout_for(store.at, joined(group.times, loops));
    // With time outermost, a step is one piece of memory.
    if (const auto times = time_axes_.find(key(*store.node)); times != time_axes_.end())
      std::stable_partition(layout.order.begin(), layout.order.end(),
                            [&](int axis) { return std::ranges::count(times->second, axis) > 0; });
  }
}

void Layouts::propagate(const Group& group) {
  std::vector<const Node*> aligned;
  for (const Group::Store& store : group.stores) aligned.push_back(store.node.get());
  for (const Expr& read : group.outer_reads()) {
    if (group.is_aligned(read)) aligned.push_back(read->tensor.get());
  }
  const auto source = std::ranges::find_if(aligned, [&](const Node* node) { return decided_.contains(key(*node)); });
  if (source == aligned.end()) return;
  const Layout layout = of(**source);
  for (const Node* node : aligned) {
    if (node->shape == (*source)->shape && !fixed_.contains(key(*node))) decided_.emplace(key(*node), layout);
  }
}

} // namespace halograd::backend
