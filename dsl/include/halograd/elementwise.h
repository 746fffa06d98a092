#pragma once

// Operators and maths functions. Each has two forms. The one on `Expr` serves the body of `compute`. The one on
// `Operand` takes whole tensors and C++ numbers, and broadcasts them as NumPy and PyTorch do.

#include "halograd/tensor.h"

namespace halograd {

/// A tensor or a number. Both convert to it, so you never write one yourself. It also records the source line for error
/// messages.
struct Operand {
  Operand(Tensor value, Location where = Location::here()) : tensor(std::move(value)), where(where) {}
  template <class T>
  requires std::is_arithmetic_v<T> Operand(T value, Location where = Location::here()) : literal(value), where(where) {}

  Tensor tensor;
  Expr literal;
  Location where;
};

/// Makes an elementwise operator of your own. It broadcasts the operands together, and calls `f` on one element of
/// each. Errors start with `name`.
Tensor map(std::string_view name, const std::vector<Operand>& operands,
           const std::function<Expr(const std::vector<Expr>&)>& f);

/// Converts every element, like PyTorch's `to(dtype)`. From a float to an integer it rounds towards zero and saturates,
/// and NaN gives the type's lowest value. Between floats it rounds to the nearest, and passes the gradient on.
Tensor cast(const Tensor& x, DType type, Location where = Location::here());
/// The same bits as another type of 8, 32 or 64 bits, like PyTorch's `view(dtype)`. It has no derivative.
Tensor bit_cast(const Tensor& x, DType type, Location where = Location::here());

// Internal: one line gives both forms of a function. `formula` uses the expressions `a`, `b` and `c`.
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

// # Arithmetic

/// On integers `%` takes the divisor's sign, as in NumPy, and is 0 for a divisor of 0.
HALOGRAD_UNARY(operator-, apply(ir::Op::Neg, {a}))
HALOGRAD_BINARY(operator+, apply(ir::Op::Add, {a, b}))
HALOGRAD_BINARY(operator-, apply(ir::Op::Sub, {a, b}))
HALOGRAD_BINARY(operator*, apply(ir::Op::Mul, {a, b}))
HALOGRAD_BINARY(operator%, apply(ir::Op::Mod, {a, b}))

/// Divides two elements. Between integers, such as indices, it rounds down, and dividing by 0 gives 0.
inline Expr operator/(const Expr& a, const Expr& b) { return apply(ir::Op::Div, {a, b}); }
/// Divides tensors. It fails if both are integers, where C++ and NumPy disagree on the result. Use `floor_divide`, or
/// `cast` one side to f32.
Tensor operator/(const Operand& a, const Operand& b);

/// `a += b` is `a = a + b`. It changes only this C++ variable, and no copy of it; to change a variable of the step, use
/// `assign`.
inline Tensor& operator+=(Tensor& a, const Operand& b) { return a = Operand(a, b.where) + b; }
inline Tensor& operator-=(Tensor& a, const Operand& b) { return a = Operand(a, b.where) - b; }
inline Tensor& operator*=(Tensor& a, const Operand& b) { return a = Operand(a, b.where) * b; }
inline Tensor& operator/=(Tensor& a, const Operand& b) { return a = Operand(a, b.where) / b; }
inline Expr& operator+=(Expr& a, const Expr& b) { return a = a + b; }
inline Expr& operator-=(Expr& a, const Expr& b) { return a = a - b; }
inline Expr& operator*=(Expr& a, const Expr& b) { return a = a * b; }
inline Expr& operator/=(Expr& a, const Expr& b) { return a = a / b; }

// # Bits, logic and comparisons

/// Bitwise operators on integers. The first four also take booleans.
HALOGRAD_UNARY(operator~, apply(ir::Op::Not, {a}))
HALOGRAD_BINARY(operator&, apply(ir::Op::And, {a, b}))
HALOGRAD_BINARY(operator|, apply(ir::Op::Or, {a, b}))
HALOGRAD_BINARY(operator^, apply(ir::Op::Xor, {a, b}))
HALOGRAD_BINARY(operator<<, apply(ir::Op::ShiftLeft, {a, b}))
HALOGRAD_BINARY(operator>>, apply(ir::Op::ShiftRight, {a, b}))

/// Logical operators. They take any value other than 0 as true, give booleans, and do not short-circuit.
HALOGRAD_UNARY(operator!, ~cast(a, boolean))
HALOGRAD_BINARY(operator&&, cast(a, boolean) & cast(b, boolean))
HALOGRAD_BINARY(operator||, cast(a, boolean) | cast(b, boolean))
/// Comparisons, which give booleans. Every comparison with NaN is false, except `!=`.
HALOGRAD_BINARY(operator<, apply(ir::Op::Less, {a, b}))
HALOGRAD_BINARY(operator<=, apply(ir::Op::LessEqual, {a, b}))
HALOGRAD_BINARY(operator>, apply(ir::Op::Less, {b, a}))
HALOGRAD_BINARY(operator>=, apply(ir::Op::LessEqual, {b, a}))
HALOGRAD_BINARY(operator==, apply(ir::Op::Equal, {a, b}))
HALOGRAD_BINARY(operator!=, ~apply(ir::Op::Equal, {a, b}))

/// `b` where `a` holds and `c` elsewhere, like `torch.where`. The branch that is not taken gets no gradient, and inside
/// `compute` it may read out of range. That does not cover reads inside a `sum`, `max` or `min` in the branch, so put
/// the `select` in the reduction's body.
HALOGRAD_TERNARY(select, apply(ir::Op::Select, {a, b, c}))

// # Maths

/// `a` as f32, unless it is f64.
HALOGRAD_UNARY(to_real, cast(a, real_type(a.type())))
/// The smaller and the larger of two values. NaN in either gives NaN. To reduce a tensor, use `min` and `max`.
HALOGRAD_BINARY(minimum, apply(ir::Op::Min, {a, b}))
HALOGRAD_BINARY(maximum, apply(ir::Op::Max, {a, b}))
/// `a` limited to [b, c]. The gradient goes to `a` at the limits too, as in PyTorch.
HALOGRAD_TERNARY(clamp, select(a < b, b, select(a > c, c, a)))
/// `a` to the power `b`.
HALOGRAD_BINARY(pow, apply(ir::Op::Pow, {a, b}))

/// The magnitude, the sign as -1, 0 or 1, and rounding down and up.
HALOGRAD_UNARY(abs, apply(ir::Op::Abs, {a}))
HALOGRAD_UNARY(sign, cast(a > 0, a.type()) - cast(a < 0, a.type()))
HALOGRAD_UNARY(floor, apply(ir::Op::Floor, {a}))
HALOGRAD_UNARY(ceil, -floor(-a))
/// The quotient, rounded down. On integers, dividing by 0 gives 0.
HALOGRAD_BINARY(floor_divide, is_float((a / b).type()) ? floor(a / b) : a / b)
/// `a * b`, but 0 wherever `a` is 0, even if `b` is NaN or infinite. It suits weights and masks.
HALOGRAD_BINARY(multiply_no_nan, apply(ir::Op::MulNoNan, {a, b}))
/// Rounds to the nearest whole number. Halves round to even, as in PyTorch.
HALOGRAD_UNARY(round, apply(ir::Op::Round, {a}))
/// As the PyTorch functions of these names.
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
HALOGRAD_UNARY(tan, sin(a) / cos(a))
HALOGRAD_BINARY(atan2, apply(ir::Op::Atan2, {a, b}))
HALOGRAD_UNARY(atan, atan2(a, Expr(1.0)))
HALOGRAD_UNARY(asin, atan2(a, sqrt((1.0 - a) * (1.0 + a))))
HALOGRAD_UNARY(acos, atan2(sqrt((1.0 - a) * (1.0 + a)), a))
HALOGRAD_UNARY(sinh, 0.5 * (expm1(a) - expm1(-to_real(a))))
HALOGRAD_UNARY(cosh, 0.5 * (exp(a) + exp(-to_real(a))))
HALOGRAD_UNARY(asinh, select(abs(a) > 1e9, sign(a) * (log(abs(a)) + 0.6931471805599453),
                             select(a < 0, -1.0, 1.0) *
                                 log1p(select(a < 0, -1.0, 1.0) * a + a * (a / (1 + sqrt(1.0 + square(to_real(a))))))))
HALOGRAD_UNARY(acosh, log1p(a - 1.0 + sqrt(a - 1.0) * sqrt(a + 1.0)))
HALOGRAD_UNARY(atanh, 0.5 * (log1p(a) - log1p(-to_real(a))))
/// True where `a` is neither NaN nor infinite.
HALOGRAD_UNARY(is_finite, apply(ir::Op::IsFinite, {a}))
/// The value of `a`, treated as a constant by `grad`, like PyTorch's `detach`.
HALOGRAD_UNARY(stop_gradient, apply(ir::Op::StopGradient, {a}))

// # Activations

/// max(a, 0), and that limited to 6.
HALOGRAD_UNARY(relu, apply(ir::Op::Relu, {a}))
HALOGRAD_UNARY(relu6, select(a <= 0, 0.0, select(a >= 6, 6.0, a)))
/// `a` where it is positive, and `a * b` elsewhere. The slope `b` has no default (PyTorch's is 0.01), and may be a
/// parameter, which makes a PReLU.
HALOGRAD_BINARY(leaky_relu, select(a > 0, a, (a * b)))
/// As in `torch.nn.functional`, with its default settings: alpha is 1 for `elu`, `softplus` has beta 1 and threshold
/// 20, and `gelu` is the exact form.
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
