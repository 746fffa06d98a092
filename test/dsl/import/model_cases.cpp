#include "test/dsl/import/model_builder.h"

namespace halograd::test {
namespace {

using namespace schema;
using Kind = schema::Options;
using M = ModelBuilder;

constexpr int same = 0;
constexpr int valid = 1;

M::Options flags(M& m, Kind kind, int first, int second = 0) {
  return M::with(kind, CreateFlagOptions(m.buffer, first, second));
}
M::Options numbers(M& m, Kind kind, int first, int second) {
  return M::with(kind, CreateNumberOptions(m.buffer, first, second));
}
M::Options real(M& m, Kind kind, float value) { return M::with(kind, CreateRealOptions(m.buffer, value)); }
M::Options list(M& m, Kind kind, const Ints& values) {
  return M::with(kind, CreateListOptionsDirect(m.buffer, &values));
}
M::Options fused(M& m, Kind kind, std::int8_t activation) {
  return M::with(kind, CreateActivationOptions(m.buffer, activation));
}

/// An input that has passed through weights, so that every operator after it has a gradient to check.
int source(M& m, const Ints& shape) {
  const int x = m.input(shape);
  const M::Options keep = M::with(Kind::Dense, CreateDenseOptions(m.buffer, 0, 0, 1));
  return m.op("FULLY_CONNECTED", {x, m.weights({shape.back(), shape.back()}), -1}, keep);
}

Ints unary(M& m) {
  const int x = source(m, {1, 7});
  const int positive = m.op("ADD", {m.op("ABS", {x}), m.floats({}, {0.5F})});
  Ints all;
  for (const char* name : {"COS", "ELU", "EXP", "HARD_SWISH", "LOGISTIC", "NEG", "RELU", "RELU6", "RELU_N1_TO_1", "SIN",
                           "SQUARE", "TANH", "LOG_SOFTMAX"})
    all.push_back(m.op(name, {x}));
  for (const char* name : {"LOG", "RSQRT", "SQRT"}) all.push_back(m.op(name, {positive}));
  all.push_back(m.op("LEAKY_RELU", {x}, real(m, Kind::LeakyRelu, 0.3F)));
  all.push_back(m.op("SOFTMAX", {x}, real(m, Kind::Softmax, 0.7F)));
  for (const int approximate : {0, 1}) all.push_back(m.op("GELU", {x}, flags(m, Kind::Gelu, approximate)));
  all.push_back(m.op("L2_NORMALIZATION", {x}, fused(m, Kind::L2Norm, 0)));
  all.push_back(m.op("POW", {positive, m.floats({1}, {1.5F})}));
  return all;
}

Ints broadcasting(M& m) {
  const int a = source(m, {1, 3, 1, 4});
  const int b = source(m, {1, 2, 4});
  return {m.op("ADD", {a, b}, fused(m, Kind::Add, 1)),
          m.op("SUB", {m.weights({2, 1}), a}, fused(m, Kind::Sub, 2)),
          m.op("MUL", {b, a}, fused(m, Kind::Mul, 3)),
          m.op("DIV", {a, m.op("EXP", {b})}, fused(m, Kind::Div, 0)),
          m.op("MAXIMUM", {a, b}),
          m.op("MINIMUM", {a, m.weights({4})}),
          m.op("SQUARED_DIFFERENCE", {a, b}),
          m.op("PRELU", {a, m.weights({1, 1, 4})}),
          m.op("ADD_N", {b, m.op("TANH", {b}), b})};
}

Ints convolutions(M& m) {
  const int x = source(m, {1, 7, 6, 4});
  const auto conv = [&](int channels, std::int8_t padding, int stride_w, int stride_h, int dilation_w) {
    return m.op("CONV_2D", {x, m.weights({2, 3, 2, channels}), m.weights({2})},
                M::with(Kind::Conv, CreateConvOptions(m.buffer, padding, stride_w, stride_h, 3, dilation_w, 1)));
  };
  const auto depthwise = [&](int multiplier, std::int8_t padding, int stride_h, int dilation) {
    return m.op("DEPTHWISE_CONV_2D", {x, m.weights({1, 2, 3, 4 * multiplier}), m.weights({4 * multiplier})},
                M::with(Kind::Depthwise,
                        CreateDepthwiseOptions(m.buffer, padding, 1, stride_h, multiplier, 0, dilation, dilation)));
  };
  const auto transposed = [&](std::int8_t padding, int height, int width) {
    return m.op("TRANSPOSE_CONV", {m.ints({1, height, width, 2}), m.weights({2, 3, 3, 4}), x, m.weights({2})},
                M::with(Kind::TransposeConv, CreateTransposeConvOptions(m.buffer, padding, 2, 2)));
  };
  return {conv(4, same, 1, 2, 1),   conv(4, valid, 2, 1, 1),   conv(4, same, 1, 1, 2),   conv(2, same, 2, 2, 1),
          depthwise(1, same, 2, 1), depthwise(2, valid, 1, 2), transposed(same, 14, 12), transposed(valid, 15, 13)};
}

Ints pools(M& m) {
  const int x = source(m, {1, 5, 6, 2});
  Ints all;
  for (const char* name : {"MAX_POOL_2D", "AVERAGE_POOL_2D"}) {
    all.push_back(m.op(name, {x}, M::with(Kind::Pool, CreatePoolOptions(m.buffer, same, 2, 1, 3, 2, 0))));
    all.push_back(m.op(name, {x}, M::with(Kind::Pool, CreatePoolOptions(m.buffer, valid, 2, 2, 2, 2, 1))));
  }
  for (const auto& [corners, centers] : {std::pair(0, 0), {1, 0}, {0, 1}}) {
    all.push_back(m.op("RESIZE_BILINEAR", {x, m.ints({8, 4})},
                       M::with(Kind::Bilinear, CreateBilinearOptions(m.buffer, corners, centers))));
    all.push_back(m.op("RESIZE_NEAREST_NEIGHBOR", {x, m.ints({8, 4})}, flags(m, Kind::Nearest, corners, centers)));
  }
  return all;
}

Ints products(M& m) {
  const int x = source(m, {1, 2, 3, 4});
  return {m.op("FULLY_CONNECTED", {x, m.weights({5, 24}), m.weights({5})}),
          m.op("FULLY_CONNECTED", {x, m.weights({5, 4}), -1}),
          m.op("BATCH_MATMUL", {x, x}, flags(m, Kind::BatchMatmul, 0, 1)),
          m.op("BATCH_MATMUL", {x, m.weights({3, 2})}, flags(m, Kind::BatchMatmul, 1, 0)),
          m.op("MEAN", {x, m.ints({1, 2})}, flags(m, Kind::Reducer, 0)),
          m.op("SUM", {x, m.ints({-1})}, flags(m, Kind::Reducer, 1)),
          m.op("REDUCE_MAX", {x, m.ints({2})}, flags(m, Kind::Reducer, 0)),
          m.op("REDUCE_MIN", {x, m.ints({0, 1})}, flags(m, Kind::Reducer, 1))};
}

Ints shapes(M& m) {
  const int x = source(m, {1, 2, 3, 4});
  const int borders = m.ints({0, 0, 1, 0, 0, 2, 1, 1}, {4, 2});
  const int extents = m.op("SHAPE", {x}, fused(m, static_cast<Kind>(55), detail::i32_type));
  m.tensor(extents).type = detail::i32_type;
  const int slice = m.op("SLICE", {x, m.ints({0, 1, 0, 1}), m.ints({1, 1, -1, 2})});
  m.tensor(slice).shape = {1, 1, 3, 2}; // LiteRT takes this one from the file
  const Ints halves = m.ops("SPLIT", {m.ints({3}), x}, 2, numbers(m, static_cast<Kind>(35), 2, 0));
  const Ints rows = m.ops("UNPACK", {x}, 3, numbers(m, Kind::Unpack, 3, 2));
  return {m.op("RESHAPE", {m.op("RESHAPE", {x, m.ints({1, -1})}), extents}),
          m.op("RESHAPE", {x}, list(m, Kind::Reshape, {6, 4})),
          m.op("SQUEEZE", {m.op("EXPAND_DIMS", {x, m.ints({2})})}, list(m, Kind::Squeeze, {2})),
          m.op("TRANSPOSE", {x, m.ints({3, 0, 2, 1})}),
          m.op("PAD", {x, borders}),
          m.op("PADV2", {x, borders, m.floats({1}, {-2})}),
          m.op("CONCATENATION", {halves[1], m.weights({1, 2, 3, 1}), halves[0]},
               M::with(Kind::Concat, CreateConcatOptions(m.buffer, -1))),
          m.op("PACK", {rows[2], rows[0]}, numbers(m, Kind::Pack, 2, 1)),
          slice,
          m.op("STRIDED_SLICE", {x, m.ints({0, -1, 2, 0}), m.ints({1, 0, 0, 4}), m.ints({1, 1, -1, 2})},
               M::with(Kind::StridedSlice, CreateSliceOptions(m.buffer, 1, 4, 0, 0, 2))),
          m.op("TILE", {x, m.ints({1, 2, 1, 2})})};
}

Ints rarer(M& m) {
  const int x = source(m, {1, 4, 2, 4});
  const auto typed = [&](int tensor, int type) { return m.tensor(tensor).type = type, tensor; };
  const int borders = m.ints({0, 0, 2, 1, 0, 1, 1, 0}, {4, 2});
  const int other = m.weights({4});
  const int count =
      typed(m.op("REDUCE_PROD", {m.ints({2, 4}), m.ints({0})}, flags(m, Kind::Reducer, 1)), detail::i32_type);
  const int best = m.op("ARG_MAX", {x, m.ints({-1})}, fused(m, static_cast<Kind>(40), detail::i32_type));
  Ints all = m.ops("SPLIT_V", {x, m.ints({1, -1}), m.ints({1})}, 2, numbers(m, static_cast<Kind>(79), 2, 0));
  for (const char* name : {"LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL"})
    all.push_back(m.op("SELECT_V2", {typed(m.op(name, {x, other}), detail::bool_type), x, other}));
  for (const int mode : {0, 1}) all.push_back(m.op("MIRROR_PAD", {x, borders}, flags(m, Kind::MirrorPad, mode)));
  all.insert(all.end(),
             {m.op("SPACE_TO_DEPTH", {x}, numbers(m, Kind::SpaceToDepth, 2, 0)),
              m.op("DEPTH_TO_SPACE", {x}, numbers(m, Kind::DepthToSpace, 2, 0)),
              m.op("REDUCE_PROD", {x, m.ints({1, 2})}, flags(m, Kind::Reducer, 0)),
              m.op("BROADCAST_TO", {x, m.ints({2, 4, 2, 4})}), m.op("FILL", {count, m.floats({}, {3})}),
              m.op("CAST", {typed(best, detail::i32_type)}), m.op("CAST", {m.input({1, 3}, detail::u8_type)}),
              m.op("STRIDED_SLICE", {x, m.ints({0, 1, 0, 1}), m.ints({0, 2, 0, 4}), m.ints({1, 1, 1, 2})},
                   M::with(Kind::StridedSlice, CreateSliceOptions(m.buffer, 0, 0, 1, 4, 2)))});
  return all;
}

Ints lookups(M& m) {
  const int x = source(m, {1, 5, 3});
  const int ids = m.input({1, 4}, detail::i32_type);
  const int flat = m.op("RESHAPE", {ids, m.ints({4})});
  m.tensor(flat).type = detail::i32_type;
  return {m.op("GATHER", {m.weights({5, 2}), ids}, numbers(m, Kind::Gather, 0, 0)),
          m.op("GATHER", {x, ids}, numbers(m, Kind::Gather, 1, 1)),
          m.op("GATHER", {x, m.ints({2, 0})}, numbers(m, Kind::Gather, -1, 0)),
          m.op("EMBEDDING_LOOKUP", {flat, m.weights({5, 3})}), m.op("CAST", {ids})};
}

/// Quotients of both signs, which round towards zero, and the SELECT that Keras 3 puts before an embedding.
Ints integers(M& m) {
  const int x = source(m, {1, 4});
  const auto typed = [&](int tensor, int type) { return m.tensor(tensor).type = type, tensor; };
  const int ids = typed(m.op("SUB", {m.input({1, 4}, detail::i32_type), m.ints({3, 7, -5, 9})}), detail::i32_type);
  const int quotients = typed(m.op("DIV", {ids, m.ints({2, -2, -3, 4})}), detail::i32_type);
  const int is_low = typed(m.op("LESS", {x, m.weights({4})}), detail::bool_type);
  return {m.op("CAST", {quotients}), m.op("SELECT", {is_low, x, m.op("TANH", {x})})};
}

/// Two towers that share a matrix without a bias, a mask, and a bias of one element that is an ADD. A stored checkpoint
/// is of this model, so it must stay as it is.
Ints twins(M& m) {
  const Ints inputs = {m.input({1, 3}), m.input({1, 3})};
  const Ints constants = {m.weights({4, 3}), m.floats({4}, {1, 0, 1, 1}), m.weights({1, 4}), m.floats({1}, {0.25F})};
  Ints ends;
  for (const int x : inputs) {
    const int hidden = m.op("MUL", {m.op("TANH", {m.op("FULLY_CONNECTED", {x, constants[0], -1})}), constants[1]});
    ends.push_back(m.op("ADD", {m.op("FULLY_CONNECTED", {hidden, constants[2], -1}), constants[3]}));
  }
  return {m.op("MUL", ends)};
}

/// Shapes for a batch of 4, weights in f16, and a bias that two layers share.
Ints converted(M& m) {
  const int x = m.input({4, 2});
  const int halves = m.add({{2, 2}, detail::f16_type, std::string("\x00\x3c\x00\xb8\x00\x34\x00\x40", 8)});
  const int widened = m.op("DEQUANTIZE", {halves});
  const int bias = m.weights({2});
  const int hidden = m.op("FULLY_CONNECTED", {x, widened, bias});
  const int y = m.op("FULLY_CONNECTED", {hidden, m.weights({2, 2}), bias});
  m.tensor(widened).shape = {2, 2};
  m.tensor(hidden).shape = m.tensor(y).shape = {4, 2};
  return {y};
}

Ints recurrent(M& m) {
  const auto lstm = [&](int x, int rows, int width, bool is_plain) {
    constexpr int cells = 4;
    const int outputs = is_plain ? cells : 2;
    Ints inputs = {x};
    const auto add = [&](int count, const Ints& shape, bool is_given, bool is_for_gates = true) {
      for (int i = 0; i < count; ++i)
        inputs.push_back(is_given && (is_plain || i > 0 || !is_for_gates) ? m.weights(shape) : -1);
    };
    add(4, {cells, width}, true);
    add(4, {cells, outputs}, true);
    add(3, {cells}, !is_plain);
    add(4, {cells}, true);
    add(1, {outputs, cells}, !is_plain, false);
    add(1, {outputs}, !is_plain, false);
    for (const int state : {outputs, cells})
      inputs.push_back(m.add({.shape = {rows, state}, .type = detail::f32_type, .is_variable = true}));
    add(4, {cells}, !is_plain);
    return m.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", inputs,
        M::with(Kind::Lstm, is_plain ? CreateLstmOptions(m.buffer, 4) : CreateLstmOptions(m.buffer, 4, 0.6F, 0.9F, 1)));
  };
  const int plain = lstm(source(m, {1, 6, 3}), 1, 3, true);
  // Two sequences with time first, and no input gate, but peepholes, norms, a projection and limits.
  return {plain, lstm(m.op("RESHAPE", {plain, m.ints({3, 2, 4})}), 2, 4, false)};
}

} // namespace

std::vector<ModelCase> model_cases() {
  std::vector<ModelCase> all;
  for (const auto& [name, build] : std::vector<std::pair<const char*, Ints (*)(M&)>>{{"unary", unary},
                                                                                     {"broadcasting", broadcasting},
                                                                                     {"convolutions", convolutions},
                                                                                     {"pools", pools},
                                                                                     {"products", products},
                                                                                     {"shapes", shapes},
                                                                                     {"rarer", rarer},
                                                                                     {"lookups", lookups},
                                                                                     {"integers", integers},
                                                                                     {"twins", twins},
                                                                                     {"recurrent", recurrent},
                                                                                     {"converted", converted}}) {
    ModelBuilder model;
    const Ints outputs = build(model);
    all.push_back({name, model.finish(outputs)});
  }
  return all;
}

} // namespace halograd::test
