// Building expressions: type rules, promotion, and the folding that needs no analysis.

#include <atomic>
#include <cmath>

#include <fmt/core.h>

#include "dsl/ir/support.h"

namespace halograd::ir {
namespace {

bool accepts(Operands operands, DType type) {
  switch (operands) {
  case Operands::Number: return type != boolean;
  case Operands::Real: return is_float(type);
  case Operands::Bits: return !is_float(type);
  case Operands::Integer: return !is_float(type) && type != boolean;
  case Operands::OnlyInKernels: return false;
  default: return true;
  }
}

void check_types(Op op, DType result, const std::vector<Expr>& args) {
  const OpInfo& about = info(op);
  if (about.arity < 1 || std::ssize(args) != about.arity) fail(fmt::format("wrong arguments for {}", about.name));
  const DType type = args.back().type();
  if (!accepts(about.operands, type) || (op != Op::Cast && op != Op::Select && type != computed_type(type)))
    fail(fmt::format("{} does not take {}", about.name, to_string(type)));
  if (op == Op::BitCast && (size_of(type) != size_of(result) || type == boolean || result == boolean))
    fail(fmt::format("bit_cast is between numbers of one size, not {} and {}", to_string(type), to_string(result)));
  if (op == Op::Cast && type != result && (size_of(type) == 2 || size_of(result) == 2) && type != f32 && result != f32)
    fail("a 16-bit float is cast by way of f32");
  if (op == Op::Cast || op == Op::BitCast) return;
  bool agree = result == (about.gives_bool ? boolean : type);
  for (std::size_t i = 0; i < args.size(); ++i)
    agree &= args[i].type() == (op == Op::Select && i == 0 ? boolean : type);
  if (!agree) fail(fmt::format("mixed types in {}", about.name));
}

/// An argument that the operation leaves unchanged, if there is one. `x * 0` stays for floats: x may be NaN.
Expr fold_identity(Op op, DType result, const std::vector<Expr>& args) {
  const Expr& a = args.front();
  const Expr& b = args.back();
  const auto other_than = [&](double neutral) { return is_const(a, neutral) ? b : is_const(b, neutral) ? a : Expr(); };
  const auto absorbing = [&](double value) { return is_const(a, value) ? a : is_const(b, value) ? b : Expr(); };
  const auto either = [](const Expr& first, const Expr& second) { return first.defined() ? first : second; };
  switch (op) {
  case Op::Cast:
    if (size_of(result) == 2 && a->op == Op::Cast && a.type() == f32 && a->args[0].type() == result) return a->args[0];
    [[fallthrough]];
  case Op::BitCast: return a.type() == result ? a : Expr();
  case Op::Select: return is_const(a, 1) || same(args[1], b) ? args[1] : is_const(a, 0) ? b : Expr();
  case Op::Neg:
  case Op::Not: return a->op == op ? a->args[0] : Expr();
  case Op::Add: return other_than(0);
  case Op::Sub: return is_const(b, 0) ? a : Expr();
  case Op::Mul: return either(other_than(1), is_float(result) ? Expr() : absorbing(0));
  case Op::Div:
  case Op::Pow: return is_const(b, 1) ? a : Expr();
  case Op::And: return same(a, b) ? a : result == boolean ? either(other_than(1), absorbing(0)) : Expr();
  case Op::Or: return same(a, b) ? a : result == boolean ? either(other_than(0), absorbing(1)) : Expr();
  default: return {};
  }
}

/// PyTorch's rule: a literal takes the other side's type when it fits there.
DType common_type(const Expr& a, const Expr& b) {
  if (a.is_literal() != b.is_literal()) {
    const Expr& literal = a.is_literal() ? a : b;
    const DType other = (a.is_literal() ? b : a).type();
    if (!is_float(literal.type()) && other != boolean && literal->range.within(range_of(other))) return other;
  }
  const auto [low, high] = std::minmax({a.type(), b.type()});
  if (low == u8 && high == i8) return i32;
  return (low == i8 || low == i32) && high == u32 ? i64 : high;
}

/// Small whole powers multiply out, which is exact at 0 and for negative bases.
Expr constant_power(const Expr& base, const Expr& exponent) {
  const DType type = base.type();
  if (is_const(exponent, 0)) return make_number(type, 1);
  if (is_const(exponent, 0.5)) return make_op(Op::Sqrt, type, {base});
  Expr power = base;
  for (int n = 1; n <= 8; ++n) {
    if (is_const(exponent, n)) return power;
    if (is_const(exponent, -n)) return make_op(Op::Div, type, {make_number(type, 1), power});
    power = make_op(Op::Mul, type, {power, base});
  }
  return make_op(Op::Pow, type, {base, exponent});
}

} // namespace

Expr make_const(DType type, Scalar value) { return intern({.op = Op::Const, .type = type, .value = value}); }

Expr make_number(DType type, std::int64_t value) {
  return make_const(type, is_float(type) ? Scalar{.real = static_cast<double>(value)} : Scalar{.integer = value});
}

Expr make_index(std::int64_t number, const Dim& dim) {
  return intern({.op = Op::Index, .type = i32, .value = {.integer = number}, .dim = dim});
}

Indices bound_indices(const Shape& domain) {
  Indices indices;
  for (const Dim& dim : domain) indices.push_back(make_index(std::ssize(indices), dim));
  return indices;
}

Expr open_index(const Dim& dim) {
  // Only the order of these numbers reaches a Node, so a step does not depend on what was built before it.
  static std::atomic<std::int64_t> next{first_open_index};
  return make_index(next++, dim);
}

Indices open_indices(const Shape& domain) {
  Indices indices;
  for (const Dim& dim : domain) indices.push_back(open_index(dim));
  return indices;
}

Expr make_read(NodePtr tensor, Indices at) {
  if (at.size() != tensor->shape.size())
    fail(fmt::format("a tensor of shape {} is read with {} indices", to_string(tensor->shape), at.size()));
  for (Expr& index : at) {
    if (is_float(index.type()))
      fail(fmt::format("an index is {}; cast it to an integer type", to_string(index.type())));
    // Wide indices stay wide until they are checked, so that 2^32 cannot pass for 0.
    index = cast(index, index->range.within(range_of(i32)) ? i32 : i64);
  }
  const DType type = tensor->type;
  return intern({.op = Op::Read, .type = type, .args = std::move(at), .tensor = std::move(tensor)});
}

Expr make_op(Op op, DType result, std::vector<Expr> args) {
  check_types(op, result, args);
  if (std::ranges::all_of(args, [](const Expr& arg) { return arg->op == Op::Const; })) {
    std::vector<Scalar> values;
    for (const Expr& arg : args) values.push_back(arg->value);
    return make_const(result, evaluate(op, result, args.back().type(), values));
  }
  if (op == Op::MulNoNan) {
    if (is_const(args[0], 0)) return make_number(result, 0);
    if (args[0]->op == Op::Const || (args[1]->op == Op::Const && std::isfinite(args[1]->value.real))) op = Op::Mul;
  }
  if (const Expr kept = fold_identity(op, result, args); kept.defined())
    return kept.is_literal() ? make_const(result, kept->value) : kept;
  return intern({.op = op, .type = result, .args = std::move(args)});
}

Expr with_args(const Expr& e, std::vector<Expr> args) {
  if (std::ranges::equal(args, e->args, same)) return e;
  return e->op == Op::Read ? make_read(e->tensor, std::move(args)) : make_op(e->op, e->type, std::move(args));
}

bool is_const(const Expr& e, double value) {
  return e->op == Op::Const && (is_float(e->type) ? e->value.real : static_cast<double>(e->value.integer)) == value;
}

std::optional<std::int64_t> as_integer(const Expr& e) {
  return e->op == Op::Const && !is_float(e->type) ? std::optional(e->value.integer) : std::nullopt;
}

} // namespace halograd::ir

namespace halograd {

using ir::Op;

Expr::Expr(double value) : Expr(ir::make_const(f32, {.real = value})) { literal_ = true; }

Expr::Expr(const Dim& dim) : Expr(ir::length_formula(dim)) {}

Expr Expr::integer_literal(std::int64_t value, bool is_bool) {
  Expr literal = ir::make_number(is_bool ? boolean : value == static_cast<std::int32_t>(value) ? i32 : i64, value);
  literal.literal_ = true;
  return literal;
}

DType Expr::type() const {
  if (!node_) fail("an Expr is used before it has a value");
  return node_->type;
}

Expr cast(const Expr& x, DType type) {
  const bool goes_by_f32 = x.type() != type && (size_of(x.type()) == 2 || size_of(type) == 2);
  return ir::make_op(Op::Cast, type, {goes_by_f32 ? ir::make_op(Op::Cast, f32, {x}) : x});
}

Expr bit_cast(const Expr& x, DType type) { return ir::make_op(Op::BitCast, type, {x}); }

Expr apply(Op op, std::vector<Expr> args) {
  const ir::OpInfo& about = ir::info(op);
  const std::size_t first = op == Op::Select ? 1 : 0;
  DType type = ir::common_type(args.at(first), args.back());
  if (op != Op::Select || args[1].type() != args[2].type()) type = computed_type(type); // choosing rounds nothing
  if (about.operands == ir::Operands::Real) type = real_type(type);
  if (type == boolean && !ir::accepts(about.operands, type)) type = i32;
  for (std::size_t i = 0; i < args.size(); ++i) args[i] = cast(args[i], i < first ? boolean : type);
  if (op == Op::Pow) return ir::constant_power(args[0], args[1]);
  return ir::make_op(op, about.gives_bool ? boolean : type, std::move(args));
}

} // namespace halograd
