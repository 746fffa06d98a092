#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "halograd/types.h"

namespace halograd::ir {

// clang-format off
enum class Op : std::uint8_t {
  Const, Index, Read,
  Cast, BitCast, StopGradient, Select,
  Neg, Abs, Not, Relu, Floor, Round, IsFinite,
  Exp, Expm1, Log, Log1p, Sqrt, Tanh, Sigmoid, Erf, Sin, Cos,
  Add, Sub, Mul, MulNoNan, Div, Mod, Pow, Atan2, Min, Max,
  Less, LessEqual, Equal,
  And, Or, Xor, ShiftLeft, ShiftRight,
};
// clang-format on

/// MulNoNan is zero wherever its first factor is, even if the second is NaN or infinite.
inline bool is_product(Op op) { return op == Op::Mul || op == Op::MulNoNan; }

enum class Reducer : std::uint8_t { None, Sum, Max, Min };

/// The element types that an operation takes.
enum class Operands : std::uint8_t { Any, Number, Real, Bits, Integer };

struct OpInfo {
  std::string_view name;
  int arity; ///< -1 for a read, which takes one index an axis
  Operands operands;
  bool gives_bool;
  int cost; ///< rough vector instructions, for fusion and default schedules
};

const OpInfo& info(Op op);
Op parse_op(std::string_view name);
std::string_view to_string(Reducer reducer);
Reducer parse_reducer(std::string_view name);

/// One element. f32 values are held in float64 `real`; every other type is in `integer`.
struct Scalar {
  double real = 0;
  std::int64_t integer = 0;
};

/// The meaning of every operation but the first three, shared by constant folding and the interpreter.
/// `from` is the type of the last argument.
Scalar evaluate(Op op, DType result, DType from, std::span<const Scalar> args);

/// The operation that folds an element into a running result, and the result of folding nothing.
Op combiner(Reducer reducer);
Scalar identity(Reducer reducer, DType type);

/// An inclusive range of integers.
struct Range {
  std::int64_t low = 0;
  std::int64_t high = 0;

  bool within(Range other) const { return low >= other.low && high <= other.high; }
};

Range range_of(DType type);
std::int64_t floor_div(std::int64_t a, std::int64_t b);
inline std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return -floor_div(-a, b); }

} // namespace halograd::ir
