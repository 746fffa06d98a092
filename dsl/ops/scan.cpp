#include "halograd/scan.h"

#include "dsl/ir/loops.h"
#include "dsl/ops/stacking.h"
#include "dsl/ops/support.h"

namespace halograd {
namespace {

using ir::NodePtr;
using InputsAt = std::function<std::vector<Tensor>(const Expr& step)>;

thread_local std::vector<Tensor> open_steps;

/// Records a body, during which `open_loop_steps` has its step.
Scanned record(const ScanBody& body, const std::vector<Tensor>& carries, const std::vector<Tensor>& inputs,
               const Tensor& step) {
  struct Close {
    ~Close() {
      open_steps.pop_back();
      for (const Tensor& x : inputs) ir::open_loop_inputs().erase(x.node().get());
    }
    const std::vector<Tensor>& inputs;
  };
  open_steps.push_back(step);
  for (const Tensor& x : inputs) ir::open_loop_inputs().insert(x.node().get());
  const Close close{inputs};
  return body(carries, inputs);
}

void check_carries(const std::vector<Tensor>& initial, const std::vector<Tensor>& next) {
  if (next.size() != initial.size())
    fail(fmt::format("the body takes {} carries, and gives {}", initial.size(), next.size()));
  for (std::size_t i = 0; i < next.size(); ++i) {
    if (computed_type(next[i].type()) == computed_type(initial[i].type()) &&
        capacities(next[i].shape()) == capacities(initial[i].shape()))
      continue;
    fail(fmt::format("carry {} starts as {} {}, and the body makes it {} {}", i, to_string(initial[i].type()),
                     to_string(initial[i].shape()), to_string(next[i].type()), to_string(next[i].shape())));
  }
}

/// Whether the body's results would change if `carry` had the run-time length `live` on a fixed axis. They would not if
/// every position of the axis goes through the body by itself until it meets that length.
bool depends_on_length(const NodePtr& carry, int axis, const Dim& live, const Scanned& results) {
  std::vector<NodePtr> roots;
  for (const Tensor& result : joined(results.carries, results.outputs)) roots.push_back(result.node());
  ir::NodeMap<int> fixed{{carry.get(), axis}};
  const auto is_older = [&](const NodePtr& node) { return node->serial < carry->serial; };
  for (const NodePtr& node : ir::children_first(
           roots, [&](const NodePtr& one) { return is_older(one) ? std::vector<NodePtr>() : ir::operands(*one); })) {
    if (fixed.contains(node->base.get())) return true;
    for (const Expr& read : ir::postorder(node->expressions())) {
      if (!fixed.contains(read->tensor.get())) continue;
      const Expr& index = read->args[fixed.at(read->tensor.get())];
      if (index->op != ir::Op::Index) return true;
      if (index->dim == live) continue;
      const auto own = static_cast<int>(index->value.integer);
      if (node->kind != ir::Node::Kind::Compute || own >= std::ssize(node->shape) || index->dim != live.capacity())
        return true;
      fixed[node.get()] = own;
    }
  }
  return std::ranges::any_of(results.outputs, [&](const Tensor& y) { return fixed.contains(y.node().get()); });
}

/// The body is recorded once, for the axes of the first carries. A later step must not need other ones.
void check_carried_lengths(const std::vector<Tensor>& carries, const Scanned& results) {
  for (std::size_t i = 0; i < carries.size(); ++i) {
    for (int axis = 0; axis < carries[i].rank(); ++axis) {
      const Dim first = carries[i].dim(axis);
      const Dim later = results.carries[i].dim(axis);
      if (!later.is_counted() || later == first || (ir::is_named(first) && ir::is_named(later))) continue;
      if (!first.is_counted() && !depends_on_length(carries[i].node(), axis, later, results)) continue;
      fail(fmt::format("the body gives axis {} of carry {} a run-time length that its first value lacks; give the "
                       "first value that axis too, as broadcast_to(first, {{x.dim(0), ...}}) does",
                       axis, i));
    }
  }
}

Tensor in_shape(const Tensor& x, const Shape& shape) {
  return compute(shape, [&](const Indices& at) { return x(at); });
}

Tensor with_time_at(const Tensor& stacked, int axis) {
  axis = stacked.axis(std::clamp(axis, -stacked.rank(), stacked.rank() - 1));
  return Tensor(ir::make_map(inserted(part(stacked.shape(), 1), axis, stacked.dim(0)),
                             [&](const Indices& at) { return stacked(inserted(without(at, axis), 0, at[axis])); }));
}

Scanned run_loop(const std::vector<Tensor>& initial, const Dim& steps, const InputsAt& inputs_at, const ScanBody& body,
                 const ScanOptions& options, Location where) {
  const NodePtr time = ir::make_input("", i32, {});
  std::vector<Tensor> carries;
  std::vector<Tensor> inputs;
  std::vector<Tensor> firsts; // as they are now, whatever the body assigns
  {
    const OperatorScope scope("scan", where);
    if (steps != 0) check_shape({steps});
    for (const Tensor& first : initial) {
      carries.emplace_back(ir::make_input("", computed_type(first.type()), first.shape()));
      firsts.push_back(in_shape(first, first.shape()));
    }
    inputs = inputs_at(ir::make_read(time, {}));
  }
  const Scanned one = record(body, carries, inputs, Tensor(time)); // its errors name its own lines

  const OperatorScope scope("scan", where);
  check_carries(initial, one.carries);
  check_carried_lengths(carries, one);
  if (steps == 0 && !one.outputs.empty()) fail("a loop of 0 steps can have no outputs");
  if (steps == 0) return {firsts, {}};
  std::vector<NodePtr> roots;
  ir::NodeMap<NodePtr> stacked;
  for (std::size_t i = 0; i < carries.size(); ++i) {
    roots.push_back(in_shape(one.carries[i], carries[i].shape()).node());
    // With one step at most there is nothing to carry.
    stacked[carries[i].node().get()] = steps.capacity() > 1
                                           ? ir::make_carry(firsts[i].node(), steps, 0, options.reverse)
                                           : ir::make_map(inserted(firsts[i].shape(), 0, steps),
                                                          [&](const Indices& at) { return firsts[i](part(at, 1)); });
  }
  for (const Tensor& output : one.outputs) roots.push_back(output.node());
  ir::Stacker stacker(steps, time, stacked, roots);
  std::vector<ir::Link> links;
  for (std::size_t i = 0; i < carries.size() && steps.capacity() > 1; ++i)
    links.push_back({stacked.at(carries[i].node().get()), stacker.stacked(roots[i])});
  const auto result = [&](std::size_t i) { return Tensor(ir::with_links(stacker.stacked(roots[i]), links)); };

  Scanned all;
  const Expr last = options.reverse ? Expr(0) : ir::normalize(Expr(steps) - 1);
  for (std::size_t i = 0; i < carries.size(); ++i) {
    Shape shape = firsts[i].shape();
    for (int axis = 0; axis < std::ssize(shape); ++axis)
      shape[axis] = shared_dim(shape[axis], one.carries[i].dim(axis));
    all.carries.emplace_back(ir::make_map(shape, [&](const Indices& at) {
      return select(ir::normalize(Expr(steps) > 0), result(i)(inserted(at, 0, last)), firsts[i](at));
    }));
  }
  for (std::size_t i = carries.size(); i < roots.size(); ++i)
    all.outputs.push_back(with_time_at(result(i), options.axis));
  return all;
}

} // namespace

const std::vector<Tensor>& open_loop_steps() { return open_steps; }

Scanned scan(const std::vector<Tensor>& initial, const std::vector<Tensor>& inputs, const ScanBody& body,
             const ScanOptions& options, Location where) {
  const Dim steps = [&] {
    const OperatorScope scope("scan", where);
    if (inputs.empty()) fail("it has no inputs; give it a number of steps instead");
    Dim found = inputs[0].dim(options.axis);
    for (const Tensor& x : inputs) {
      const Dim own = x.dim(options.axis);
      if (own.capacity() != found.capacity() || (own.is_counted() && found.is_counted() && own != found))
        fail_shapes(inputs[0], x, fmt::format("they need the same length on the time axis, {}", options.axis));
      found = shared_dim(found, own);
    }
    return found;
  }();
  const auto inputs_at = [&](const Expr& step) {
    std::vector<Tensor> parts;
    for (const Tensor& x : inputs) {
      const int axis = x.axis(options.axis);
      parts.emplace_back(
          ir::make_map(without(x.shape(), axis), [&](const Indices& at) { return x(inserted(at, axis, step)); }));
    }
    return parts;
  };
  return run_loop(initial, steps, inputs_at, body, options, where);
}

Scanned scan(const std::vector<Tensor>& initial, const Dim& steps, const ScanBody& body, const ScanOptions& options,
             Location where) {
  return run_loop(
      initial, steps, [](const Expr& step) { return std::vector{Tensor(ir::make_scalar(step))}; }, body, options,
      where);
}

} // namespace halograd
