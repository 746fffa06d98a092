#include "dsl/autodiff/derivatives.h"

#include <numbers>

#include <fmt/core.h>

#include "halograd/elementwise.h"

namespace halograd::ir {
namespace {

/// The gradient for one argument of an arithmetic operation with result `y`, given the gradient `g` at y.
Expr chain_rule(const Expr& e, std::size_t arg, const Expr& y, const Expr& g) {
  const Expr& a = e->args.front();
  const Expr& b = e->args.back();
  const Expr& self = e->args[arg];
  const Expr& other = arg == 0 ? b : a;
  switch (e->op) {
  case Op::Neg: return -g;
  case Op::Abs: return g * sign(a);
  case Op::Exp: return g * y;
  case Op::Expm1: return g * (y + 1);
  case Op::Log: return g / a;
  case Op::Log1p: return g / (a + 1);
  case Op::Sqrt: return g * 0.5 / y;
  case Op::Tanh: return g * (1 - y * y);
  case Op::Sigmoid: return g * (y * (1 - y));
  case Op::Erf: return g * (2 * std::numbers::inv_sqrtpi * exp(-(a * a)));
  case Op::Sin: return g * cos(a);
  case Op::Cos: return -(g * sin(a));
  case Op::Add: return g;
  case Op::Sub: return arg == 0 ? g : -g;
  case Op::Mul: return g * other;
  case Op::Div: return arg == 0 ? g / b : -(g * y / b);
  case Op::Mod: return arg == 0 ? g : -(g * floor(a / b));
  case Op::Pow: return arg == 0 ? select(b == 0, 0.0, g * b * pow(a, b - 1)) : select(a == 0, 0.0, g * y * log(a));
  case Op::Min: return select(self > other, 0.0, select(a == b, 0.5 * g, g));
  case Op::Max: return select(self < other, 0.0, select(a == b, 0.5 * g, g));
  default: throw Error(fmt::format("{} has no derivative", info(e->op).name));
  }
}

} // namespace

Expr Adjoint::masked() const { return select(guard, value, 0.0); }

bool carries_gradient(const Expr& e, std::size_t arg) {
  switch (e->op) {
  case Op::Read:
  case Op::StopGradient:
  case Op::Floor:
  case Op::Round: return false;
  case Op::Select: return arg > 0;
  // Rounding to an integer is flat. Integers made by bit_cast are followed, so that their use is reported.
  case Op::Cast: return e->args[0].type() != f32 && e->type != boolean;
  default: return !info(e->op).gives_bool;
  }
}

Adjoint pull_back(const Expr& e, std::size_t arg, const Expr& result, const Adjoint& adjoint) {
  if (e->args[arg].type() != f32) throw Error("bit_cast has no derivative");
  if (e->op == Op::Select) return {adjoint.guard && (arg == 1 ? e->args[0] : !e->args[0]), adjoint.value};
  if (e->op == Op::Relu) return {adjoint.guard, select(result <= 0, 0.0, adjoint.value)};
  return {adjoint.guard, chain_rule(e, arg, result, adjoint.value)};
}

Adjoint add(const Adjoint& a, const Adjoint& b) {
  if (same(a.guard, b.guard)) return {a.guard, a.value + b.value};
  return {a.guard || b.guard, a.masked() + b.masked()};
}

} // namespace halograd::ir
