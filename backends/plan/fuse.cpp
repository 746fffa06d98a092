#include "backends/plan/fuse.h"

#include "backends/kernel/contraction.h"
#include "backends/plan/node_order.h"
#include "backends/plan/passes.h"
#include "backends/plan/units.h"
#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

using ir::is_unit;
using ir::Node;
using ir::NodePtr;
using ir::Op;

constexpr std::int64_t costliest_group = 400;

Shape without_units(Shape shape) {
  std::erase_if(shape, is_unit);
  return shape;
}

/// What the loops around a node's stores run over.
const Shape& loops_of(const Node& node) { return node.is_assigning_scatter() ? node.domain : node.shape; }

bool stands_alone(const Node& node) { return node.kind != Node::Kind::Compute && !node.is_assigning_scatter(); }

/// A position in `shape`, taking one of `axes` for each axis that is longer than 1.
Indices position_in(const Shape& shape, const Indices& axes) {
  Indices at;
  auto next = axes.begin();
  for (const Dim& dim : shape) at.push_back(is_unit(dim) ? ir::make_number(i32, 0) : *next++);
  return at;
}

bool reads_at(const Expr& read, const Indices& axes) {
  if (without_units(read->tensor->shape) != ir::domain_of(axes)) return false;
  const Indices at = ir::normalize(position_in(read->tensor->shape, axes));
  return std::equal(at.begin(), at.end(), read->args.begin(), ir::same);
}

std::vector<Expr> reads_in(const std::vector<Expr>& expressions) {
  std::vector<Expr> reads = ir::postorder(expressions);
  std::erase_if(reads, [](const Expr& e) { return e->op != Op::Read; });
  return reads;
}

Shape reduced_shape(const Node& node) { return {node.domain.begin() + std::ssize(loops_of(node)), node.domain.end()}; }

class Fuser {
public:
  Fuser(const ir::EntryPoint& entry, const PlannedLoops& loops, std::size_t most_tensors, PlanDecider& decider,
        AssigningScatters assigning)
      : loops_(loops), most_tensors_(most_tensors), decider_(decider), assigning_(assigning) {
    for (const NodePtr& root : entry.roots()) stored_.insert(root.get());
    for (const NodePtr& node : loops.order) {
      for (const NodePtr& operand : ir::operands(*node)) {
        if (operand->shape.empty() && !without_units(node->domain).empty()) stored_.insert(operand.get());
        ++outside_readers_[operand.get()];
      }
    }
    for (const auto& [node, context] : placing_order(loops)) place(node, context);
    for (const auto& [node, group] : group_of_) {
      for (const NodePtr& operand : ir::operands(*node)) {
        if (!operand->is_leaf() && group_of_.at(operand.get()) != group) stored_.insert(operand.get());
      }
    }
  }

  std::vector<Group> groups() const {
    std::vector<Group> result;
    for (const Members& members : members_) {
      if (members.nodes.empty()) continue;
      const NodePtr& first = members.nodes[0];
      if (!stands_alone(*first))
        result.push_back(group(members.nodes));
      else if (first->is_exchange())
        result.push_back({.stores = {{first, {}, first->body}}, .exchanges = true});
      else
        result.push_back(first->has_targets() ? scatter_group(first) : unique_group(first));
    }
    return result;
  }

private:
  struct Members {
    std::vector<NodePtr> nodes;
    int context = 0;
    bool is_of_scalars = false; ///< it depends only on stored scalars
    std::int64_t cost = 0;
    std::unordered_set<const Node*> tensors; ///< those that it reads and stores, if no more nodes join it
  };

  void place(const NodePtr& node, int context) {
    // A node that joins the latest group that it depends on, or a later one, can never make a cycle.
    std::size_t latest = 0;
    for (const NodePtr& operand : ir::operands(*node))
      latest = std::max(latest, operand->is_leaf() ? 0 : group_of_.at(operand.get()));
    const std::int64_t cost = cost_of({node->body});
    std::size_t chosen = members_.size();
    const bool may_join = node->is_map() || (node->is_assigning_scatter() && may_fuse_scatter(*node, latest));
    const auto is_stored_scalar = [&](const NodePtr& one) {
      return one->is_leaf() || members_[group_of_.at(one.get())].is_of_scalars;
    };
    const bool is_of_scalars =
        may_join && node->shape.empty() && std::ranges::all_of(ir::operands(*node), is_stored_scalar);
    if (is_of_scalars) {
      if (members_[scalars_].tensors.size() >= most_tensors_) scalars_ = members_.size();
      chosen = scalars_;
    } else if (may_join && latest > 0 && members_[latest].context == context &&
               (has_room(latest, cost) || reads_earlier_value(*node)) && extends(*node, latest) &&
               wants_epilogue(node, latest, cost)) {
      chosen = latest;
    }
    if (node->kind == Node::Kind::Compute && !node->is_map() && !loops_.blocks_of.contains(node.get()))
      chosen = sibling_group(*node, context, latest, cost);
    if (chosen == members_.size()) members_.push_back({.context = context, .is_of_scalars = is_of_scalars});
    members_[chosen].nodes.push_back(node);
    members_[chosen].cost += cost;
    group_of_[node.get()] = chosen;
    for (const NodePtr& operand : ir::operands(*node)) {
      if (operand->is_leaf() || group_of_.at(operand.get()) != chosen)
        members_[chosen].tensors.insert(operand.get());
      else if (--outside_readers_[operand.get()] == 0 && !stored_.contains(operand.get()))
        members_[chosen].tensors.erase(operand.get());
    }
    members_[chosen].tensors.insert(node.get());
  }

  /// An assigning scatter cannot vectorise a counted axis. With no other axis, fusing it would make a reduction scalar.
  bool may_fuse_scatter(const Node& scatter, std::size_t group) const {
    const bool has_vectors = !std::ranges::all_of(without_units(scatter.domain), &Dim::is_counted);
    const std::vector<NodePtr>& others = members_[group].nodes;
    return assigning_ == AssigningScatters::Fused && (has_vectors || others.empty() || is_elementwise(*others.front()));
  }

  /// A long formula runs on a product's narrow tiles, and may be quicker as a map over whole rows.
  bool wants_epilogue(const NodePtr& node, std::size_t group, std::int64_t cost) {
    constexpr std::int64_t long_formula = 24;
    const NodePtr& first = members_[group].nodes.front();
    if (cost < long_formula || ReducedTerm(first->reducer, first->body).factors.empty() || node->is_assigning_scatter())
      return true;
    return decider_.ask_flag(subject_of("epilogue of", {first, node}), "fuse", true);
  }

  /// Such a node must be in the kernel that overwrites that value.
  bool reads_earlier_value(const Node& node) const {
    const auto blocks = loops_.blocks_of.find(&node);
    return blocks != loops_.blocks_of.end() && std::ranges::any_of(ir::operands(node), [&](const NodePtr& one) {
             return loops_.blocks[blocks->second].earlier.contains(one.get());
           });
  }

  bool has_room(std::size_t group, std::int64_t cost) const {
    return members_[group].cost + cost <= costliest_group && members_[group].tensors.size() < most_tensors_;
  }

  /// Whether a map or an assigning scatter reads `group`'s results only at its own position.
  bool extends(const Node& node, std::size_t group) const {
    if (members_[group].nodes.empty()) return true;
    const Node& first = *members_[group].nodes.front();
    if (stands_alone(first) || without_units(loops_of(first)) != without_units(loops_of(node))) return false;
    const auto is_member = [&](const NodePtr& n) { return n && !n->is_leaf() && group_of_.at(n.get()) == group; };
    Indices axes = ir::bound_indices(loops_of(node));
    std::erase_if(axes, [](const Expr& axis) { return is_unit(axis->dim); });
    return !is_member(node.base) && std::ranges::all_of(reads_in(node.expressions()), [&](const Expr& read) {
      return !is_member(read->tensor) || (!read->tensor->is_assigning_scatter() && reads_at(read, axes));
    });
  }

  /// A group that already streams one of this reduction's operands in the same way, else a new one.
  std::size_t sibling_group(const Node& node, int context, std::size_t latest, std::int64_t cost) {
    std::vector<Expr> streamed = reads_in({node.body});
    std::erase_if(streamed,
                  [&](const Expr& read) { return element_count(read->tensor->shape) < element_count(node.domain); });
    for (const Expr& read : streamed) {
      const auto found = streamed_by_.find(read.get());
      if (found == streamed_by_.end() || found->second <= latest || members_[found->second].context != context ||
          !has_room(found->second, cost))
        continue;
      const Node& other = *members_[found->second].nodes.front();
      const auto has_same_time = [&](int loop) {
        return loops_.times[loop].at(&node).in_domain == loops_.times[loop].at(&other).in_domain;
      };
      if (other.shape == node.shape && other.domain == node.domain &&
          std::ranges::all_of(loops_.loops_of(node), has_same_time))
        return found->second;
    }
    for (const Expr& read : streamed) streamed_by_[read.get()] = members_.size();
    return members_.size();
  }

  Group group(const std::vector<NodePtr>& nodes) const {
    Group result;
    result.axes = ir::open_indices(without_units(loops_of(*nodes[0])));
    result.reduced = ir::open_indices(reduced_shape(*nodes[0]));
    ir::NodeMap<Expr> values;
    for (const NodePtr& node : nodes) {
      Indices at = position_in(loops_of(*node), result.axes);
      Expr& value = values[node.get()];
      if (is_elementwise(*node)) {
        const std::vector<Expr> own =
            ir::rewrite(ir::substitute(node->expressions(), ir::bound_indices(node->domain), at),
                        [&](const Expr& e, std::vector<Expr> args) {
                          const auto member = values.find(e->tensor.get());
                          return member != values.end() ? member->second : ir::with_args(e, std::move(args));
                        });
        value = own.front();
        if (node->is_assigning_scatter()) at.assign(own.begin() + 1, own.end());
      } else {
        result.reductions.push_back({node, ir::inline_at(*node, joined(at, result.reduced))});
        value = ir::make_read(node, at);
      }
      if (stored_.contains(node.get())) result.stores.push_back({node, at, value});
    }
    return in_its_loops(result, *nodes[0], joined(position_in(loops_of(*nodes[0]), result.axes), result.reduced));
  }

  /// Notes the axes that loops run over, and takes out the time axes. The first node is computed at `domain`.
  Group in_its_loops(Group group, const Node& first, const Indices& domain) const {
    if (const auto blocks = loops_.blocks_of.find(&first); blocks != loops_.blocks_of.end()) {
      const Blocks::Member& member = loops_.blocks[group.blocks = blocks->second].members.at(&first);
      const auto index_at = [&](int axis) {
        return axis >= 0 && domain[axis]->op == Op::Index ? domain[axis] : Expr();
      };
      std::ranges::transform(member.cuts, std::back_inserter(group.cut_axes), index_at);
      group.column = index_at(member.column);
      group.accumulates = member.accumulates;
    }
    group.loops = loops_.loops_of(first);
    for (const int loop : group.loops) group.times.push_back(domain[loops_.times[loop].at(&first).in_domain]);
    std::erase_if(group.axes, [&](const Expr& axis) { return ir::contains(group.times, axis); });
    if (!group.loops.empty() && loops_.sliced[group.loops[0]].slices > 1)
      group.examples = domain[loops_.sliced[group.loops[0]].batch_axes.at(&first).in_domain];
    return group;
  }

  /// Axes that index the result directly never collide, so only they may run in parallel.
  Group scatter_group(const NodePtr& node) const {
    const Indices domain = ir::open_indices(node->domain);
    const Indices targets = ir::substitute(node->targets, ir::bound_indices(node->domain), domain);
    Group result{.stores = {{node, targets, ir::inline_at(*node, domain)}},
                 .scatters = node->kind == Node::Kind::Scatter};
    for (const Expr& index : domain) {
      bool direct = false;
      for (std::size_t i = 0; i < targets.size(); ++i)
        direct |= ir::same(targets[i], index) && node->shape[i] == index->dim;
      (direct || !result.scatters ? result.axes : result.reduced).push_back(index);
    }
    return in_its_loops(result, *node, domain);
  }

  static Group unique_group(const NodePtr& node) {
    const Indices position = ir::open_indices(node->domain);
    const std::vector<Expr> own = ir::substitute(node->expressions(), ir::bound_indices(node->domain), position);
    return {.reduced = position, .stores = {{node, position, own[0]}}, .takes_part = own[1]};
  }

  const PlannedLoops& loops_;
  std::size_t most_tensors_;
  PlanDecider& decider_;
  AssigningScatters assigning_;
  std::vector<Members> members_{{.is_of_scalars = true}};
  std::unordered_map<const Node*, int> outside_readers_; ///< those that have not joined a node's group, so far
  std::size_t scalars_ = 0;                              ///< the group for what depends only on stored scalars

  ir::NodeMap<std::size_t> group_of_;
  ir::ExprMap<std::size_t> streamed_by_;
  std::unordered_set<const Node*> stored_;
};

} // namespace

std::vector<Expr> Group::inner_reads() const {
  std::vector<Expr> expressions;
  for (const Reduction& reduction : reductions) expressions.push_back(reduction.body);
  if (stores_in_loop()) expressions = joined(stores[0].at, {stores[0].value});
  if (takes_part.defined()) expressions.push_back(takes_part);
  return reads_in(expressions);
}

std::vector<Expr> Group::outer_reads() const {
  if (stores_in_loop()) return {};
  std::vector<Expr> values;
  for (const Store& store : stores) {
    values.push_back(store.value);
    values.insert(values.end(), store.at.begin(), store.at.end());
  }
  std::vector<Expr> reads = reads_in(values);
  for (const Reduction& reduction : reductions)
    std::erase_if(reads, [&](const Expr& e) { return e->tensor == reduction.node; });
  return reads;
}

std::vector<NodePtr> Group::operands() const {
  std::vector<NodePtr> nodes;
  for (const Expr& read : joined(inner_reads(), outer_reads())) nodes.push_back(read->tensor);
  for (const Expr& axis : joined(joined(times, axes), reduced)) {
    if (axis->dim.is_counted()) nodes.push_back(axis->dim.count());
  }
  for (const Store& store : stores) {
    if (store.node->base) nodes.push_back(store.node->base);
    for (const Dim& dim : store.node->shape) { // a scatter is first zeroed up to its counts
      if (scatters && dim.is_counted()) nodes.push_back(dim.count());
    }
  }
  return nodes;
}

bool Group::is_aligned(const Expr& read) const { return !stores_in_loop() && reads_at(read, axes); }

std::vector<Group> fuse(const ir::EntryPoint& entry, const PlannedLoops& loops, std::size_t most_tensors,
                        PlanDecider& decider, AssigningScatters assigning) {
  return Fuser(entry, loops, most_tensors, decider, assigning).groups();
}

} // namespace halograd::backend
