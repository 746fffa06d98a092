// Elementwise operators, products, reductions and norms.

#include <set>

#include "dsl/import/tflite/operators.h"

namespace halograd::detail {
namespace {

using schema::Options;

/// Broadcasting lines up the last axes, so the batch axes have to be lined up too.
std::vector<Tensor> aligned(const Call& call, int count) {
  std::vector<Tensor> all(count);
  for (int i = 0; i < count; ++i) all[i] = call.input(i);
  const int rank = std::ranges::max(all, {}, &Tensor::rank).rank();
  for (Tensor& x : all) {
    call.mixes_rows_if(x.dim(0) != 1 && x.rank() < rank);
    x = with_rank(x, rank);
  }
  return all;
}

OperatorRule unary(std::string_view name, Tensor (*f)(const Operand&)) {
  return {name, [f](const Call& call) { return f(call.input(0)); }};
}

OperatorRule unary(std::string_view name, const char* shared) {
  return {name, [shared](const Call& call) { return call.apply(shared, {call.input(0)}); }};
}

OperatorRule binary(std::string_view name, const char* shared, Options kind = Options::NONE) {
  return {
      name, [shared, kind](const Call& call) {
        const std::vector<Tensor> x = aligned(call, 2);
        return activated(call.apply(shared, {x[0], x[1]}), call.options<schema::ActivationOptions>(kind).activation());
      }};
}

/// For an operator that is a shared one and then a function of each element.
OperatorRule binary_then(std::string_view name, const char* shared, Tensor (*f)(const Operand&)) {
  return {name, [first = binary(name, shared).apply, f](const Call& call) { return f(first(call).tensors[0]); }};
}

OperatorRule reducer(std::string_view name, const char* shared) {
  return {name, [shared](const Call& call) {
            const Tensor x = call.input(0);
            std::set<int> axes;
            for (const std::int64_t axis : call.integers(1)) axes.insert(call.axis_along(x, axis));
            const bool keep = call.options<schema::FlagOptions>(Options::Reducer).first() != 0;
            return axes.empty()
                       ? x
                       : call.apply(shared, {x}, {{"axes", Numbers(axes.begin(), axes.end())}, {"keepdims", keep}});
          }};
}

/// For operators on the last axis, which must not be the batch.
Tensor with_own_axis(const Call& call) {
  Tensor x = call.input(0);
  if (x.rank() < 2) fail("its input is a scalar");
  call.axis_along(x, -1);
  return x;
}

Results fully_connected(const Call& call) {
  const auto& options = call.options<schema::DenseOptions>(Options::Dense);
  if (options.weight_format() != 0) fail("its weights are in a shuffled format");
  Tensor x = with_own_axis(call);
  const Tensor weights = call.input(1);
  if (weights.rank() != 3) fail("its weights are not a matrix");
  if (options.keep_dims() == 0) x = with_example_shape(x, {-1, weights.dim(2)});
  Tensor y =
      weights.dim(0) == 1 ? linear(x, call.fixed(1)) : matmul(x, with_rank(transpose(weights), std::max(x.rank(), 3)));
  if (call.has(2)) y = y + with_rank(with_example_shape(call.input(2), {weights.dim(1)}), y.rank());
  return activated(y, options.activation());
}

Results batch_matmul(const Call& call) {
  const auto& options = call.options<schema::FlagOptions>(Options::BatchMatmul);
  if (call.input(0).rank() < 3 || call.input(1).rank() < 3) fail("both inputs need two axes or more");
  const std::vector<Tensor> x = aligned(call, 2);
  return call.apply("MatMul",
                    {options.first() != 0 ? transpose(x[0]) : x[0], options.second() != 0 ? transpose(x[1]) : x[1]});
}

Results prelu(const Call& call) {
  const std::vector<Tensor> x = aligned(call, 2);
  return call.apply("PRelu", {x[0], x[1]});
}

Results selecting(const Call& call) {
  const std::vector<Tensor> x = aligned(call, 3);
  return call.apply("Where", {x[0], x[1], x[2]});
}

/// The older SELECT, whose condition has the shape of the choices, or one element for each of their rows.
Results selecting_rows(const Call& call) {
  Tensor condition = call.input(0);
  while (condition.rank() < call.input(1).rank()) condition = unsqueeze(condition, condition.rank());
  return call.apply("Where", {condition, call.input(1), call.input(2)});
}

Results arg_max(const Call& call) {
  const Tensor x = call.input(0);
  return cast(call.apply("ArgMax", {x}, {{"axis", call.axis_along(x, one_integer(call, 1))}, {"keepdims", 0}}),
              call.declared_type());
}

Results add_all(const Call& call) {
  Tensor total = call.input(0);
  for (int i = 1; i < call.input_count(); ++i)
    total = total + with_example_shape(call.input(i), part(total.shape(), 1));
  return total;
}

Results l2_normalization(const Call& call) {
  const Tensor x = with_own_axis(call);
  return activated(x / sqrt(maximum(sum(square(x), -1, keep_dims), 1e-12)),
                   call.options<schema::ActivationOptions>(Options::L2Norm).activation());
}

Results instance_norm(const Call& call) {
  const auto& options = call.options<schema::NormOptions>(Options::InstanceNorm);
  const Tensor x = call.input(0);
  if (x.rank() != 5) fail("its input is not [images, height, width, channels]");
  const Tensor y = standardize(x, {2, 3}, flatten(call.fixed(1)), flatten(call.fixed(2)), options.epsilon()).value;
  return activated(y, options.activation());
}

Results root_mean_square_norm(const Call& call) {
  const Tensor x = with_own_axis(call);
  return rms_norm(x, {}, call.options<schema::RealOptions>(Options::RmsNorm).value()) * flatten(call.fixed(1));
}

} // namespace

Tensor activated(const Tensor& x, int activation) {
  switch (activation) {
  case 0: return x;
  case 1: return relu(x);
  case 2: return select(x <= -1, -1.0, select(x >= 1, 1.0, x));
  case 3: return relu6(x);
  case 4: return tanh(x);
  default: fail(fmt::format("its fused activation {} is not supported", activation));
  }
}

std::vector<OperatorRule> arithmetic_rules() {
  return {
      binary("ADD", "Add", Options::Add),
      binary("SUB", "Sub", Options::Sub),
      binary("MUL", "Mul", Options::Mul),
      binary("DIV", "Div", Options::Div),
      binary("POW", "Pow"),
      binary("MAXIMUM", "Max"),
      binary("MINIMUM", "Min"),
      binary_then("SQUARED_DIFFERENCE", "Sub", square),
      binary("LESS", "Less"),
      binary("LESS_EQUAL", "LessOrEqual"),
      binary("GREATER", "Greater"),
      binary("GREATER_EQUAL", "GreaterOrEqual"),
      binary("EQUAL", "Equal"),
      binary_then("NOT_EQUAL", "Equal", operator~),
      unary("ABS", "Abs"),
      unary("COS", "Cos"),
      unary("ELU", "Elu"),
      unary("EXP", "Exp"),
      unary("HARD_SWISH", "HardSwish"),
      unary("LOG", "Log"),
      unary("LOGISTIC", "Sigmoid"),
      unary("NEG", "Neg"),
      unary("RELU", "Relu"),
      unary("RELU6", relu6),
      unary("RSQRT", rsqrt),
      unary("SIN", "Sin"),
      unary("SQRT", "Sqrt"),
      unary("SQUARE", square),
      unary("TANH", "Tanh"),
      reducer("MEAN", "ReduceMean"),
      reducer("SUM", "ReduceSum"),
      reducer("REDUCE_MAX", "ReduceMax"),
      reducer("REDUCE_MIN", "ReduceMin"),
      reducer("REDUCE_PROD", "ReduceProd"),
      {"ARG_MAX", arg_max},
      {"SELECT", selecting_rows},
      {"SELECT_V2", selecting},
      {"RELU_N1_TO_1", [](const Call& c) { return activated(c.input(0), 2); }},
      {"LEAKY_RELU",
       [](const Call& c) {
         return c.apply("LeakyRelu", {c.input(0)},
                        {{"alpha", c.options<schema::RealOptions>(Options::LeakyRelu).value()}});
       }},
      {"GELU",
       [](const Call& c) {
         return c.apply(
             "Gelu", {c.input(0)},
             {{"approximate", c.options<schema::FlagOptions>(Options::Gelu).first() != 0 ? "tanh" : "none"}});
       }},
      {"SOFTMAX",
       [](const Call& c) {
         return c.apply("Softmax", {with_own_axis(c) * c.options<schema::RealOptions>(Options::Softmax).value()});
       }},
      {"LOG_SOFTMAX", [](const Call& c) { return c.apply("LogSoftmax", {with_own_axis(c)}); }},
      {"CAST", [](const Call& c) { return cast(c.input(0), c.declared_type()); }},
      {"ADD_N", add_all},
      {"PRELU", prelu, {1}},
      {"FULLY_CONNECTED", fully_connected, {1, 2}, {{2, 1}}},
      {"BATCH_MATMUL", batch_matmul, {0, 1}},
      {"L2_NORMALIZATION", l2_normalization},
      {"INSTANCE_NORM", instance_norm, {1, 2}},
      {"RMS_NORM", root_mean_square_norm, {1}},

  };
}

} // namespace halograd::detail
