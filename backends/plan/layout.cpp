#include "backends/plan/layout.h"

#include <algorithm>
#include <numeric>

#include "halograd/elementwise.h"
#include "halograd/ir/affine.h"

namespace halograd::backend {
namespace {

using ir::Node;
using ir::Op;

std::ptrdiff_t position_of(const Indices& list, const Expr& e) {
  return std::find_if(list.begin(), list.end(), [&](const Expr& item) { return ir::same(item, e); }) - list.begin();
}

/// `all` with the axes in `inner` moved to the end, in that order.
Indices ending_with(Indices all, const Indices& inner) {
  std::erase_if(all, [&](const Expr& axis) { return ir::contains(inner, axis); });
  all.insert(all.end(), inner.begin(), inner.end());
  return all;
}

/// The layout that makes a tensor at `at` contiguous under loops in this order.
Layout layout_for(const Indices& at, const Indices& loops) {
  Layout layout = Layout::row_major(at.size());
  const auto depth = [&](int axis) {
    std::ptrdiff_t deepest = -1;
    for (const Expr& index : ir::indices_in({at[axis]})) deepest = std::max(deepest, position_of(loops, index));
    return deepest;
  };
  std::stable_sort(layout.order.begin(), layout.order.end(), [&](int a, int b) { return depth(a) < depth(b); });
  return layout;
}

/// The largest of these reads, or undefined.
Expr largest(const std::vector<Expr>& reads) {
  const auto found = std::max_element(reads.begin(), reads.end(), [](const Expr& a, const Expr& b) {
    return element_count(a->tensor->shape) < element_count(b->tensor->shape);
  });
  return found == reads.end() ? Expr() : *found;
}

/// The two reads whose product the group sums, if each is used many times.
std::vector<Expr> contraction_operands(const Group& group) {
  if (group.reductions.size() != 1 || group.reductions[0].node->reducer != ir::Reducer::Sum) return {};
  Expr body = group.reductions[0].body;
  if (body->op == Op::Select && ir::is_const(body->args[2], 0)) body = body->args[1];
  if (!ir::is_product(body->op) || body->args[0]->op != Op::Read || body->args[1]->op != Op::Read) return {};
  return body->args;
}

} // namespace

Layout Layout::row_major(std::size_t rank) {
  Layout layout{std::vector<int>(rank)};
  std::iota(layout.order.begin(), layout.order.end(), 0);
  return layout;
}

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

Layouts::Layouts(const std::vector<const FusedEntry*>& entries, std::int64_t panel_width) : panel_width_(panel_width) {
  for (const FusedEntry* fused : entries) {
    for (const auto& update : fused->entry.updates) updated_[update.value.get()] = update.variable.get();
    for (const auto& output : fused->entry.outputs)
      fixed_[output.value.get()] = Layout::row_major(output.value->shape.size());
    for (const ir::NodePtr& node : ir::topological_order(fused->entry.roots())) {
      const bool is_literal = node->variable && node->variable->role == ir::Variable::Role::Literal;
      if (is_literal || node->kind == Node::Kind::Input) fixed_[key(*node)] = Layout::row_major(node->shape.size());
      // A scatter goes on in its base's memory, and a gather moves rows.
      if (!node->base || node->kind == Node::Kind::RankSum) continue;
      for (const ir::NodePtr& one : {node, node->base}) fixed_[key(*one)] = Layout::row_major(one->shape.size());
    }
  }
  // Forwards to place the weights, backwards to carry their layouts to state and gradients, then forwards again.
  for (const FusedEntry* fused : entries) {
    for (const Group& group : fused->groups) choose(group, true);
  }
  for (const FusedEntry* fused : entries) {
    std::for_each(fused->groups.rbegin(), fused->groups.rend(), [&](const Group& group) { share(group); });
  }
  for (const FusedEntry* fused : entries) {
    for (const Group& group : fused->groups) choose(group, false);
  }
}

const void* Layouts::key(const Node& node) const {
  if (node.kind == Node::Kind::Variable) return node.variable.get();
  if (node.kind == Node::Kind::RankSum) return key(*node.base); // it adds whole blocks, in any layout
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
    std::stable_sort(terms.begin(), terms.end(),
                     [](const auto& a, const auto& b) { return std::abs(a.coefficient) > std::abs(b.coefficient); });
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
  if (has_rows && panel_width_ > 0 && columns > panel_width_ && columns % panel_width_ == 0 &&
      !ir::uses(other, vector_axis))
    layout.block = panel_width_;
  decided_.emplace(key(*weights->tensor), layout);
}

Indices Layouts::contraction_order(const Group& group, const Expr& a, const Expr& b, bool may_decide_weights) {
  for (const auto& [weights, other] : {std::pair(b, a), std::pair(a, b)}) {
    Indices own = axes_by_stride(weights, group.axes);
    if (weights->tensor->kind != Node::Kind::Variable || weights->tensor->shape.size() < 2 || own.empty()) continue;
    std::stable_partition(own.begin(), own.end(),
                          [&, &other = other](const Expr& axis) { return ir::uses(other, axis); });
    if (may_decide_weights && !fixed_.contains(key(*weights->tensor)))
      decide_weights(group, weights, other, own.back());
    // A flattened image has several axes in the weights; its first is the channel.
    const auto channel =
        std::find_if(own.begin(), own.end(), [&, &other = other](const Expr& axis) { return !ir::uses(other, axis); });
    return ending_with(group.axes, {channel != own.end() ? *channel : own.back()});
  }
  // Without weights, vectorise along what is already contiguous, preferring the later axis.
  Indices contiguous;
  for (const Expr& operand : {a, b}) {
    const Indices strides = axes_by_stride(operand, ending_with(group.reduced, group.axes));
    if (!strides.empty() && ir::contains(group.axes, strides.back())) contiguous.push_back(strides.back());
  }
  std::sort(contiguous.begin(), contiguous.end(),
            [&](const Expr& x, const Expr& y) { return position_of(group.axes, x) < position_of(group.axes, y); });
  return contiguous.empty() ? group.axes : ending_with(group.axes, {contiguous.back()});
}

void Layouts::choose(const Group& group, bool may_decide_weights) {
  std::vector<Expr> reads = group.inner_reads();
  const std::vector<Expr> outer = group.outer_reads();
  reads.insert(reads.end(), outer.begin(), outer.end());
  for (const Expr& read : reads) {
    // Rows that are looked up by id stay whole.
    const bool looked_up =
        std::any_of(read->args.begin(), read->args.end(), [](const Expr& index) { return index->has_read; });
    if (looked_up && read->tensor->variable) decided_.emplace(key(*read->tensor), Layout::row_major(read->args.size()));
  }
  if (group.stores_in_loop() || group.exchanges) return;

  Indices loops = group.axes;
  if (const std::vector<Expr> operands = contraction_operands(group); !operands.empty()) {
    loops = contraction_order(group, operands[0], operands[1], may_decide_weights);
  } else if (const Expr leader = largest(reads); leader.defined()) {
    const Indices followed = axes_by_stride(leader, group.axes);
    // An operand that spans only some axes, as in a broadcast, says nothing about where the others belong.
    if (followed.size() == group.axes.size()) loops = followed;
  }
  // With the examples outermost, a slice of the batch is one piece of memory.
  const auto is_batch = [](const Expr& axis) {
    return axis->dim.is_counted() && axis->dim.count()->kind == Node::Kind::BatchCount;
  };
  if (!loops.empty()) std::stable_partition(loops.begin(), loops.end() - 1, is_batch);
  for (const Group::Store& store : group.stores) {
    if (!updated_.contains(store.node.get())) following_[store.node.get()] = layout_for(store.at, loops);
  }
}

void Layouts::share(const Group& group) {
  std::vector<const Node*> aligned;
  for (const Group::Store& store : group.stores) aligned.push_back(store.node.get());
  for (const Expr& read : group.outer_reads()) {
    if (group.is_aligned(read)) aligned.push_back(read->tensor.get());
  }
  const auto source =
      std::find_if(aligned.begin(), aligned.end(), [&](const Node* node) { return decided_.contains(key(*node)); });
  if (source == aligned.end()) return;
  const Layout layout = of(**source);
  for (const Node* node : aligned) {
    if (node->shape == (*source)->shape && !fixed_.contains(key(*node))) decided_.emplace(key(*node), layout);
  }
}

} // namespace halograd::backend
