#include "dsl/import/operators/table.h"
#include "halograd/nn.h"

#include <cmath>

namespace halograd::operators {
namespace {

using Unary = Tensor (*)(const Operand&);
using Binary = Tensor (*)(const Operand&, const Operand&);

Rule unary(std::string_view name, Unary f) {
  return {name, [f](const Call& call) { return cast(f(call.input(0)), call.input(0).type()); }};
}

Rule binary(std::string_view name, Binary f) {
  return {name, [f](const Call& call) { return f(call.input(0), call.input(1)); }};
}

/// For a formula of each element that takes attributes too.
Rule activation(std::string_view name, const std::function<Expr(const Call&, const Expr&)>& f) {
  return {name, [name, f](const Call& call) {
            const Tensor x = call.input(0);
            return map(name, {x}, [&](const std::vector<Expr>& e) { return cast(f(call, e[0]), x.type()); });
          }};
}

Tensor folded_inputs(const Call& call, Binary f) {
  Tensor total = call.input(0);
  for (int i = 1; i < std::ssize(call.inputs); ++i) total = f(total, call.input(i));
  return total;
}

Rule variadic(std::string_view name, Binary f) {
  return {name, [f](const Call& call) { return folded_inputs(call, f); }};
}

/// A model's integer division rounds towards zero, and halograd's rounds down.
Tensor divide(const Operand& a, const Operand& b) {
  return map("Div", {a, b}, [](const std::vector<Expr>& e) {
    const Expr quotient = e[0] / e[1];
    return quotient.type() == f32 ? quotient
                                  : select((e[0] < 0) != (e[1] < 0) && e[0] % e[1] != 0, quotient + 1, quotient);
  });
}

Results modulo(const Call& call) {
  return map("Mod", {call.input(0), call.input(1)}, [&](const std::vector<Expr>& e) {
    const Expr& a = e[0];
    const Expr& b = e[1];
    if (a.type() != f32) return call.flag("fmod") ? select((a < 0) != (b < 0) && a % b != 0, a % b - b, a % b) : a % b;
    const Expr is_beyond = abs(b) == INFINITY && is_finite(a);
    if (call.flag("fmod")) return select(is_beyond, a, select(a < 0, -(abs(a) % abs(b)), abs(a) % abs(b)));
    return select(is_beyond, select(a == 0 || (a < 0) == (b < 0), a, b), a % b);
  });
}

/// By squaring, since f32 has too few digits for integers.
Expr whole_power(Expr base, const Expr& exponent) {
  constexpr int bits = 6; // any base beyond 1 overflows before the exponent has more
  const Expr used = select(abs(base) <= 1 && exponent != 0, 2 - (exponent & 1), exponent);
  const Expr vanishes = exponent < 0 && abs(base) > 1;
  Expr power = ir::make_number(base.type(), 1);
  for (int bit = 0; bit < bits; ++bit, base = base * base) power = select((used >> bit & 1) != 0, power * base, power);
  return select(vanishes, 0, power);
}

Results power(const Call& call) {
  const Tensor base = call.input(0);
  const std::optional<double> constant = call.folder.only_value(call.input(1));
  return map("Pow", {base, call.input(1)}, [&](const std::vector<Expr>& e) {
    if (base.type() == f32) return pow(e[0], constant ? Expr(*constant) : cast(e[1], f32));
    const Expr real = cast(e[1], f32);
    return select(real == floor(real), whole_power(e[0], cast(e[1], i64)),
                  cast(pow(cast(e[0], f32), real), base.type()));
  });
}

Results shift_bits(const Call& call) {
  const bool goes_left = call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  const Type& type = call.value(0).type;
  const auto bits = static_cast<std::int64_t>(
      std::bit_width(static_cast<std::uint64_t>(type.range.high) - static_cast<std::uint64_t>(type.range.low)));
  return map("BitShift", {call.input(0), call.input(1)}, [&](const std::vector<Expr>& e) {
    const Expr beyond = cast(goes_left ? Expr(0) : select(e[0] < 0, -1, 0), type.held);
    return select(e[1] < 0 || e[1] >= bits, beyond, goes_left ? e[0] << e[1] : e[0] >> e[1]);
  });
}

Results clip(const Call& call) {
  Tensor x = call.input(0);
  if (call.has(1)) x = select(x < call.input(1), call.input(1), x);
  return call.has(2) ? select(x > call.input(2), call.input(2), x) : x;
}

Value converted(const Value& x, const Type& type) {
  if (x.kind != Value::Kind::Dense) return Value::empty(x.shape(), type);
  if (x.type.held == type.held && x.type.range.within(type.range)) {
    Value same = x;
    same.type = type;
    same.is_typed = true;
    return same;
  }
  // A float goes through i32, as in C, where halograd's own cast to a byte would saturate.
  return {x.type.held == f32 && type.held == u8 ? cast(x.tensor, i32) : x.tensor, type};
}

Results reinterpret(const Call& call) {
  const Type type = call.type("to");
  const std::string name = Type::name_of(call.integer("to"));
  const Value& x = call.value(0);
  if (name == "f32" || (x.type.held == f32 && (name == "i32" || name == "u32")))
    return Value(bit_cast(call.input(0), type.held), type);
  if (x.type.held == f32 || type.held == f32) fail("halograd holds every float as f32, so only that has bits to cast");
  return Value(call.input(0), type);
}

Expr gelu_of(const Call& call, const Expr& x) {
  return call.choice("approximate", {"none", "tanh"}) == "tanh" ? gelu_tanh(x) : gelu(x);
}
Expr swish_of(const Call& call, const Expr& x) { return x * sigmoid(call.real("alpha", 1) * x); }

Rule gated(std::string_view name, Expr (*gate)(const Call&, const Expr&)) {
  return {name, [name, gate](const Call& call) {
            return map(name, {call.input(0), call.input(1)},
                       [&](const std::vector<Expr>& e) { return gate(call, e[0]) * e[1]; });
          }};
}

/// A file that was exported for training has its dropout only in the entry points that train.
Results drop_out(const Call& call) {
  const Tensor x = call.input(0);
  const Tensor all = full(x.shape(), true);
  const std::optional<double> mode = call.has(2) ? call.folder.only_value(call.input(2)) : 0;
  if (mode == 0) return Tensors{x, all};
  const Tensor ratio = call.has(1) ? call.scalar(1) : full({}, 0.5);
  const Tensor drops = mode ? call.step.training() : call.scalar(2);
  const Tensor kept = uniform(x.shape(), call.step.random_key()) >= ratio;
  return Tensors{select(drops, select(kept, x * (1.0 / (1.0 - ratio)), 0.0), x), select(drops, kept, all)};
}

Rule random(std::string_view name, bool is_normal, bool takes_input) {
  return {name, [=](const Call& call) {
            const Numbers extents = call.integers("shape");
            const Shape shape = takes_input ? call.input(0).shape() : Shape(extents.begin(), extents.end());
            const Tensor key = call.step.random_key();
            if (is_normal) return normal(shape, key) * call.real("scale", 1) + call.real("mean", 0);
            return uniform(shape, key) * (call.real("high", 1) - call.real("low", 0)) + call.real("low", 0);
          }};
}

} // namespace

Rules elementwise_rules() {
  return {
      unary("Abs", abs),
      unary("Acos", acos),
      unary("Acosh", acosh),
      unary("Asin", asin),
      unary("Asinh", asinh),
      unary("Atan", atan),
      unary("Atanh", atanh),
      unary("BitwiseNot", operator~),
      unary("Ceil", ceil),
      unary("Cos", cos),
      unary("Cosh", cosh),
      unary("Erf", erf),
      unary("Exp", exp),
      unary("Expm1", expm1),
      unary("Floor", floor),
      unary("HardSwish", hardswish),
      unary("Log", log),
      unary("Log1p", log1p),
      unary("Mish", mish),
      unary("Neg", operator-),
      unary("Not", operator!),
      unary("Round", round),
      unary("Sigmoid", sigmoid),
      unary("Sign", sign),
      unary("Sin", sin),
      unary("Sinh", sinh),
      unary("Softplus", softplus),
      unary("Sqrt", sqrt),
      unary("Tan", tan),
      unary("Tanh", tanh),
      binary("Add", operator+),
      binary("Sub", operator-),
      binary("Mul", operator*),
      binary("Div", divide),
      binary("And", operator&&),
      binary("Or", operator||),
      binary("Xor", operator^),
      binary("BitwiseAnd", operator&),
      binary("BitwiseOr", operator|),
      binary("BitwiseXor", operator^),
      binary("Equal", operator==),
      binary("Less", operator<),
      binary("LessOrEqual", operator<=),
      binary("Greater", operator>),
      binary("GreaterOrEqual", operator>=),
      variadic("Max", maximum),
      variadic("Min", minimum),
      variadic("Sum", operator+),
      {"Mean", [](const Call& c) { return folded_inputs(c, operator+) / static_cast<double>(c.inputs.size()); }},
      {"Mod", modulo},
      {"Pow", power},
      {"BitShift", shift_bits},
      {"Clip", clip},
      {"BitCast", reinterpret},
      {"Cast", [](const Call& c) { return converted(c.value(0), c.type("to")); }},
      {"CastLike", [](const Call& c) { return converted(c.value(0), c.value(1).type); }},
      {"Identity", [](const Call& c) { return c.inputs.empty() ? Value() : c.inputs[0]; }},
      {"Where", [](const Call& c) { return select(c.input(0), c.input(1), c.input(2)); }},
      {"PRelu", [](const Call& c) { return select(c.input(0) >= 0, c.input(0), c.input(0) * c.input(1)); }, {1}},
      {"IsNaN", [](const Call& c) { return c.input(0) != c.input(0); }}, // NOLINT(misc-redundant-expression)
      {"IsInf",
       [](const Call& c) {
         return (c.input(0) == INFINITY && c.flag("detect_positive", true)) ||
                (c.input(0) == -INFINITY && c.flag("detect_negative", true));
       }},
      activation("Relu", [](const Call&, const Expr& x) { return x.type() == f32 ? relu(x) : maximum(x, 0); }),
      activation("Reciprocal", [](const Call&, const Expr& x) { return 1.0 / x; }),
      activation("Softsign", [](const Call&, const Expr& x) { return x / (1 + abs(x)); }),
      activation("Celu",
                 [](const Call& c, const Expr& x) {
                   return select(x > 0, x, c.real("alpha", 1) * expm1(x / c.real("alpha", 1)));
                 }),
      activation("Elu", [](const Call& c, const Expr& x) { return select(x > 0, x, c.real("alpha", 1) * expm1(x)); }),
      activation("Selu",
                 [](const Call& c, const Expr& x) {
                   return c.real("gamma", 1.0507009873554805) *
                          select(x > 0, x, c.real("alpha", 1.6732632423543772) * expm1(x));
                 }),
      activation("HardSigmoid",
                 [](const Call& c, const Expr& x) {
                   return clamp(c.real("alpha", 0.2) * x + c.real("beta", 0.5), Expr(0.0), Expr(1.0));
                 }),
      activation("LeakyRelu", [](const Call& c, const Expr& x) { return leaky_relu(x, Expr(c.real("alpha", 0.01))); }),
      activation("ThresholdedRelu",
                 [](const Call& c, const Expr& x) { return select(x > c.real("alpha", 1), x, 0.0); }),
      activation("Shrink",
                 [](const Call& c, const Expr& x) {
                   return select(abs(x) > c.real("lambd", 0.5), x - sign(x) * c.real("bias", 0), 0.0);
                 }),
      activation("Gelu", gelu_of),
      activation("Swish", swish_of),
      gated("GeGLU", gelu_of),
      gated("SwiGLU", swish_of),
      {"Dropout", drop_out},
      random("RandomNormal", true, false),
      random("RandomNormalLike", true, true),
      random("RandomUniform", false, false),
      random("RandomUniformLike", false, true),
      {"Bernoulli",
       [](const Call& c) {
         return Value(uniform(c.input(0).shape(), c.step.random_key()) < c.input(0), c.type("dtype"));
       }},
  };
}

} // namespace halograd::operators
