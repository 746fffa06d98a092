// Computes nodes element by element, in float64.

#include "dsl/interpreter/evaluate.h"

#include <array>
#include <cmath>
#include <map>

#include "dsl/ir/loops.h"
#include "dsl/ir/support.h"

namespace halograd::ir {
namespace {

/// A node's expressions as a list of steps, each of which refers to earlier ones.
class Formula {
public:
  Formula(const Node& node, const Values& values) {
    ExprMap<std::size_t> slot;
    for (const Expr& e : postorder(node.expressions())) {
      Line& line = lines_.emplace_back(Line{e.get(), {}, e->tensor ? &values.at(e->tensor.get()) : nullptr});
      for (const Expr& arg : e->args) line.args.push_back(slot.at(arg.get()));
      slot.emplace(e.get(), slot.size());
    }
    body_ = slot.at(node.body.get());
    for (const Expr& target : node.targets) targets_.push_back(slot.at(target.get()));
    results_.resize(lines_.size());
  }

  Scalar at(const std::vector<std::int64_t>& point) {
    for (std::size_t i = 0; i < lines_.size(); ++i) results_[i] = result_of(lines_[i], point);
    return results_[body_];
  }

  /// Where a scatter adds the last result, or -1.
  std::int64_t target(const Shape& shape) const { return offset(shape, targets_); }
  /// Whether the last result takes part in a Unique.
  bool takes_part() const { return results_[targets_.front()].integer != 0; }

private:
  struct Line {
    const ExprNode* expr;
    std::vector<std::size_t> args;
    const std::vector<Scalar>* source;
  };

  std::int64_t offset(const Shape& shape, const std::vector<std::size_t>& indices) const {
    std::int64_t total = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const std::int64_t index = results_[indices[axis]].integer;
      if (index < 0 || index >= shape[axis].capacity()) return -1;
      total = total * shape[axis].capacity() + index;
    }
    return total;
  }

  Scalar result_of(const Line& line, const std::vector<std::int64_t>& point) const {
    const ExprNode& e = *line.expr;
    if (e.op == Op::Const) return e.value;
    if (e.op == Op::Index) return {.integer = point[e.value.integer]};
    if (e.op == Op::Read) {
      // Both sides of a select are evaluated, so a read may be out of range where it is not used.
      const std::int64_t position = offset(e.tensor->shape, line.args);
      return position < 0 ? Scalar{.real = NAN} : (*line.source)[position];
    }
    std::array<Scalar, 3> args;
    for (std::size_t i = 0; i < line.args.size(); ++i) args[i] = results_[line.args[i]];
    return evaluate(e.op, e.type, e.args.back()->type, std::span(args).first(line.args.size()));
  }

  std::vector<Line> lines_;
  std::size_t body_ = 0;
  std::vector<std::size_t> targets_;
  std::vector<Scalar> results_;
};

std::int64_t live_length(const Dim& dim, const Values& values) {
  return dim.is_counted() ? values.at(dim.count().get())[0].integer * dim.scale() : dim.capacity();
}

std::vector<Scalar> evaluate_unique(const Node& node, const Values& values) {
  Formula formula(node, values);
  std::map<std::int64_t, std::vector<std::int64_t>> positions;
  for (std::int64_t i = 0; i < live_length(node.domain[0], values); ++i) {
    const Scalar key = formula.at({i});
    if (formula.takes_part()) positions[key.integer].push_back(i);
  }
  const UniqueParts parts(node.domain[0].capacity());
  std::vector<Scalar> result(parts.size);
  std::int64_t& count = result[parts.count].integer;
  for (const auto& [key, own] : positions) {
    result[parts.values + count].integer = key;
    result[parts.counts + count].integer = std::ssize(own);
    for (const std::int64_t i : own) result[parts.inverse + i].integer = count;
    ++count;
  }
  return result;
}

class Evaluator {
public:
  Evaluator(const EntryPoint& entry, Values& values) : nest_(entry), values_(values) {
    for (int loop = 0; loop < std::ssize(nest_.loops); ++loop) time_axes_.push_back(nest_.time_axes(loop));
    for (const NodePtr& root : entry.roots()) ++uses_[root.get()];
    for (const NodePtr& node : nest_.order) {
      for (const Expr& e : postorder(node->expressions())) ++uses_[e->tensor.get()];
      ++uses_[node->base.get()];
    }
  }

  void run() { run(nest_.order, 0); }

private:
  /// Computes `nodes`, which are inside `depth` loops, for the current steps of those.
  void run(const std::vector<NodePtr>& nodes, std::size_t depth) {
    for (std::size_t i = 0; i < nodes.size();) {
      const std::vector<int> around = nest_.loops_of(*nodes[i]);
      if (around.size() > depth) {
        run_loop(around[depth], depth + 1);
        i += nest_.loops[around[depth]].members.size();
      } else if (const Node& node = *nodes[i++]; !node.is_leaf()) {
        compute(node);
      }
    }
  }

  void run_loop(int number, std::size_t depth) {
    const LoopNest::Loop& loop = nest_.loops[number];
    for (const NodePtr& member : loop.members) allocate(*member);
    const std::int64_t steps = live_length(loop.steps(), values_);
    for (std::int64_t turn = 0; turn < steps; ++turn) {
      const std::int64_t step = loop.carry().is_reversed ? steps - 1 - turn : turn;
      steps_.emplace_back(number, step);
      run(loop.members, depth);
      for (const NodePtr& carry : loop.carries) pass_on(*carry);
      steps_.pop_back();
    }
  }

  Fixed current_steps(const Node& node, int NodeAxis::*axis) const {
    Fixed fixed;
    for (const auto& [loop, step] : steps_) fixed.emplace_back(time_axes_[loop].at(&node).*axis, step);
    return fixed;
  }

  Point live_extents(const Shape& shape) const {
    Point extents;
    for (const Dim& dim : shape) extents.push_back(live_length(dim, values_));
    return extents;
  }

  std::vector<Scalar>& allocate(const Node& node) {
    const Scalar first = node.reducer != Reducer::None ? identity(node.reducer, node.type) : Scalar{.real = NAN};
    std::vector<Scalar>& elements = values_[&node];
    elements.resize(element_count(node.shape), first);
    return elements;
  }

  /// Copies a link's `next` to the step after it in the carry.
  void pass_on(const Node& carry) {
    const Point extents = live_extents(carry.shape);
    const std::int64_t direction = carry.is_reversed ? -1 : 1;
    const std::int64_t stride = direction * element_count(part(carry.shape, carry.time_axis + 1));
    const std::vector<Scalar>& from = values_.at(nest_.next_of(carry).get());
    std::vector<Scalar>& to = values_.at(&carry);
    for_each_point(extents, current_steps(carry, &NodeAxis::in_shape), carry.shape,
                   [&](const Point& at, std::int64_t i) {
                     const std::int64_t following = at[carry.time_axis] + direction;
                     if (following >= 0 && following < extents[carry.time_axis]) to[i + stride] = from[i];
                   });
  }

  void start_from_base(const Node& node) {
    std::vector<Scalar>& base = values_.at(node.base.get());
    if (steps_.empty()) { // a long chain of scatters needs only one copy
      values_[&node] = uses_.at(node.base.get()) == 1 ? std::move(base) : base;
      return;
    }
    std::vector<Scalar>& own = values_.at(&node);
    for_each_point(capacities(node.shape), current_steps(node, &NodeAxis::in_shape), node.shape,
                   [&](const Point&, std::int64_t i) { own[i] = base[i]; });
  }

  void compute(const Node& node) {
    if (node.kind == Node::Kind::Unique) {
      values_[&node] = evaluate_unique(node, values_);
      return;
    }
    if (node.base) start_from_base(node);
    std::vector<Scalar>& result = allocate(node);
    Formula formula(node, values_);
    const Shape outputs = node.has_targets() ? Shape() : node.shape;
    for_each_point(live_extents(node.domain), current_steps(node, &NodeAxis::in_domain), outputs,
                   [&](const Point& at, std::int64_t i) {
                     const Scalar value = formula.at(at);
                     if (node.has_targets()) i = formula.target(node.shape);
                     if (i < 0) return;
                     result[i] = node.reducer == Reducer::None ? value
                                                               : evaluate(combiner(node.reducer), node.type, node.type,
                                                                          std::array{result[i], value});
                   });
    if (node.kind == Node::Kind::Carry && !nest_.is_circular(node)) pass_on(node);
  }

  LoopNest nest_;
  Values& values_;
  std::vector<NodeMap<NodeAxis>> time_axes_;
  NodeMap<int> uses_;
  Fixed steps_; ///< each running loop, and its step
};

} // namespace

void for_each_point(const Point& extents, const Fixed& fixed, const Shape& shape,
                    const std::function<void(const Point&, std::int64_t)>& visit) {
  Point begin(extents.size());
  Point end = extents;
  for (const auto& [axis, position] : fixed) std::tie(begin[axis], end[axis]) = std::pair(position, position + 1);
  Point at = begin;
  for (bool more = std::ranges::count(extents, 0) == 0; more;) {
    std::int64_t number = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) number = number * shape[axis].capacity() + at[axis];
    visit(at, number);
    more = false;
    for (std::size_t axis = at.size(); axis-- > 0 && !more;) {
      more = ++at[axis] < end[axis];
      if (!more) at[axis] = begin[axis];
    }
  }
}

void evaluate_nodes(const EntryPoint& entry, Values& values) { Evaluator(entry, values).run(); }

} // namespace halograd::ir
