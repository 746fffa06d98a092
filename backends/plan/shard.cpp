#include <climits>

#include "backends/plan/plan.h"
#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

using ir::Node;
using ir::NodePtr;
using ir::Op;

NodePtr exchange(Node::Kind kind, Shape shape, const NodePtr& sent) {
  if (kind == Node::Kind::AllGather && element_count(shape) > INT_MAX / size_of(sent->type))
    throw Error(fmt::format("ranks would have to gather a tensor of shape {}, which is over 2 GiB", to_string(shape)));
  return ir::make_node(
      {.kind = kind, .type = sent->type, .shape = std::move(shape), .body = ir::make_number(i32, 0), .base = sent});
}

template <class T> std::vector<T> with_first(std::vector<T> list, int position) {
  std::swap(list.front(), list[position]);
  return list;
}

NodePtr make_shard_range() { return ir::make_input("the rank's shard range", i32, {2}); }

bool needs_others(const ir::EntryPoint& entry, const NodePtr& shard_range) {
  return std::ranges::any_of(ir::topological_order(entry.roots()),
                             [&](const NodePtr& node) { return node->is_exchange() || node == shard_range; });
}

class Sharder {
public:
  /// Each rank computes the `repeated` nodes for the whole batch.
  Sharder(const ir::EntryPoint& whole, int ranks, ir::NodeSet repeated)
      : whole_(whole), ranks_(ranks), repeated_(std::move(repeated)), batch_(whole.batch / ranks),
        first_(shard_range_at(0, whole.batch - batch_)),
        total_(ir::make_node(ir::compute_node({}, shard_range_at(1, whole.batch)))) {}

  ir::EntryPoint run() {
    parts_[whole_.batch_count.get()] = {total_};
    for (const NodePtr& length : whole_.lengths) parts_[length.get()] = {length};
    for (const NodePtr& input : whole_.inputs) parts_[input.get()] = part_of_leaf(input);
    for (const NodePtr& node : ir::topological_order(whole_.roots())) {
      if (!parts_.contains(node.get())) parts_[node.get()] = node->is_leaf() ? part_of_leaf(node) : part_of(*node);
    }
    ir::EntryPoint result = whole_;
    result.batch_count = own_count_;
    result.batch = batch_;
    for (NodePtr& input : result.inputs) input = parts_.at(input.get()).node;
    result.links.clear();
    result.replace_roots(
        [&](const NodePtr& root) { return whole_.is_batched(*root) ? own_rows(root, 0) : whole(root); });
    for (const auto& [carry, next] : whole_.links) {
      const Part& own = parts_.at(carry.get());
      result.links.push_back({own.node, own.axis < 0 ? whole(next) : own_rows(next, own.axis)});
    }
    if (needs_others(result, shard_range_)) result.shard_range = shard_range_;
    return result;
  }

private:
  /// What this rank has of a tensor.
  struct Part {
    NodePtr node;
    int axis = -1; ///< if not negative, it has only its own examples along this axis
    NodePtr gathered;
  };

  /// An element of the shard range. The clamp tells the simplifier its bounds.
  Expr shard_range_at(int number, std::int64_t most) const {
    return maximum(minimum(ir::make_read(shard_range_, {ir::make_number(i32, number)}), most), 0);
  }

  bool is_batch(const Dim& dim) const { return dim.count() == whole_.batch_count; }
  Dim own_dim(const Dim& dim) const { return Dim::with_count(own_count_, dim.capacity() / ranks_, dim.scale()); }

  /// The shape with only this rank's examples on axis `own`.
  Shape shape_of(Shape shape, int own) {
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      Dim& dim = shape[axis];
      if (dim.is_counted())
        dim = axis == own ? own_dim(dim) : Dim::with_count(whole(dim.count()), dim.capacity(), dim.scale());
    }
    return shape;
  }

  int first_batch_axis(const Shape& shape) const {
    const auto found = std::ranges::find_if(shape, [&](const Dim& dim) { return is_batch(dim); });
    return found == shape.end() ? -1 : static_cast<int>(found - shape.begin());
  }

  Part part_of_leaf(const NodePtr& leaf) {
    if (!whole_.is_batched(*leaf)) return {leaf};
    return {ir::make_input(leaf->name, leaf->type, shape_of(leaf->shape, 0)), 0};
  }

  /// The tensor with all ranks' examples.
  NodePtr whole(const NodePtr& old) {
    Part& part = parts_.at(old.get());
    if (part.axis < 0) return part.node;
    if (part.gathered) return part.gathered;
    // An all-gather moves whole rows, so the examples must be on the first axis.
    const Shape shape = shape_of(old->shape, -1);
    const auto swapped = [&](const NodePtr& node) {
      return ir::make_map(with_first(node->shape, part.axis),
                          [&](const Indices& at) { return ir::make_read(node, with_first(at, part.axis)); });
    };
    return part.gathered = swapped(exchange(Node::Kind::AllGather, with_first(shape, part.axis), swapped(part.node)));
  }

  NodePtr own_rows(const NodePtr& old, int axis) {
    if (parts_.at(old.get()).axis == axis) return parts_.at(old.get()).node;
    return ir::make_map(shape_of(old->shape, axis), [&](Indices at) {
      at[axis] = at[axis] + first_ * old->shape[axis].scale();
      return ir::make_read(whole(old), at);
    });
  }

  /// A position in the whole batch as one among this rank's examples, if it always is one.
  std::optional<Expr> own_position(const Expr& index, const Dim& dim) const {
    if (index.type() != i32) return {};
    const Expr moved = ir::normalize(index - first_ * dim.scale());
    const bool is_own = !moved->has_read && moved->range.low >= 0 && ir::always_below(moved, own_dim(dim));
    return is_own ? std::optional(moved) : std::nullopt;
  }

  Expr read(const NodePtr& old, Indices at) {
    const Part& part = parts_.at(old.get());
    const std::optional<Expr> own = part.axis < 0 ? std::nullopt : own_position(at[part.axis], old->shape[part.axis]);
    if (own) at[part.axis] = *own;
    return ir::make_read(own ? part.node : whole(old), at);
  }

  /// The node with axis `own` of its domain, if that is not negative, cut to this rank's examples.
  Node over_own(const Node& old, int own) {
    Node node = old;
    node.domain = shape_of(old.domain, own);
    node.shape = shape_of(old.shape, old.kind == Node::Kind::Compute ? own : -1);
    node.base = nullptr;
    const std::vector<Expr> expressions = ir::rewrite(old.expressions(), [&](const Expr& e, std::vector<Expr> args) {
      if (e->op == Op::Read) return read(e->tensor, ir::normalize(args));
      if (e->op != Op::Index) return ir::with_args(e, std::move(args));
      const Expr index = ir::make_index(e->value.integer, node.domain[e->value.integer]);
      return e->value.integer == own ? index + first_ * e->dim.scale() : index;
    });
    ir::set_expressions(node, expressions);
    return node;
  }

  /// Combines the ranks' reductions over their own examples.
  NodePtr combined(Node own) const {
    const ir::Reducer reducer = own.reducer;
    NodePtr sent = ir::make_node(std::move(own));
    // A rank may have no example, and the planner drops a batch axis of capacity 1.
    if (batch_ == 1) {
      const Expr nothing = ir::make_const(sent->type, ir::identity(reducer, sent->type));
      sent = ir::make_map(sent->shape, [&](const Indices& at) {
        return select(ir::make_read(own_count_, {}) > 0, ir::make_read(sent, at), nothing);
      });
    }
    if (sent->type == f32 && reducer == ir::Reducer::Sum) return exchange(Node::Kind::AllReduce, sent->shape, sent);
    // Other reductions are rare and small, so they are all-gathered and reduced by a kernel, whose maximum keeps NaN.
    const Shape stacked = inserted(sent->shape, 0, ranks_);
    const Indices at = ir::open_indices(stacked);
    return ir::make_node(ir::compute_node({at.begin() + 1, at.end()},
                                          ir::make_read(exchange(Node::Kind::AllGather, stacked, sent), at), reducer,
                                          {at[0]}));
  }

  /// Whether sending a scatter's result costs less than sending its inputs. For a large table's gradient it does not.
  bool is_smaller_than_operands(const Node& scatter) const {
    std::int64_t elements = 0;
    for (const NodePtr& operand : ir::operands(scatter))
      elements += operand != scatter.base && parts_.at(operand.get()).axis >= 0 ? element_count(operand->shape) : 0;
    return element_count(scatter.shape) < elements;
  }

  /// A scatter in which each example adds only to its own rows.
  std::optional<Part> scatter_to_own_rows(const Node& old, int own) {
    const int axis = first_batch_axis(old.shape);
    if (axis < 0 || (old.base && parts_.at(old.base.get()).axis != axis)) return {};
    Node node = over_own(old, own);
    const std::optional<Expr> target = own_position(node.targets[axis], old.shape[axis]);
    if (!target) return {};
    node.targets[axis] = *target;
    node.shape = shape_of(old.shape, axis);
    if (old.base) node.base = parts_.at(old.base.get()).node;
    return Part{ir::make_node(std::move(node)), axis};
  }

  Part part_of(const Node& old) {
    const int own = repeated_.contains(&old) ? -1 : first_batch_axis(old.domain);
    if (own >= 0 && old.kind == Node::Kind::Carry && first_batch_axis(old.shape) != old.time_axis)
      return scatter_to_own_rows(old, own).value();
    if (own >= 0 && old.kind == Node::Kind::Compute) {
      return own < std::ssize(old.shape) ? Part{ir::make_node(over_own(old, own)), own}
                                         : Part{combined(over_own(old, own))};
    }
    if (own >= 0 && old.kind == Node::Kind::Scatter && !old.is_assigning_scatter()) {
      if (std::optional<Part> part = scatter_to_own_rows(old, own)) return *part;
      if (is_smaller_than_operands(old)) {
        const NodePtr added = combined(over_own(old, own));
        if (!old.base) return {added};
        return {ir::make_map(added->shape, [&](const Indices& at) {
          return ir::make_read(whole(old.base), at) + ir::make_read(added, at);
        })};
      }
    }
    Node node = over_own(old, -1);
    if (old.base) node.base = whole(old.base);
    return {ir::make_node(std::move(node))};
  }

  const ir::EntryPoint& whole_;
  int ranks_;
  ir::NodeSet repeated_;
  std::int64_t batch_; ///< of one rank
  NodePtr own_count_ = ir::make_batch_count();
  NodePtr shard_range_ = make_shard_range();
  Expr first_; ///< the position of this rank's first example
  NodePtr total_;
  ir::NodeMap<Part> parts_;
};

/// The same formulas on a part of the batch, as if there were no other ranks.
ir::EntryPoint by_itself(ir::EntryPoint entry, int ranks) {
  ir::NodeMap<NodePtr> rebuilt;
  const auto current = [&](const NodePtr& old) { return rebuilt.at(old.get()); };
  const std::vector<NodePtr> order = ir::topological_order(joined(entry.roots(), entry.inputs));
  for (const NodePtr& old : order) {
    Node node = *old;
    for (Shape* shape : {&node.shape, &node.domain}) {
      for (Dim& dim : *shape) {
        if (dim.count() == entry.batch_count) dim = Dim::with_count(dim.count(), dim.capacity() / ranks, dim.scale());
      }
    }
    rebuilt[old.get()] =
        old->is_leaf() && !entry.is_batched(*old) ? old : ir::make_node(ir::with_operands(node, current));
  }
  entry.batch /= ranks;
  entry.replace_roots(current);
  std::ranges::transform(entry.inputs, entry.inputs.begin(), current);
  return entry;
}

/// An entry point that changes nothing, and needs other ranks only to check their ids, runs without them.
ir::EntryPoint shard(const ir::EntryPoint& whole, int ranks) {
  // Ranks exchange nothing inside a loop. If its examples depend on each other, every rank runs it for all of them.
  ir::NodeSet repeated;
  const ir::LoopNest nest(whole);
  for (int number = 0; number < std::ssize(nest.loops); ++number) {
    const ir::LoopNest::Loop& loop = nest.loops[number];
    if (loop.parent >= 0 || !nest.batch_axes(number).empty()) continue;
    for (const NodePtr& node : joined(loop.carries, loop.members)) repeated.insert(node.get());
  }
  ir::EntryPoint together = Sharder(whole, ranks, repeated).run();
  ir::EntryPoint unchecked = together;
  unchecked.checks.clear();
  const auto is_unique = [](const NodePtr& node) { return node->kind == Node::Kind::Unique; };
  if (!together.shard_range || !whole.updates.empty() || needs_others(unchecked, together.shard_range) ||
      std::ranges::any_of(ir::topological_order(whole.roots()), is_unique)) // a unique's size follows the capacity
    return together;
  return by_itself(whole, ranks);
}

} // namespace

ir::Program shard(const ir::Program& program, int ranks) {
  if (ranks == 1) return program;
  const std::int64_t batch = program.entry(ir::train_entry).batch;
  if (batch == 0) throw Error("'train' has no batch axis, so ranks cannot share its work");
  if (batch % ranks != 0) throw Error(fmt::format("a batch of {} does not divide among {} ranks", batch, ranks));
  ir::Program result = program;
  result.ranks = ranks;
  for (ir::EntryPoint& entry : result.entries) {
    const auto trains = [](const auto& update) { return update.variable->role == ir::Variable::Role::Parameter; };
    if (entry.batch == batch) {
      entry = shard(ir::simplify(entry), ranks);
    } else if (entry.name != ir::initialize_entry && std::ranges::any_of(entry.updates, trains)) {
      if (entry.batch > 0) {
        throw Error(fmt::format("'{}' trains with another batch size than 'train', so the ranks' weights would part",
                                entry.name));
      }
      entry.shard_range = make_shard_range(); // so that no rank makes the change alone
    }
  }
  return result;
}

} // namespace halograd::backend
