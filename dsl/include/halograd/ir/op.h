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
  Pair, PairDot,
};
// clang-format on

/// MulNoNan is zero wherever its first factor is, even if the second is NaN or infinite. Only kernels have the last two
/// operations: Pair rounds two f32 to bf16 and joins them in a u32, and PairDot is the f32 dot product of two of those.
inline bool is_product(Op op) { return op == Op::Mul || op == Op::MulNoNan || op == Op::PairDot; }

enum class Reducer : std::uint8_t { None, Sum, Max, Min };

/// The element types that an operation takes.
enum class Operands : std::uint8_t { Any, Number, Real, Bits, Integer, OnlyInKernels };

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

/// One element. Floats are held in float64 `real`; every other type is in `integer`.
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
/// Whether a float is still finite when it is stored as `type`.
bool is_finite_as(DType type, double value);
std::int64_t floor_div(std::int64_t a, std::int64_t b);
inline std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return -floor_div(-a, b); }

} // namespace halograd::ir
