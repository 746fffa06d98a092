#include "test/support/operators.h"

namespace halograd::testing {
namespace {

using X = const std::vector<Tensor>&;

Tensor activations(X x) {
  const Tensor a = 4 * x[0];
  return stack({relu(a), relu6(2 * a), leaky_relu(a, 0.1), elu(a), tanh(a), sigmoid(a), softplus(a), log_sigmoid(a),
                silu(a), mish(a), hardsigmoid(a), hardswish(a), gelu(a), gelu_tanh(a)},
               1);
}

Tensor integers(X x) {
  const Tensor a = cast(floor(x[0] * 1000), i32);
  const Tensor b = x[1] * 3 - 2;
  const Tensor wrapped = cast(a, u32) * 2654435761U;
  return cast(floor_divide(a, b) + a % b + floor_divide(a, 7) + a % 7 + (a >> 2) + (a << x[1]) + (a & b) + (a | 5) +
                  (a ^ b) + ~a + abs(a) + minimum(a, b) + floor_divide(a, x[1]),
              i64) +
         (wrapped >> 7) + cast(a, u8) + cast(a, i64) * 5000000000 + ((a > 0) != (b > 0)) + (a > 9 || !(b == 1)) +
         bit_cast(x[0], i32);
}

Tensor second_derivative(X x) {
  const Tensor y = sum(tanh(matmul(embedding(x[0], x[1]), x[2])));
  return square(grad(y, x[1]));
}

std::vector<OperatorCase> make_table() {
  return {
      {"arithmetic", {{{7, 19}}, {{19}}}, [](X x) { return (x[0] + x[1]) * x[0] - x[1] / (x[0] + 3) - -x[0]; }},
      {"broadcast", {{{5, 1, 17}}, {{3, 1}}, {{}}}, [](X x) { return x[0] * x[1] + x[2]; }},
      {"roots and logarithms",
       {{{3, 21}}},
       [](X x) { return sqrt(x[0]) + rsqrt(x[0]) * log(x[0]) + log1p(x[0]) + pow(x[0], x[0]) + pow(x[0], -2); },
       0.2},
      {"exponentials",
       {{{3, 21}}},
       [](X x) { return exp(3 * x[0]) + expm1(x[0]) * erf(2 * x[0]) + sin(x[0]) * cos(2 * x[0]); }},
      {"steps",
       {{{4, 9}}, {{4, 9}}},
       [](X x) {
         return abs(x[0]) + maximum(x[0], x[1]) * minimum(x[0], 0.1) + clamp(x[1], -0.5, 0.5) + floor(3 * x[0]) +
                ceil(x[1]) + round(2 * x[0]) + sign(x[1]) + x[0] % 0.75;
       }},
      {"activations", {{{3, 11}}}, activations},
      {"integers", {{{5, 13}}, {{5, 13}, i32}}, integers},
      {"bytes",
       {{{4, 33}, u8}, {{4, 33}, boolean}},
       [](X x) { return normalize(select(x[1], x[0] + 254, x[0]) / 255.0, {0.5F}, {0.25F}); }},
      {"bucketize",
       {{{4, 9}}},
       [](X x) {
         return bucketize(x[0], {-0.5F, 0, 0.25F});
       }},
      {"sum all", {{{13, 17}}}, [](X x) { return sum(x[0]); }},
      {"sum columns", {{{67, 31}}}, [](X x) { return sum(square(x[0]), 0); }},
      {"mean and variance",
       {{{6, 5, 41}}},
       [](X x) {
         return mean(x[0], {0, 2}, keep_dims) + variance(x[0], -1, keep_dims);
       }},
      {"max and min", {{{5, 37}}}, [](X x) { return max(x[0] * x[0] - 2, 1) * min(x[0]); }},
      {"argmax", {{{9, 23}}}, [](X x) { return argmax(x[0]); }},
      {"any", {{{9, 3}, boolean}}, [](X x) { return min(x[0], 1) || !max(x[0], 1); }},
      {"softmax",
       {{{6, 10}}},
       [](X x) { return softmax(3 * x[0]) + log_softmax(x[0], 0) + logsumexp(x[0], -1, keep_dims); }},
      {"matmul", {{{13, 31}}, {{31, 19}}}, [](X x) { return matmul(x[0], x[1]); }},
      {"matmul of ones", {{{1, 1}}, {{1, 1}}}, [](X x) { return matmul(x[0], x[1]); }},
      {"matrix by vector", {{{7, 53}}, {{53}}}, [](X x) { return matmul(x[0], x[1]); }},
      {"batched matmul", {{{3, 2, 7, 16}}, {{1, 9, 16}}}, [](X x) { return matmul(x[0], transpose(x[1])); }},
      {"linear", {{{7, 24}}, {{32, 24}}, {{32}}}, [](X x) { return tanh(linear(x[0], x[1], x[2])); }},
      {"einsum", {{{4, 5, 6}}, {{6, 7}}, {{7, 5}}}, [](X x) { return einsum("bij,jk,ki->bk", x); }},
      {"distances",
       {{{5, 11}}, {{18, 11}}},
       [](X x) {
         return compute({x[0].dim(0), 18}, [&](Index i, Index j) {
           return sum(11, [&](Index k) { return square(x[0](i, k) - x[1](j, k)); });
         });
       }},
      {"reshape",
       {{{4, 6, 10}}},
       [](X x) {
         return reshape(square(reshape(permute(x[0], {0, 2, 1}), {-1, 4, 15})), {-1, 12});
       }},
      {"slice, pad and concat",
       {{{3, 12, 5}}},
       [](X x) {
         return concat({slice(x[0], 1, 1, -1, 3), pad(square(chunk(x[0], 2, 1)[1]), {{2, -1}, {0, 0}}, 0.5)}, 1);
       }},
      {"reversal and diagonal",
       {{{3, 9, 9}}},
       [](X x) {
         return compute({x[0].dim(0), 9},
                        [&](Index n, Index i) { return x[0](n, i, i) * x[0](n, 8 - i, (i * i) % 9); });
       }},
      {"counted axis",
       {{{1, 11}}, {{}, i32}},
       [](X x) {
         const Dim live = counted(x[1] * 4 + 1, 11);
         return mean(compute({live}, [&](Index i) { return exp(x[0](0, i)); }));
       }},
      {"embedding", {{{6, 4}, i32}, {{3, 19}}}, [](X x) { return square(embedding(x[0], x[1])); }},
      {"gather", {{{5, 3}}, {{5, 4}, i64}}, [](X x) { return gather(x[0], 1, x[1]) + sum(one_hot(x[1], 3), 2); }},
      {"second derivative", {{{4}, i32}, {{3, 5}}, {{5, 2}}}, second_derivative},
      {"regression losses",
       {{{7, 3}}, {{7, 3}}},
       [](X x) { return mse_loss(x[0], x[1]) + l1_loss(x[0], x[1]) + huber_loss(x[0], x[1], 0.5, Reduction::Sum); }},
      {"cross-entropy", {{{7, 5}}, {{7}, i32}}, [](X x) { return cross_entropy(2 * x[0], x[1]); }},
      {"cross-entropy options",
       {{{7, 3}}, {{7}, i32}, {{3}}},
       [](X x) {
         return cross_entropy(x[0], x[1], {.ignore_label = 1, .label_smoothing = 0.1, .class_weights = x[2]}) +
                cross_entropy(x[0], softmax(x[0]));
       },
       0.2},
      {"binary cross-entropy",
       {{{9}}, {{9}}},
       [](X x) {
         return binary_cross_entropy_with_logits(8 * x[0] - 4, x[1], {.label_smoothing = 0.1, .positive_weight = 2}) +
                binary_cross_entropy(0.9 * x[0], x[1]);
       },
       0.1},
      {"conv1d",
       {{{2, 3, 17}}, {{5, 3, 3}}, {{5}}},
       [](X x) { return conv1d(x[0], x[1], x[2], {.stride = 3, .padding = 2, .dilation = 2}); }},
      {"conv2d", {{{3, 2, 6, 7}}, {{9, 2, 3, 3}}}, [](X x) { return conv2d(x[0], x[1], {}, {.padding = 1}); }},
      {"strided conv2d",
       {{{2, 4, 8, 7}}, {{6, 2, 3, 2}}},
       [](X x) {
         return conv2d(x[0], x[1], {}, {.stride = 2, .padding = {1, 0}, .groups = 2});
       }},
      {"depthwise conv2d", {{{2, 5, 5, 5}}, {{5, 1, 3, 3}}}, [](X x) { return conv2d(x[0], x[1], {}, {.groups = 5}); }},
      {"transposed conv2d",
       {{{2, 3, 4, 3}}, {{3, 4, 3, 3}}},
       [](X x) { return conv_transpose2d(x[0], x[1], {}, {.stride = 2, .padding = 1, .output_padding = 1}); }},
      {"max pooling",
       {{{2, 3, 7, 8}}},
       [](X x) { return max_pool2d(x[0], 3, {.stride = 2, .padding = 1}) + mean(max_pool2d(x[0], 2)); }},
      {"average pooling",
       {{{2, 3, 9}}},
       [](X x) { return avg_pool1d(x[0], 3, {.stride = 2, .padding = 1, .count_padding = false}); }},
      {"norms", {{{4, 18}}, {{18}}, {{18}}}, [](X x) { return layer_norm(x[0], x[1], x[2]) * rms_norm(x[0], x[1]); }},
      {"attention",
       {{{2, 5, 6}}, {{2, 7, 6}}, {{2, 7, 4}}, {{5, 7}, boolean}},
       [](X x) {
         return attention(x[0], x[1], x[2], {.causal = true}) +
                attention(x[0], x[1], x[2], {.causal = true, .mask = !x[3]});
       }},
      {"trigonometry",
       {{{3, 21}}, {{3, 21}}},
       [](X x) {
         return tan(x[0]) + atan(4 * x[0]) + asin(0.9 * x[0]) * acos(0.9 * x[1]) + atan2(x[0], x[1]) +
                sinh(x[0]) * cosh(x[1]) + asinh(3 * x[0]) + acosh(x[1] + 2.1) + atanh(0.9 * x[0]);
       }},
      {"index_add", {{{3, 3, 5}}, {{7}, i32}, {{3, 7, 5}}}, [](X x) { return index_add(x[0], 1, x[1], x[2]); }},
      {"scatter_add", {{{5, 3}}, {{5, 9}, i32}, {{5, 9}}}, [](X x) { return scatter_add(x[0], 1, x[1], x[2]); }},
      {"cumsum", {{{4, 9, 3}}}, [](X x) { return cumsum(x[0], 1) * cumsum(x[0], 0) + cumsum(x[0], -1); }},
      {"sort",
       {{{3, 11}}},
       [](X x) { return sort(x[0]).values + cast(sort(x[0], 1, true).indices, f32) * sort(x[0], 0).values; }},
      {"topk",
       {{{3, 40}}},
       [](X x) {
         return concat({topk(x[0], 3).values, topk(x[0], 2, 1, false).values, topk(x[0], 35).values}, 1);
       }},
      {"flip and roll",
       {{{4, 5, 6}}},
       [](X x) {
         return flip(x[0], {0, 2}) * roll(x[0], 2, 1) + roll(x[0], -7, 0);
       }},
      {"interpolate",
       {{{2, 2, 4, 5}}},
       [](X x) {
         return interpolate(x[0], {.scale = 2}) * interpolate(x[0], {.size = {8, 10}, .mode = Interpolation::Cubic});
       }},
      {"adaptive and ceil-mode pooling",
       {{{2, 3, 7, 7}}},
       [](X x) {
         return adaptive_avg_pool(x[0], 4) + adaptive_max_pool(x[0], 4) * max_pool2d(x[0], 2, {.ceil_mode = true}) +
                avg_pool2d(x[0], 2, {.ceil_mode = true});
       }},
      {"conv3d and group norm",
       {{{2, 3, 4, 4, 5}}, {{4, 3, 2, 3, 3}}, {{4}}},
       [](X x) { return group_norm(conv3d(x[0], x[1], {}, {.padding = 1}), 2, x[2], x[2]); }},
      {"vector norms",
       {{{4, 9}}},
       [](X x) { return vector_norm(x[0], 2, 1) + vector_norm(x[0], 3, 1) * standard_deviation(x[0], 1); }},
      {"ctc",
       {{{3, 9, 4}}, {{3, 3}, i32}, {{3}, i32}},
       [](X x) {
         return ctc_loss(log_softmax(x[0]), x[1] + 1, {.input_lengths = x[2] + 7, .target_lengths = x[2] + 1});
       }},
      {"rotary grouped-query attention",
       {{{2, 4, 5, 6}}, {{2, 2, 5, 6}}},
       [](X x) { return attention(rotary_embedding(x[0]), rotary_embedding(x[1]), x[1], {.causal = true}); }},
      {"scan",
       {{{3, 6, 5}}, {{5, 5}}},
       [](X x) {
         const auto body = [&](X state, X now) {
           const Tensor next = tanh(matmul(state[0], x[1]) + now[0]);
           return Scanned{{next}, {next * state[0]}};
         };
         return scan({pick(x[0], 1, 0)}, {x[0]}, body, {.axis = 1, .reverse = true}).outputs[0];
       }},
      {"random draws",
       {{{5, 13}}, {{}, i64}},
       [](X x) { return dropout(x[0], 0.3, x[1]) + normal(x[0].shape(), derive_key(x[1], 1)); }},
  };
}

} // namespace

const std::vector<OperatorCase>& operator_table() {
  static const std::vector<OperatorCase> table = make_table();
  return table;
}

Step operator_step(const OperatorCase& row, DType real) {
  Step step(row.name);
  std::vector<Tensor> arguments;
  for (const auto& [shape, given] : row.arguments) {
    const DType type = given == f32 ? real : given;
    const std::string name = std::to_string(arguments.size());
    const bool batched = !shape.empty() && shape[0] == row.arguments[0].shape[0];
    arguments.push_back(batched ? step.input(name, shape, type) : step.fixed_input(name, shape, type));
  }
  const Tensor y = row.apply(arguments);
  step.output("y", y);
  if (!is_float(y.type())) return step;
  const Tensor total = sum(y * (cast(uniform(y.shape(), full({}, cast(7, i64))), real_type(real)) + 0.5));
  step.output("total", total);
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (is_float(arguments[i].type())) step.output("d" + std::to_string(i), grad(total, arguments[i]));
  }
  return step;
}

} // namespace halograd::testing
