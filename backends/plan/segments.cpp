// Checkpointing of loops (Chen et al., "Training deep nets with sublinear memory cost", 2016).
//
// A time axis of T steps is cut into about sqrt(T) segments. A pass is an outer loop over the segments. It drives some
// of the entry point's loops, and its carries are their checkpoints. Whatever else a pass needs of a time step, it
// computes again for one segment, earlier passes' loops from their checkpoints. Reductions over time are summed up a
// segment at a time. So nothing is kept for all steps unless something reads it across steps.

#include <cmath>

#include "backends/plan/passes.h"
#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

using ir::Node;
using ir::NodeAxis;
using ir::NodePtr;

constexpr std::int64_t fewest_steps = 16;

/// Near the square root, and a divisor if one is.
std::int64_t segment_length(std::int64_t steps) {
  const auto root = static_cast<std::int64_t>(std::ceil(std::sqrt(static_cast<double>(steps))));
  for (std::int64_t length = root; 3 * length > 2 * root; --length) {
    if (steps % length == 0) return length;
  }
  return root;
}

/// A node's reads of tensors. A scatter reads its base at its targets.
std::vector<Expr> reads_of(const Node& node) {
  std::vector<Expr> reads = ir::postorder(node.expressions());
  std::erase_if(reads, [](const Expr& e) { return !e->tensor; });
  if (node.base && node.has_targets()) reads.push_back(ir::make_read(node.base, node.targets));
  return reads;
}

struct Pass {
  Dim steps;
  std::optional<bool> is_reversed; ///< unknown while it drives no loop
  std::int64_t length;             ///< of a segment
  Dim segments;                    ///< of this pass alone, so that it marks the pass's nodes
};

/// Which nodes go step by step, and in which pass each result is made.
class Passes {
public:
  explicit Passes(const ir::EntryPoint& entry) : nest(entry) {
    const ir::NodeMap<int> outermost = nest.outermost_loops();
    for (const NodePtr& node : nest.order) {
      if (earliest_.contains(node.get())) continue;
      outermost.contains(node.get()) ? place_loop(outermost.at(node.get())) : place(*node);
    }
  }

  /// The first pass in which a node with a time axis can be computed, for whoever reads it across steps.
  int home_of(const Node& node) {
    const auto [home, is_new] = homes_.try_emplace(&node);
    if (is_new) home->second = pass_for(node.shape[times.at(&node).in_shape], std::nullopt, earliest_.at(&node));
    return home->second;
  }

  /// Whether a pass can compute a segment of this node, which is outside all loops, without other passes' results.
  bool is_independent(const Node& node) const {
    return node.kind == Node::Kind::Compute && nest.loop_of(node) < 0 &&
           std::ranges::none_of(reads_of(node), [&](const Expr& read) { return times.contains(read->tensor.get()); });
  }

  /// Whether `read`, in a node whose time is `time`, takes just that step of a node that goes step by step.
  bool is_same_step(const Expr& read, const Expr& time) const {
    const auto axis = times.find(read->tensor.get());
    return axis != times.end() && time.defined() && ir::same(read->args[axis->second.in_shape], time) &&
           read->tensor->shape[axis->second.in_shape] == time->dim;
  }

  /// Whether an index follows from lengths and constants alone.
  bool is_known_early(const Expr& index) const {
    return !index->has_index && std::ranges::all_of(ir::postorder({index}), [&](const Expr& e) {
      return !e->tensor || (!times.contains(e->tensor.get()) && earliest_.at(e->tensor.get()) == 0);
    });
  }

  ir::LoopNest nest;
  std::vector<Pass> all;
  ir::NodeMap<NodeAxis> times;                ///< of the nodes that go step by step
  ir::NodeMap<int> drivers;                   ///< the pass of each carry of an outermost loop
  ir::NodeMap<std::pair<int, int>> over_time; ///< a reduction's pass, and the time axis of its domain

private:
  int pass_for(const Dim& steps, std::optional<bool> is_reversed, int earliest) {
    for (int i = earliest; i < std::ssize(all); ++i) {
      if (all[i].steps != steps || (is_reversed && all[i].is_reversed && is_reversed != all[i].is_reversed)) continue;
      if (is_reversed) all[i].is_reversed = is_reversed;
      return i;
    }
    const std::int64_t length = segment_length(steps.capacity());
    const NodePtr count = ir::make_scalar(maximum((Expr(steps) + (length - 1)) / length, 1));
    all.push_back({steps, is_reversed, length, Dim::with_count(count, ir::ceil_div(steps.capacity(), length))});
    return static_cast<int>(all.size()) - 1;
  }

  /// The first pass that has all that the node reads, other than what its own loop makes.
  int earliest_for(const Node& node, const Expr& time) {
    int earliest = 0;
    std::vector<Expr> reads = reads_of(node);
    if (node.kind == Node::Kind::Carry && !nest.is_circular(node))
      reads.push_back(ir::make_read(nest.next_of(node), ir::open_indices(node.shape)));
    for (const Expr& read : reads) {
      const Node& source = *read->tensor;
      if (!earliest_.contains(&source)) continue;
      const bool is_across = times.contains(&source) && !is_same_step(read, time);
      earliest = std::max(earliest, is_across ? home_of(source) + 1 : earliest_.at(&source));
    }
    return earliest;
  }

  void place_loop(int number) {
    const ir::LoopNest::Loop& loop = nest.loops[number];
    const ir::NodeMap<NodeAxis> axes = nest.time_axes(number);
    const bool is_cut = loop.steps().capacity() >= fewest_steps;
    int earliest = 0;
    for (const NodePtr& node : joined(loop.carries, loop.members)) {
      const int axis = is_cut ? axes.at(node.get()).in_domain : -1;
      earliest = std::max(earliest, earliest_for(*node, axis >= 0 ? ir::make_index(axis, loop.steps()) : Expr()));
    }
    if (is_cut) earliest = pass_for(loop.steps(), loop.carry().is_reversed, earliest);
    for (const auto& [node, axis] : axes) earliest_[node] = earliest;
    if (!is_cut) return;
    times.insert(axes.begin(), axes.end());
    for (const NodePtr& carry : loop.carries) drivers[carry.get()] = earliest;
  }

  void place(const Node& node) {
    Expr time;
    for (const Expr& read :
         node.kind == Node::Kind::Compute || node.kind == Node::Kind::Scatter ? reads_of(node) : Indices()) {
      const auto axis = times.find(read->tensor.get());
      const Expr index = axis != times.end() ? read->args[axis->second.in_shape] : Expr();
      if (!time.defined() && index.defined() && index->op == ir::Op::Index && is_same_step(read, index)) time = index;
    }
    const int in_domain = time.defined() ? static_cast<int>(time->value.integer) : -1;
    const int in_shape = node.has_targets() && time.defined() ? ir::position_of(node.targets, time) : in_domain;
    if (node.has_targets() && time.defined() &&
        (in_shape == std::ssize(node.shape) || node.shape[in_shape] != time->dim))
      time = {};
    const int earliest = earliest_[&node] = node.is_leaf() ? 0 : earliest_for(node, time);
    if (!time.defined()) return;
    if (in_shape < std::ssize(node.shape)) {
      times[&node] = {in_domain, in_shape};
    } else {
      over_time[&node] = {pass_for(time->dim, std::nullopt, earliest), in_domain};
      earliest_[&node] = over_time.at(&node).first + 1;
    }
  }

  ir::NodeMap<int> earliest_;
  ir::NodeMap<int> homes_;
};

class Segmenter {
public:
  explicit Segmenter(const ir::EntryPoint& entry) : entry_(entry), passes_(entry) {}

  ir::EntryPoint run() {
    for (const NodePtr& node : passes_.nest.order) {
      if (!passes_.times.contains(node.get())) wholes_[node.get()] = rebuilt(node);
    }
    ir::EntryPoint result = entry_;
    std::erase_if(result.links, [&](const ir::Link& link) { return passes_.times.contains(link.carry.get()); });
    result.replace_roots([&](const NodePtr& root) { return whole(root); });
    for (std::size_t i = 0; i < open_links_.size(); ++i) { // closing one may open more
      const auto [carry, next] = open_links_[i];
      result.links.push_back({carry, next()});
    }
    return result;
  }

private:
  /// An element of a segment's copy, whose first axis is the segment and whose time axis is the step within that.
  Expr in_segment(int pass, const NodePtr& node, int axis, const Indices& at, const Expr& segment, const Expr& step) {
    return ir::make_read(copy(pass, node, axis), inserted(with(at, axis, step), 0, segment));
  }

  Expr is_live(int pass, const Expr& segment, const Expr& step) const {
    return ir::normalize(segment * passes_.all[pass].length + step < passes_.all[pass].steps);
  }

  NodePtr rebuilt(const NodePtr& old) {
    if (const auto found = passes_.over_time.find(old.get()); found != passes_.over_time.end())
      return reduced_over_time(*old, found->second.first, found->second.second);
    const auto is_kept = [&](const NodePtr& one) {
      return wholes_.contains(one.get()) && wholes_.at(one.get()) == one;
    };
    if (std::ranges::all_of(ir::operands(*old), is_kept)) return old;
    Node node = *old;
    if (node.base) node.base = whole(node.base);
    ir::set_expressions(node, ir::rewrite(old->expressions(), std::bind_front(&Segmenter::across_steps, this)));
    return ir::make_node(std::move(node));
  }

  /// A node over all its steps.
  NodePtr whole(const NodePtr& old) {
    if (wholes_.contains(old.get())) return wholes_.at(old.get());
    const int pass = passes_.home_of(*old);
    const int axis = passes_.times.at(old.get()).in_shape;
    const std::int64_t length = passes_.all[pass].length;
    const NodePtr made = ir::make_map(old->shape, [&](const Indices& at) {
      return in_segment(pass, old, axis, at, at[axis] / length, at[axis] % length);
    });
    return wholes_[old.get()] = made;
  }

  /// A read that is not of the reader's own step. One known step, such as the last, is set aside when its pass has it.
  Expr across_steps(const Expr& e, std::vector<Expr> args) {
    if (!e->tensor) return ir::with_args(e, std::move(args));
    const auto time = passes_.times.find(e->tensor.get());
    const int axis = time != passes_.times.end() ? time->second.in_shape : -1;
    if (axis < 0 || !passes_.is_known_early(e->args[axis])) return ir::make_read(whole(e->tensor), std::move(args));
    if (!steps_.contains({e->tensor.get(), args[axis].get()})) {
      const int pass = passes_.home_of(*e->tensor);
      const std::int64_t length = passes_.all[pass].length;
      const NodePtr kept = accumulated(
          pass, without(e->tensor->shape, axis), ir::make_number(e->type, 0),
          [&](const Expr& before, const Expr& segment, const Indices& at) {
            return select(args[axis] / length == segment,
                          in_segment(pass, e->tensor, axis, inserted(at, axis, {}), segment, args[axis] % length),
                          before);
          });
      steps_[{e->tensor.get(), args[axis].get()}] = {kept, args[axis]};
    }
    return ir::make_read(steps_.at({e->tensor.get(), args[axis].get()}).first, without(args, axis));
  }

  NodePtr outer_carry(int pass, const NodePtr& first) const {
    const Pass& own = passes_.all[pass];
    Node carry = *ir::make_carry(first, own.segments, 0, own.is_reversed.value_or(false));
    carry.encloses = true;
    return ir::make_node(std::move(carry));
  }

  /// What a value that starts as `first` has become at the end of a pass.
  NodePtr accumulated(int pass, const Shape& shape, const Expr& first,
                      const std::function<Expr(const Expr& before, const Expr& segment, const Indices& at)>& update) {
    const NodePtr carry = outer_carry(pass, ir::make_map(shape, [&](const Indices&) { return first; }));
    NodePtr next = ir::make_map(carry->shape, [&](const Indices& at) {
      return ir::normalize(update(ir::make_read(carry, at), at[0], part(at, 1)));
    });
    open_links_.emplace_back(carry, [next] { return next; });
    return ir::make_map(shape,
                        [&](const Indices& at) { return ir::make_read(next, inserted(at, 0, ir::last_step(*carry))); });
  }

  NodePtr reduced_over_time(const Node& old, int pass, int axis) {
    const Expr nothing = ir::make_const(old.type, ir::identity(old.reducer, old.type));
    Node node = for_segment(pass, old, {axis, -1});
    const Indices domain = ir::bound_indices(node.domain);
    node.body = select(is_live(pass, domain[0], domain[axis + 1]), node.body, nothing);
    const NodePtr partial = ir::make_node(std::move(node));
    return accumulated(pass, old.shape, nothing, [&](const Expr& before, const Expr& segment, const Indices& at) {
      return ir::make_op(combiner(old.reducer), old.type, {before, ir::make_read(partial, inserted(at, 0, segment))});
    });
  }

  /// The same formula for the steps of one segment.
  Node for_segment(int pass, const Node& old, NodeAxis time) {
    const Pass own = passes_.all[pass];
    Node node = old;
    node.domain = inserted(with(old.domain, time.in_domain, own.length), 0, own.segments);
    node.shape = inserted(time.in_shape >= 0 ? with(old.shape, time.in_shape, own.length) : old.shape, 0, own.segments);
    const Indices domain = ir::bound_indices(node.domain);
    const Expr& step = domain[time.in_domain + 1];
    const Expr old_time = ir::bound_indices(old.domain)[time.in_domain];
    ir::set_expressions(
        node, ir::normalize(ir::rewrite(old.expressions(), [&](const Expr& e, std::vector<Expr> args) {
          if (e->op == ir::Op::Index)
            return ir::same(e, old_time) ? domain[0] * own.length + step : domain[e->value.integer + 1];
          if (!e->tensor) return ir::with_args(e, std::move(args));
          if (passes_.is_same_step(e, old_time))
            return in_segment(pass, e->tensor, passes_.times.at(e->tensor.get()).in_shape, args, domain[0], step);
          const int axis = ir::position_of(e->args, old_time);
          if (axis < std::ssize(args) && e->tensor->shape[axis] == own.steps && passes_.is_independent(*e->tensor))
            return in_segment(pass, e->tensor, axis, args, domain[0], step);
          return across_steps(e, std::move(args));
        })));
    if (old.has_targets()) node.targets = inserted(with(node.targets, time.in_shape, step), 0, domain[0]);
    if (old.base)
      node.base = ir::make_node(for_segment(pass, *ir::make_copy(old.base), {time.in_shape, time.in_shape}));
    if (old.kind == Node::Kind::Carry) ++node.time_axis;
    return node;
  }

  NodePtr copy(int pass, const NodePtr& old, int axis) {
    if (const auto known = copies_.find({pass, old.get(), axis}); known != copies_.end()) return known->second;
    const bool is_driven = passes_.drivers.contains(old.get());
    const NodeAxis time = passes_.times.contains(old.get()) ? passes_.times.at(old.get()) : NodeAxis{axis, axis};
    const NodePtr made = is_driven ? inner_carry(pass, old) : ir::make_node(for_segment(pass, *old, time));
    if (old->kind == Node::Kind::Carry)
      open_links_.emplace_back(made, [this, pass, old] { return next_of(pass, old); });
    return copies_[{pass, old.get(), axis}] = made;
  }

  /// Steps past the end of the time axis change no carry.
  NodePtr next_of(int pass, const NodePtr& old) {
    NodePtr& next = nexts_[{pass, old.get()}];
    if (next) return next;
    const int axis = passes_.times.at(old.get()).in_shape;
    const NodePtr carry = copy(pass, old, axis);
    const NodePtr formula = ir::make_node(for_segment(pass, *ir::make_copy(passes_.nest.next_of(*old)), {axis, axis}));
    if (!passes_.drivers.contains(old.get())) return next = formula;
    return next = ir::make_map(carry->shape, [&](const Indices& at) {
             return select(is_live(pass, at[0], at[axis + 1]), ir::inline_at(*formula, at), ir::make_read(carry, at));
           });
  }

  NodePtr inner_carry(int pass, const NodePtr& old) {
    const Pass own = passes_.all[pass];
    const NodePtr kept = checkpoints(old);
    const NodePtr first =
        ir::make_map(with(kept->shape, 0, own.segments), [&](const Indices& at) { return ir::make_read(kept, at); });
    return ir::make_carry(first, own.length, old->time_axis + 1, old->is_reversed);
  }

  /// A carry at the start of each segment.
  NodePtr checkpoints(const NodePtr& old) {
    NodePtr& kept = checkpoints_[old.get()];
    if (kept) return kept;
    const int pass = passes_.drivers.at(old.get());
    const Expr start = ir::rewrite_one(old->body, std::bind_front(&Segmenter::across_steps, this));
    kept = outer_carry(pass, ir::make_node(ir::compute_node(ir::bound_indices(old->domain), start)));
    open_links_.emplace_back(kept, [this, pass, old, shape = kept->shape] {
      const Expr last = ir::make_number(i32, old->is_reversed ? 0 : passes_.all[pass].length - 1);
      return ir::make_map(shape, [&](const Indices& at) {
        return ir::make_read(next_of(pass, old), inserted(at, old->time_axis + 1, last));
      });
    });
    return kept;
  }

  const ir::EntryPoint& entry_;
  Passes passes_;
  ir::NodeMap<NodePtr> wholes_;
  ir::NodeMap<NodePtr> checkpoints_;
  std::map<std::tuple<int, const Node*, int>, NodePtr> copies_; ///< by pass, node and time axis
  std::map<std::pair<int, const Node*>, NodePtr> nexts_;        ///< by pass and carry
  /// Single steps, by node and position. The position is kept so that its address is not used again.
  std::map<std::pair<const Node*, const ir::ExprNode*>, std::pair<NodePtr, Expr>> steps_;
  std::vector<std::pair<NodePtr, std::function<NodePtr()>>> open_links_; ///< carries, and what makes their `next`
};

/// The passes' results could not give an axis its length, since all of them share the axes.
bool has_length_from_loop(const ir::EntryPoint& entry) {
  const std::vector<NodePtr> order = ir::topological_order(entry.roots());
  ir::NodeSet carries;
  for (const ir::Link& link : entry.links) carries.insert(link.carry.get());
  const ir::NodeSet later = ir::downstream_of(std::move(carries), order, ir::operands);
  return std::ranges::any_of(order, [&](const NodePtr& node) {
    return node->is_exchange() ? false : std::ranges::any_of(joined(node->shape, node->domain), [&](const Dim& dim) {
      return later.contains(dim.count().get());
    });
  });
}

} // namespace

ir::EntryPoint segment_loops(const ir::EntryPoint& entry) {
  return entry.links.empty() || has_length_from_loop(entry) ? entry : Segmenter(entry).run();
}

} // namespace halograd::backend
