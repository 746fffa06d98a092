#include "dsl/autodiff/derivatives.h"

#include <cmath>
#include <numbers>

#include <fmt/core.h>

#include "halograd/elementwise.h"

namespace halograd::ir {
namespace {

/// Whether a value is finite whatever the data. Parameters are, since a step that leaves one otherwise fails.
bool is_always_finite(const Expr& e) {
  switch (e->op) {
  case Op::Const: return std::isfinite(e->value.real);
  case Op::Cast: return !is_float(e->args[0].type()) || (e->args[0].type() < e->type && is_always_finite(e->args[0]));
  case Op::Neg:
  case Op::StopGradient: return is_always_finite(e->args[0]);
  case Op::Read: {
    const Node& source = *e->tensor;
    if (source.kind == Node::Kind::Variable) return source.variable->role == Variable::Role::Parameter;
    return source.is_map() && is_always_finite(source.body);
  }
  default: return false;
  }
}

/// The gradient for one argument of an arithmetic operation with result `y`, given the gradient `g` at y.
Expr chain_rule(const Expr& e, std::size_t arg, const Expr& y, const Expr& g) {
  const Expr& a = e->args.front();
  const Expr& b = e->args.back();
  const Expr& self = e->args[arg];
  const Expr& other = arg == 0 ? b : a;
  switch (e->op) {
  case Op::Neg: return -g;
  case Op::Abs: return g * sign(a);
  case Op::Exp: return scaled(g, y);
  case Op::Expm1: return scaled(g, y + 1);
  case Op::Log: return divided(g, a);
  case Op::Log1p: return divided(g, a + 1);
  case Op::Sqrt: return scaled(g, 0.5 / y);
  case Op::Tanh: return scaled(g, 1 - y * y);
  case Op::Sigmoid: return scaled(g, y * (1 - y));
  case Op::Erf: return scaled(g, 2 * std::numbers::inv_sqrtpi * exp(-(a * a)));
  case Op::Sin: return scaled(g, cos(a));
  case Op::Cos: return -scaled(g, sin(a));
  case Op::Add: return g;
  case Op::Sub: return arg == 0 ? g : -g;
  case Op::Mul:
  case Op::MulNoNan: return scaled(g, other);
  case Op::Div: return arg == 0 ? divided(g, b) : -scaled(g, y / b);
  case Op::Mod: return arg == 0 ? g : -scaled(g, floor(a / b));
  case Op::Pow: return scaled(g, arg == 0 ? select(b == 0, 0.0, b * pow(a, b - 1)) : select(a == 0, 0.0, y * log(a)));
  case Op::Atan2: return scaled(g, select(a == 0 && b == 0, 0.0, (arg == 0 ? b : -a) / (a * a + b * b)));
  case Op::Min: return select(self > other, 0.0, select(a == b, 0.5 * g, g));
  case Op::Max: return select(self < other, 0.0, select(a == b, 0.5 * g, g));
  default: throw Error(fmt::format("{} has no derivative", info(e->op).name));
  }
}

} // namespace

Expr scaled(const Expr& g, const Expr& factor) {
  return is_always_finite(factor) ? g * factor : multiply_no_nan(g, factor);
}

Expr divided(const Expr& g, const Expr& divisor) {
  return divisor->op == Op::Const && std::isnormal(divisor->value.real) ? g / divisor : scaled(g, 1.0 / divisor);
}

Expr Adjoint::masked() const { return select(guard, value, 0.0); }

bool carries_gradient(const Expr& e, std::size_t arg) {
  switch (e->op) {
  case Op::Read:
  case Op::StopGradient:
  case Op::Floor:
  case Op::Round: return false;
  case Op::Select: return arg > 0;
  // Rounding to an integer is flat. Integers made by bit_cast are followed, so that their use is reported.
  case Op::Cast: return is_float(e->args[0].type()) ? is_float(e->type) : e->type != boolean;
  default: return !info(e->op).gives_bool;
  }
}

Adjoint pull_back(const Expr& e, std::size_t arg, const Expr& result, const Adjoint& adjoint) {
  if (!is_float(e->args[arg].type())) throw Error("bit_cast has no derivative");
  if (e->op == Op::Cast) return {adjoint.guard, cast(adjoint.value, computed_type(e->args[0].type()))};
  if (e->op == Op::Select) return {adjoint.guard && (arg == 1 ? e->args[0] : !e->args[0]), adjoint.value};
  if (e->op == Op::Relu) return {adjoint.guard, select(result <= 0, 0.0, adjoint.value)};
  return {adjoint.guard, chain_rule(e, arg, result, adjoint.value)};
}

Adjoint add(const Adjoint& a, const Adjoint& b) {
  if (same(a.guard, b.guard)) return {a.guard, a.value + b.value};
  return {a.guard || b.guard, a.masked() + b.masked()};
}

} // namespace halograd::ir
