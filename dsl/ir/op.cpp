#include "halograd/ir/op.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "dsl/ir/support.h"
#include "support/half.h"

namespace halograd::ir {
namespace {

using enum Operands;

constexpr auto ops = std::to_array<OpInfo>({
    {"const", 0, Any, false, 0},
    {"index", 0, Any, false, 0},
    {"read", -1, Any, false, 1},
    {"cast", 1, Any, false, 1},
    {"bit_cast", 1, Any, false, 0},
    {"stop_gradient", 1, Any, false, 0},
    {"select", 3, Any, false, 1},
    {"neg", 1, Number, false, 1},
    {"abs", 1, Number, false, 1},
    {"not", 1, Bits, false, 1},
    {"relu", 1, Real, false, 1},
    {"floor", 1, Real, false, 1},
    {"round", 1, Real, false, 1},
    {"is_finite", 1, Real, true, 2},
    {"exp", 1, Real, false, 16},
    {"expm1", 1, Real, false, 24},
    {"log", 1, Real, false, 24},
    {"log1p", 1, Real, false, 32},
    {"sqrt", 1, Real, false, 10},
    {"tanh", 1, Real, false, 20},
    {"sigmoid", 1, Real, false, 24},
    {"erf", 1, Real, false, 24},
    {"sin", 1, Real, false, 36},
    {"cos", 1, Real, false, 36},
    {"add", 2, Number, false, 1},
    {"sub", 2, Number, false, 1},
    {"mul", 2, Number, false, 1},
    {"mul_no_nan", 2, Real, false, 1},
    {"div", 2, Number, false, 8},
    {"mod", 2, Number, false, 10},
    {"pow", 2, Real, false, 100},
    {"atan2", 2, Real, false, 36},
    {"min", 2, Any, false, 1},
    {"max", 2, Any, false, 1},
    {"less", 2, Number, true, 1},
    {"less_equal", 2, Number, true, 1},
    {"equal", 2, Any, true, 1},
    {"and", 2, Bits, false, 1},
    {"or", 2, Bits, false, 1},
    {"xor", 2, Bits, false, 1},
    {"shift_left", 2, Integer, false, 1},
    {"shift_right", 2, Integer, false, 1},
    {"pair", 2, OnlyInKernels, false, 2},
    {"pair_dot", 2, OnlyInKernels, false, 1},
});
static_assert(ops.size() == static_cast<std::size_t>(Op::PairDot) + 1);

constexpr std::array<std::string_view, 4> reducer_names = {"none", "sum", "max", "min"};

Scalar real(double value) { return {.real = value}; }

/// Keeps the low bits, as two's complement does.
Scalar wrap(DType type, std::uint64_t bits) {
  switch (type) {
  case DType::Bool: return {.integer = static_cast<std::int64_t>(bits & 1U)};
  case DType::U8: return {.integer = static_cast<std::uint8_t>(bits)};
  case DType::I8: return {.integer = static_cast<std::int64_t>((bits & 0xFFU) ^ 0x80U) - 0x80};
  case DType::I32: return {.integer = static_cast<std::int32_t>(bits)};
  case DType::U32: return {.integer = static_cast<std::uint32_t>(bits)};
  default: return {.integer = static_cast<std::int64_t>(bits)};
  }
}

Scalar truth(bool value) { return {.integer = value ? 1 : 0}; }

/// f32 keeps all its digits here, as the reference for compiled code. The 16-bit types round.
double rounded_to(DType type, double value) {
  if (type == f16) return widened(as_half(static_cast<float>(value)));
  return type == bf16 ? widened(as_brain_float(static_cast<float>(value))) : value;
}

Scalar convert(DType to, DType from, Scalar x) {
  if (to == boolean) return truth(is_float(from) ? x.real != 0 : x.integer != 0);
  if (is_float(to)) return real(rounded_to(to, is_float(from) ? x.real : static_cast<double>(x.integer)));
  if (!is_float(from)) return wrap(to, x.integer);
  const Range range = range_of(to);
  if (std::isnan(x.real) || x.real <= static_cast<double>(range.low)) return {.integer = range.low};
  if (x.real >= static_cast<double>(range.high)) return {.integer = range.high};
  return {.integer = static_cast<std::int64_t>(x.real)};
}

Scalar reinterpret(DType to, DType from, Scalar x) {
  const std::uint64_t bits = from == f64   ? std::bit_cast<std::uint64_t>(x.real)
                             : from == f32 ? std::bit_cast<std::uint32_t>(static_cast<float>(x.real))
                                           : static_cast<std::uint64_t>(x.integer);
  if (to == f64) return real(std::bit_cast<double>(bits));
  return to == f32 ? real(std::bit_cast<float>(static_cast<std::uint32_t>(bits))) : wrap(to, bits);
}

Scalar pair_of(Scalar low, Scalar high) {
  const auto bits = [](Scalar x) { return std::int64_t{as_brain_float(static_cast<float>(x.real)).bits}; };
  return {.integer = bits(low) | bits(high) << 16};
}

Scalar dot_of_pairs(Scalar a, Scalar b) {
  const auto half = [](Scalar x, int shift) -> double {
    return widened(BrainFloat{static_cast<std::uint16_t>(x.integer >> shift)});
  };
  return real(half(a, 0) * half(b, 0) + half(a, 16) * half(b, 16));
}

Scalar evaluate_real(Op op, double a, double b) {
  switch (op) {
  case Op::Neg: return real(-a);
  case Op::Abs: return real(std::abs(a));
  case Op::Relu: return real(a < 0 ? 0 : a);
  case Op::Floor: return real(std::floor(a));
  case Op::Round: return real(std::nearbyint(a));

  case Op::Exp: return real(std::exp(a));
  case Op::Expm1: return real(std::expm1(a));
  case Op::Log: return real(std::log(a));
  case Op::Log1p: return real(std::log1p(a));
  case Op::Sqrt: return real(std::sqrt(a));
  case Op::Tanh: return real(std::tanh(a));
  case Op::Sigmoid: return real(1 / (1 + std::exp(-a)));
  case Op::Erf: return real(std::erf(a));
  case Op::Sin: return real(std::sin(a));
  case Op::Cos: return real(std::cos(a));
  case Op::Add: return real(a + b);
  case Op::Sub: return real(a - b);
  case Op::Mul: return real(a * b);
  case Op::MulNoNan: return real(a == 0 ? 0 : a * b);
  case Op::Div: return real(a / b);
  case Op::Mod: {
    const double rest = std::fmod(a, b);
    return real(rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest);
  }
  case Op::Pow: return real(std::pow(a, b));
  case Op::Atan2: return real(std::atan2(a, b));
  case Op::Min: return real(a < b || std::isnan(a) ? a : b);
  case Op::Max: return real(a > b || std::isnan(a) ? a : b);
  case Op::Less: return truth(a < b);
  case Op::LessEqual: return truth(a <= b);
  case Op::Equal: return truth(a == b);
  default: throw InternalError(fmt::format("{} of a float", info(op).name));
  }
}

Scalar evaluate_integer(Op op, DType type, std::int64_t a, std::int64_t b) {
  const auto ua = static_cast<std::uint64_t>(a);
  const auto ub = static_cast<std::uint64_t>(b);
  const std::uint64_t shift = ub & static_cast<std::uint64_t>(8 * size_of(type) - 1);
  const auto quotient = [&]() -> std::uint64_t { return b == -1 ? -ua : floor_div(a, b); };
  switch (op) {
  case Op::Neg: return wrap(type, -ua);
  case Op::Abs: return wrap(type, a < 0 ? -ua : ua);
  case Op::Not: return wrap(type, ~ua);
  case Op::Add: return wrap(type, ua + ub);
  case Op::Sub: return wrap(type, ua - ub);
  case Op::Mul: return wrap(type, ua * ub);
  case Op::Div: return wrap(type, b == 0 ? 0 : quotient());
  case Op::Mod: return wrap(type, b == 0 ? 0 : ua - quotient() * ub);
  case Op::Min: return {.integer = std::min(a, b)};
  case Op::Max: return {.integer = std::max(a, b)};
  case Op::Less: return truth(a < b);
  case Op::LessEqual: return truth(a <= b);
  case Op::Equal: return truth(a == b);
  case Op::And: return wrap(type, ua & ub);
  case Op::Or: return wrap(type, ua | ub);
  case Op::Xor: return wrap(type, ua ^ ub);
  case Op::ShiftLeft: return wrap(type, ua << shift);
  case Op::ShiftRight: return {.integer = a >> shift};
  default: throw InternalError(fmt::format("{} of an integer", info(op).name));
  }
}

} // namespace

const OpInfo& info(Op op) { return ops.at(static_cast<std::size_t>(op)); }

Op parse_op(std::string_view name) {
  std::array<std::string_view, ops.size()> names;
  std::ranges::transform(ops, names.begin(), [](const OpInfo& op) { return op.name; });
  return parse_enum<Op>(names, name, "operation");
}

std::string_view to_string(Reducer reducer) { return reducer_names.at(static_cast<std::size_t>(reducer)); }

Reducer parse_reducer(std::string_view name) { return parse_enum<Reducer>(reducer_names, name, "reduction"); }

Scalar evaluate(Op op, DType result, DType from, std::span<const Scalar> args) {
  switch (op) {
  case Op::Cast: return convert(result, from, args[0]);
  case Op::BitCast: return reinterpret(result, from, args[0]);
  case Op::StopGradient: return args[0];
  case Op::IsFinite: return truth(is_finite_as(from, args[0].real));
  case Op::Pair: return pair_of(args[0], args[1]);
  case Op::PairDot: return dot_of_pairs(args[0], args[1]);
  case Op::Select: return args[0].integer != 0 ? args[1] : args[2];
  default:
    return is_float(from) ? evaluate_real(op, args[0].real, args.back().real)
                          : evaluate_integer(op, from, args[0].integer, args.back().integer);
  }
}

Op combiner(Reducer reducer) {
  if (reducer == Reducer::Sum) return Op::Add;
  return reducer == Reducer::Max ? Op::Max : Op::Min;
}

Scalar identity(Reducer reducer, DType type) {
  if (reducer == Reducer::Sum) return {};
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (is_float(type)) return real(reducer == Reducer::Max ? -infinity : infinity);
  return {.integer = reducer == Reducer::Max ? range_of(type).low : range_of(type).high};
}

Range range_of(DType type) {
  switch (type) {
  case DType::Bool: return {0, 1};
  case DType::U8: return {0, UINT8_MAX};
  case DType::I8: return {INT8_MIN, INT8_MAX};
  case DType::I32: return {INT32_MIN, INT32_MAX};
  case DType::U32: return {0, UINT32_MAX};
  default: return {INT64_MIN, INT64_MAX};
  }
}

bool is_finite_as(DType type, double value) {
  return std::abs(value) <= (type == f64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max());
}

std::int64_t floor_div(std::int64_t a, std::int64_t b) {
  const std::int64_t quotient = a / b;
  return a % b != 0 && (a < 0) != (b < 0) ? quotient - 1 : quotient;
}

} // namespace halograd::ir
