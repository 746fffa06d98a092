#include "halograd/tensor.h"

#include "dsl/ops/support.h"
#include "support/digest.h"

namespace halograd {
namespace {

using ir::Op;

/// Whether `e` reads a whole tensor once at exactly the indices `at`.
bool reads_at(const Expr& e, const Indices& at) {
  return e->op == Op::Read && e->tensor->shape == ir::domain_of(at) && std::ranges::equal(at, e->args, ir::same);
}

bool rounds(const Expr& e) {
  return std::ranges::any_of(ir::postorder({e}), [](const Expr& part) {
    const bool widens = part->op == Op::Cast && size_of(part->args[0].type()) == 2;
    return is_float(part->type) && !widens && part->op != Op::Const && part->op != Op::Read && part->op != Op::Select;
  });
}

ir::NodePtr checked_node(const Indices& axes, const Expr& body, ir::Reducer reducer = ir::Reducer::None,
                         const Indices& reduced = {}) {
  std::vector<ir::Check> checks;
  ir::Node node = ir::compute_node(axes, ir::guard_reads(body, checks), reducer, reduced);
  check_shape(node.shape);
  node.checks = std::move(checks);
  return ir::make_node(std::move(node));
}

Expr evaluated(const detail::Body& body, const Indices& at) {
  Expr value = body(at);
  if (!value.defined()) fail("the body returned an Expr that has no value");
  return value;
}

Shape broadcast(const std::vector<Operand>& operands) {
  Shape result;
  for (const Operand& operand : operands) {
    if (operand.literal.defined()) continue;
    const Shape& shape = operand.tensor.shape();
    const Shape before = result;
    if (shape.size() > result.size()) result.insert(result.begin(), shape.size() - result.size(), 1);
    for (std::size_t i = 0; i < shape.size(); ++i) {
      Dim& merged = result[result.size() - shape.size() + i];
      const Dim& dim = shape[i];
      if (dim.capacity() == merged.capacity()) {
        // Reading the operands checks that two named axes are equally long.
        if (dim.is_counted() && merged.is_counted() && dim != merged && !(ir::is_named(dim) && ir::is_named(merged)))
          fail(fmt::format("shapes {} and {} have different run-time lengths", to_string(before), to_string(shape)));
        merged = shared_dim(merged, dim);
      } else if (merged.capacity() == 1) {
        merged = dim;
      } else if (dim.capacity() != 1) {
        fail(fmt::format("shapes {} and {} do not broadcast", to_string(before), to_string(shape)));
      }
    }
  }
  return result;
}

Expr broadcast_read(const Tensor& x, const Indices& at) {
  Indices own(at.end() - x.rank(), at.end());
  for (int i = 0; i < x.rank(); ++i) {
    const Dim& dim = x.shape()[i];
    if (dim.capacity() == 1 && dim != own[i]->dim) own[i] = 0;
  }
  return x(own);
}

} // namespace

const ir::Node& Tensor::checked() const {
  if (!node_) fail("a Tensor is used before it has a value");
  return *node_;
}

DType Tensor::type() const { return checked().type; }

const Shape& Tensor::shape() const { return checked().shape; }

int Tensor::axis(int axis) const {
  if (axis < -rank() || axis >= rank()) fail(fmt::format("shape {} has no axis {}", to_string(shape()), axis));
  return axis < 0 ? axis + rank() : axis;
}

Dim Tensor::dim(int axis) const { return shape()[this->axis(axis)]; }

ir::NodePtr Tensor::node() const {
  const ir::VariablePtr& variable = checked().variable;
  if (node_->kind != ir::Node::Kind::Variable || !variable->clock || *variable->clock == node_->time) return node_;
  return ir::make_variable_read(variable, *variable->clock);
}

Expr Tensor::operator()(const Indices& at) const { return cast(ir::make_read(node(), at), computed_type(type())); }

void detail::check_arity(std::size_t parameters, std::size_t axes) {
  if (parameters != axes) fail(fmt::format("the body takes {} indices, but there are {} axes", parameters, axes));
}

Tensor detail::compute(const Shape& shape, const Body& body, Location where) {
  const OperatorScope scope("compute", where);
  check_shape(shape);
  const Indices at = ir::open_indices(shape);
  return Tensor(checked_node(at, evaluated(body, at)));
}

// A reduction becomes a tensor of its own, over the enclosing indices that its body uses.
Expr detail::reduce(ir::Reducer reducer, const Shape& shape, const Body& body, Location where) {
  const OperatorScope scope(ir::to_string(reducer), where);
  check_shape(shape);
  const Indices reduced = ir::open_indices(shape);
  Expr value = evaluated(body, reduced);
  if (size_of(value.type()) == 2) value = cast(value, f32);
  if (reducer == ir::Reducer::Sum && size_of(value.type()) == 1) value = cast(value, i32);

  const Indices used = ir::indices_in({value});
  Indices kept = used;
  std::erase_if(kept, [&](const Expr& index) { return ir::contains(reduced, index); });

  if (reducer != ir::Reducer::Sum && rounds(value)) {
    // The gradient finds the winner by comparing, so both passes must see the very same rounded values.
    value = ir::make_read(checked_node(used, value), used);
  } else if (reads_at(value, used) && value->tensor->reducer == reducer && value->tensor->checks.empty() &&
             value->tensor->kind == ir::Node::Kind::Compute && reducer == ir::Reducer::Sum) {
    // Nested sums are one sum over several axes.
    const ir::Node& inner = *value->tensor;
    const Indices further = ir::open_indices(part(inner.domain, std::ssize(used)));
    const Expr term = ir::inline_at(inner, joined(used, further));
    return ir::make_read(ir::make_node(ir::compute_node(kept, term, reducer, joined(reduced, further))), kept);
  }
  return ir::make_read(checked_node(kept, value, reducer, reduced), kept);
}

Dim counted(const Tensor& count, std::int64_t capacity, Location where) {
  const OperatorScope scope("counted", where);
  if (count.rank() != 0 || is_float(count.type()))
    fail(fmt::format("a count is an integer scalar, not {} {}", to_string(count.type()), to_string(count.shape())));
  check_shape({capacity});
  // The clamp keeps kernels within their memory until the check has stopped the call.
  const Tensor safe = cast(minimum(maximum(count, 0), capacity), i32);
  return Dim::with_count(with_check(safe, ir::length_check("a counted length", count(), 0, capacity)).node(), capacity);
}

Tensor with_check(const Tensor& x, ir::Check check) {
  ir::Node node = *ir::make_copy(x.node());
  node.checks = {std::move(check)};
  return Tensor(ir::make_node(std::move(node)));
}

Tensor named(const Tensor& x, std::string_view name, Location where) {
  const OperatorScope scope("named", where);
  ir::Node node = *ir::make_copy(x.node());
  node.label = name;
  return Tensor(ir::make_node(std::move(node)));
}

Tensor constant(const Shape& shape, DType type, std::span<const std::byte> bytes, Location where) {
  const OperatorScope scope("constant", where);
  check_shape(shape);
  if (std::ssize(bytes) != element_count(shape) * size_of(type))
    fail(fmt::format("{} values do not fill shape {}", std::ssize(bytes) / size_of(type), to_string(shape)));
  const std::string content = digest({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  const std::vector<std::int64_t> extents = capacities(shape);
  return Tensor(ir::make_variable_read(std::make_shared<const ir::Variable>(ir::Variable{
      .name = digest(fmt::format("{}{}{}", to_string(type), to_string(shape), content)),
      .role = ir::Variable::Role::Literal,
      .type = type,
      .shape = Shape(extents.begin(), extents.end()),
      .data = ir::Bytes(std::vector(bytes.begin(), bytes.end())),
  })));
}

Tensor constant(const Shape& shape, const std::vector<float>& values, Location where) {
  return constant(shape, f32, std::as_bytes(std::span(values)), where);
}

Tensor map(std::string_view name, const std::vector<Operand>& operands,
           const std::function<Expr(const std::vector<Expr>&)>& f) {
  const OperatorScope scope(name, operands.at(0).where);
  return compute(broadcast(operands), [&](const Indices& at) {
    std::vector<Expr> elements;
    elements.reserve(operands.size());
    for (const Operand& operand : operands)
      elements.push_back(operand.literal.defined() ? operand.literal : broadcast_read(operand.tensor, at));
    return f(elements);
  });
}

Tensor operator/(const Operand& a, const Operand& b) {
  return map("operator/", {a, b}, [](const std::vector<Expr>& x) {
    if (!is_float(x[0].type()) && !is_float(x[1].type())) {
      fail(fmt::format("both sides are integers ({} and {}); use floor_divide to round down, or cast one to f32",
                       to_string(x[0].type()), to_string(x[1].type())));
    }
    return x[0] / x[1];
  });
}

Tensor cast(const Tensor& x, DType type, Location where) {
  return map("cast", {{x, where}}, [&](const std::vector<Expr>& e) { return cast(e[0], type); });
}

Tensor bit_cast(const Tensor& x, DType type, Location where) {
  return map("bit_cast", {{x, where}}, [&](const std::vector<Expr>& e) { return bit_cast(e[0], type); });
}

} // namespace halograd
