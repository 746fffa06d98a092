#pragma once

// Operators and maths functions. Each works on an Expr, and on whole Tensors with NumPy's broadcasting.

#include "halograd/tensor.h"

namespace halograd {

/// A tensor or a number, with the line where it was used: C++ operators cannot take a Location themselves.
struct Operand {
  Operand(Tensor value, Location where = Location::here()) : tensor(std::move(value)), where(where) {}
  template <class T>
  requires std::is_arithmetic_v<T> Operand(T value, Location where = Location::here()) : literal(value), where(where) {}

  Tensor tensor;
  Expr literal;
  Location where;
};

/// Broadcasts the operands together and calls `f` on one element of each. `name` is for errors.
Tensor map(std::string_view name, const std::vector<Operand>& operands,
           const std::function<Expr(const std::vector<Expr>&)>& f);

Tensor cast(const Tensor& x, DType type, Location where = Location::here());
Tensor bit_cast(const Tensor& x, DType type, Location where = Location::here());

// One line gives both forms of a function. `formula` uses the expressions `a`, `b` and `c`.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define HALOGRAD_UNARY(function, formula)                                                                              \
  inline Expr function(const Expr& a) { return formula; }                                                              \
  inline Tensor function(const Operand& a) {                                                                           \
    return map(#function, {a}, [](const std::vector<Expr>& x) { return function(x[0]); });                             \
  }
#define HALOGRAD_BINARY(function, formula)                                                                             \
  inline Expr function(const Expr& a, const Expr& b) { return formula; }                                               \
  inline Tensor function(const Operand& a, const Operand& b) {                                                         \
    return map(#function, {a, b}, [](const std::vector<Expr>& x) { return function(x[0], x[1]); });                    \
  }
#define HALOGRAD_TERNARY(function, formula)                                                                            \
  inline Expr function(const Expr& a, const Expr& b, const Expr& c) { return formula; }                                \
  inline Tensor function(const Operand& a, const Operand& b, const Operand& c) {                                       \
    return map(#function, {a, b, c}, [](const std::vector<Expr>& x) { return function(x[0], x[1], x[2]); });           \
  }
// NOLINTEND(bugprone-macro-parentheses)

// On integers `%` takes the divisor's sign, as in NumPy, and is 0 for a divisor of 0.
HALOGRAD_UNARY(operator-, apply(ir::Op::Neg, {a}))
HALOGRAD_BINARY(operator+, apply(ir::Op::Add, {a, b}))
HALOGRAD_BINARY(operator-, apply(ir::Op::Sub, {a, b}))
HALOGRAD_BINARY(operator*, apply(ir::Op::Mul, {a, b}))
HALOGRAD_BINARY(operator%, apply(ir::Op::Mod, {a, b}))

/// Between integer indices it rounds down, and dividing by 0 gives 0.
inline Expr operator/(const Expr& a, const Expr& b) { return apply(ir::Op::Div, {a, b}); }
/// Fails if both are integers, where C++ and NumPy disagree on its meaning. Use `floor_divide` or `cast`.
Tensor operator/(const Operand& a, const Operand& b);

HALOGRAD_UNARY(operator~, apply(ir::Op::Not, {a}))
HALOGRAD_BINARY(operator&, apply(ir::Op::And, {a, b}))
HALOGRAD_BINARY(operator|, apply(ir::Op::Or, {a, b}))
HALOGRAD_BINARY(operator^, apply(ir::Op::Xor, {a, b}))
HALOGRAD_BINARY(operator<<, apply(ir::Op::ShiftLeft, {a, b}))
HALOGRAD_BINARY(operator>>, apply(ir::Op::ShiftRight, {a, b}))

HALOGRAD_UNARY(operator!, ~cast(a, boolean))
HALOGRAD_BINARY(operator&&, cast(a, boolean) & cast(b, boolean))
HALOGRAD_BINARY(operator||, cast(a, boolean) | cast(b, boolean))
HALOGRAD_BINARY(operator<, apply(ir::Op::Less, {a, b}))
HALOGRAD_BINARY(operator<=, apply(ir::Op::LessEqual, {a, b}))
HALOGRAD_BINARY(operator>, apply(ir::Op::Less, {b, a}))
HALOGRAD_BINARY(operator>=, apply(ir::Op::LessEqual, {b, a}))
HALOGRAD_BINARY(operator==, apply(ir::Op::Equal, {a, b}))
HALOGRAD_BINARY(operator!=, ~apply(ir::Op::Equal, {a, b}))

/// `b` where `a` holds, else `c`. The branch not taken may read out of range, and gets no gradient.
HALOGRAD_TERNARY(select, apply(ir::Op::Select, {a, b, c}))
HALOGRAD_BINARY(minimum, apply(ir::Op::Min, {a, b}))
HALOGRAD_BINARY(maximum, apply(ir::Op::Max, {a, b}))
/// `a` limited to [b, c]. The gradient goes to `a` at the limits too, as in PyTorch.
HALOGRAD_TERNARY(clamp, select(a < b, b, select(a > c, c, a)))
HALOGRAD_BINARY(pow, apply(ir::Op::Pow, {a, b}))

HALOGRAD_UNARY(abs, apply(ir::Op::Abs, {a}))
HALOGRAD_UNARY(sign, cast(a > 0, a.type()) - cast(a < 0, a.type()))
HALOGRAD_UNARY(floor, apply(ir::Op::Floor, {a}))
HALOGRAD_UNARY(ceil, -floor(-a))
/// The quotient, rounded down. On integers, dividing by 0 gives 0.
HALOGRAD_BINARY(floor_divide, (a / b).type() == f32 ? floor(a / b) : a / b)
/// `a * b`, but 0 wherever `a` is 0, even if `b` is NaN or infinite. It suits weights and masks.
HALOGRAD_BINARY(multiply_no_nan, apply(ir::Op::MulNoNan, {a, b}))
/// Halves round to even.
HALOGRAD_UNARY(round, apply(ir::Op::Round, {a}))
HALOGRAD_UNARY(square, (a * a))
HALOGRAD_UNARY(sqrt, apply(ir::Op::Sqrt, {a}))
HALOGRAD_UNARY(rsqrt, 1.0 / sqrt(a))
HALOGRAD_UNARY(exp, apply(ir::Op::Exp, {a}))
HALOGRAD_UNARY(expm1, apply(ir::Op::Expm1, {a}))
HALOGRAD_UNARY(log, apply(ir::Op::Log, {a}))
HALOGRAD_UNARY(log1p, apply(ir::Op::Log1p, {a}))
HALOGRAD_UNARY(erf, apply(ir::Op::Erf, {a}))
HALOGRAD_UNARY(sin, apply(ir::Op::Sin, {a}))
HALOGRAD_UNARY(cos, apply(ir::Op::Cos, {a}))
HALOGRAD_UNARY(is_finite, apply(ir::Op::IsFinite, {a}))
/// The value of `a`, treated as a constant by `grad`.
HALOGRAD_UNARY(stop_gradient, apply(ir::Op::StopGradient, {a}))

// Activations, with PyTorch's definitions.
HALOGRAD_UNARY(relu, apply(ir::Op::Relu, {a}))
HALOGRAD_UNARY(relu6, select(a <= 0, 0.0, select(a >= 6, 6.0, a)))
HALOGRAD_BINARY(leaky_relu, select(a > 0, a, (a * b)))
HALOGRAD_UNARY(elu, select(a > 0, a, expm1(a)))
HALOGRAD_UNARY(tanh, apply(ir::Op::Tanh, {a}))
HALOGRAD_UNARY(sigmoid, apply(ir::Op::Sigmoid, {a}))
HALOGRAD_UNARY(softplus, select(a > 20, a, log1p(exp(a))))
HALOGRAD_UNARY(log_sigmoid, -softplus(-a))
HALOGRAD_UNARY(silu, (a * sigmoid(a)))
HALOGRAD_UNARY(mish, (a * tanh(softplus(a))))
HALOGRAD_UNARY(hardsigmoid, relu6(a + 3) * (1.0 / 6))
HALOGRAD_UNARY(hardswish, (a * hardsigmoid(a)))
HALOGRAD_UNARY(gelu, 0.5 * a * (1 + erf(a * 0.7071067811865476)))
/// GELU with `approximate="tanh"`, by way of (1 + tanh(u)) / 2 = sigmoid(2u).
HALOGRAD_UNARY(gelu_tanh, (a * sigmoid(a * (1.5957691216057308 + 0.07135481627260025 * (a * a)))))

#undef HALOGRAD_UNARY
#undef HALOGRAD_BINARY
#undef HALOGRAD_TERNARY

} // namespace halograd
