// Which constants of a converted model train, which are one parameter, and what is exported.

#include <set>

#include "test/dsl/import/model_helpers.h"
#include "test/support/user.h"

using namespace halograd;
using namespace halograd::test;

namespace {

using NameSet = std::set<std::string>;

/// Writes operators as Keras's converter does, with the names and shapes that the tests need.
struct Converter : ModelBuilder {
  int named(const std::string& name, int index) { return tensor(index).name = name, index; }
  int shaped(const Ints& shape, int index) { return tensor(index).shape = shape, index; }
  int learned(const std::string& name, const Ints& shape) { return named(name, weights(shape)); }
  int filled(const std::string& name, int count, float value) {
    return named(name, floats({count}, Floats(count, value)));
  }

  int dense(int x, int kernel, int bias = -1, std::int8_t activation = 0) {
    return op("FULLY_CONNECTED", {x, kernel, bias},
              with(schema::Options::Dense, schema::CreateDenseOptions(buffer, activation, 0, 1)));
  }
  /// From 4 features to 4, with a bias and a ReLU.
  int layer(const std::string& name, int x) { return dense(x, learned(name, {4, 4}), learned(name + "_b", {4}), 1); }
  int conv(int x, int filter, int bias) {
    return op("CONV_2D", {x, filter, bias}, with(schema::Options::Conv, schema::CreateConvOptions(buffer, 0, 1, 1)));
  }

  int row_mean(int x) {
    return shaped({1, 3, 1}, op("MEAN", {shaped({1, 3, 4}, x), ints({-1})},
                                with(schema::Options::Reducer, schema::CreateFlagOptions(buffer, 1))));
  }
  int with_epsilon(int variance) { return op("ADD", {variance, floats({}, {1e-3F})}); }
  /// Of [1, 3, 4], as Keras 3 writes it while its offset is 0.
  int layer_norm(int x, int gain, std::int8_t activation = 0) {
    const int mean = row_mean(x);
    const int root = op("RSQRT", {with_epsilon(row_mean(op("SQUARED_DIFFERENCE", {x, mean})))});
    return shaped({1, 3, 4}, op("MUL", {op("SUB", {x, mean}), op("MUL", {root, gain})},
                                with(schema::Options::Mul, schema::CreateActivationOptions(buffer, activation))));
  }
  /// As Keras 2 writes one, up to its gain: a batch norm over the rows.
  int fused_layer_norm(int given, bool has_open_batch) {
    const int x =
        shaped({1, 4, 1, 3}, op("TRANSPOSE", {op("RESHAPE", {given, ints({1, 3, 4, 1})}), ints({0, 2, 3, 1})}));
    const auto mean_of = [&](int values) {
      return shaped({3}, op("MEAN", {shaped({1, 4, 1, 3}, values), ints({0, 1, 2})}));
    };
    const int mean = mean_of(x);
    const int root = shaped({3}, op("RSQRT", {with_epsilon(mean_of(op("SQUARED_DIFFERENCE", {x, mean})))}));
    const auto for_each_row = [&](float value) { return op("FILL", {ints({3}), floats({}, {value})}); };
    const int scale = has_open_batch ? op("MUL", {for_each_row(1), root}) : root;
    const int zeros = has_open_batch ? for_each_row(0) : filled("rows", 3, 0);
    const int y = op("ADD", {op("MUL", {x, scale}), op("SUB", {zeros, op("MUL", {mean, scale})})});
    return op("RESHAPE",
              {op("TRANSPOSE", {named("norm", shaped({1, 4, 1, 3}, y)), ints({0, 3, 1, 2})}), ints({1, 3, 4})});
  }

  ModelFile model(const Ints& outputs) { return opened(finish(outputs)); }
};

TrainingSettings squared_error() { return sgd(TrainingSettings::Loss::MeanSquaredError); }

NameSet trained_in(const ModelFile& model, const TrainingSettings& settings = squared_error(),
                   const ModelStepOptions& options = {}) {
  NameSet names;
  for (const AppliedModel::Weight& weight : make_step(model, "model", settings, options).trained)
    names.insert(weight.parameter);
  return names;
}

/// Trains one step, checks that every parameter moved and that the exported file computes what the step does, and
/// returns that file.
ModelFile exported(const ModelFile& model, TrainingSettings settings = squared_error()) {
  settings.learning_rate = 0.05;
  const ModelStep made = make_step(model, "model", settings);
  Interpreter interpreter(made.step.program());
  const Arrays before = interpreter.variables;
  Arrays inputs = inputs_for(model);
  const Floats targets = varied(first_prediction(model).size(), 7);
  inputs["expected"] = Array::of(f32, {targets.begin(), targets.end()});
  interpreter.run("train", inputs);
  const auto values = [&](const std::string& name) {
    const std::vector<double> all = interpreter.variables.at(name).values();
    CAPTURE(name);
    CHECK(all != before.at(name).values());
    return Floats(all.begin(), all.end());
  };
  ModelFile result = opened(model.rewritten(made.trained, values));
  CHECK_THAT(first_prediction(result),
             Catch::Approx(interpreter.run("predict", inputs_for(model)).begin()->second.values()).margin(1e-5));
  CHECK(trained_in(result, squared_error()).size() == trained_in(model).size());
  return result;
}

} // namespace

TEST_CASE_METHOD(User, "a bias that the converter left out trains and is exported, for each kind of layer") {
  Converter m;
  int x = m.conv(m.input({1, 2, 2, 2}), m.learned("conv", {2, 1, 1, 2}), -1);
  x = m.op("DEPTHWISE_CONV_2D", {x, m.learned("depthwise", {1, 1, 1, 4})},
           m.with(schema::Options::Depthwise, schema::CreateDepthwiseOptions(m.buffer, 0, 1, 1, 2)));
  x = m.op("TRANSPOSE_CONV", {m.ints({1, 2, 2, 3}), m.learned("transposed", {3, 1, 1, 4}), x},
           m.with(schema::Options::TransposeConv, schema::CreateTransposeConvOptions(m.buffer, 0, 1, 1)));
  x = m.op("BATCH_MATMUL", {x, m.learned("product", {3, 2})});
  x = m.op("GRU", {m.op("RESHAPE", {x, m.ints({4, 1, 2})}), m.learned("gru", {3, 2}), -1, m.learned("state", {3, 1}),
                   -1, m.floats({1, 1}, {0})});
  ModelFile model = m.model({m.dense(x, m.learned("dense", {2, 1}))});
  NameSet kernels = {"conv", "depthwise", "transposed", "product", "gru", "state", "dense"};
  NameSet all = kernels;
  for (const std::string& name : kernels) all.insert(name + ".added_bias");
  CHECK(trained_in(model) == all);
  const ModelFile again = exported(model);
  CHECK(trained_in(again) == all);
  CHECK(again.operator_count() == model.operator_count() + 1);

  // A layer is frozen whole, and only the chosen operators get biases.
  TrainingSettings last = squared_error();
  last.trainable_operators = {5, 6};
  CHECK(trained_in(model, last, {.freeze = {"gru", "state"}}) == NameSet{"dense", "dense.added_bias"});
  model.options.trains_added = false;
  CHECK(trained_in(model) == kernels);
}

TEST_CASE_METHOD(User, "an operator that export adds takes its place in the file's list of trained operators") {
  Converter m;
  const int product = m.op("BATCH_MATMUL", {m.layer("a", m.input({1, 3, 4})), m.weights({4, 4})});
  TrainingSettings settings = squared_error();
  settings.trainable_operators = {1, 2};
  const ModelFile model = opened(m.model({m.layer("b", product)}).rewritten({}, {}, settings));
  CHECK(exported(model, settings).settings().trainable_operators == std::vector{1, 2, 3});
}

TEST_CASE_METHOD(User, "a bias that is an ADD trains in place of the layer's own") {
  Converter m;
  const int width = GENERATE(1, 3);
  const int conv = m.conv(m.input({1, 1, 2, 4}), m.learned("conv", {4, 1, 1, 4}), m.filled("filler", 4, 0));
  const int hidden = m.op("ADD", {m.op("RESHAPE", {conv, m.ints({1, 2, 4})}), m.learned("first", {4})});
  const int rows = m.dense(m.op("RESHAPE", {hidden, m.ints({2, 4})}), m.learned("dense", {width, 4}));
  const ModelFile model =
      m.model({m.op("ADD", {m.learned("second", {width}), m.op("RESHAPE", {rows, m.ints({1, 2, width})})})});
  CHECK(trained_in(model) == NameSet{"conv", "first", "dense", width == 1 ? "second.added_bias" : "second"});
  CHECK(exported(model).operator_count() == model.operator_count());
}

TEST_CASE_METHOD(User, "a norm's gain and offset train, however it is spelled") {
  Converter m;
  const int x = m.input({1, 3, 4});
  NameSet expected = {"gain", "offset"};
  int added_operators = 0;
  int y = -1;
  SECTION("Keras 3, with an offset of zeros left out before a fused ReLU") {
    y = m.layer_norm(x, m.filled("gain", 4, 1), 1);
    expected = {"gain", "gain.added_bias"};
    added_operators = 1;
  }
  SECTION("Keras 2, trained") {
    y = m.op("ADD", {m.op("MUL", {m.fused_layer_norm(x, GENERATE(false, true)), m.learned("gain", {4})}),
                     m.learned("offset", {4})});
  }
  SECTION("Keras 2, with both left out") {
    y = m.fused_layer_norm(x, GENERATE(false, true));
    expected = {"norm.added_gain", "norm.added_bias"};
    added_operators = 2;
  }
  SECTION("with the mean folded into the offset") {
    const int mean = m.row_mean(x);
    const int root = m.op("RSQRT", {m.with_epsilon(m.row_mean(m.op("SQUARED_DIFFERENCE", {x, mean})))});
    const int scale = m.op("MUL", {root, m.filled("gain", 4, 1)});
    y = m.op("ADD", {m.op("MUL", {x, scale}), m.op("SUB", {m.filled("offset", 4, 0), m.op("MUL", {mean, scale})})});
  }
  SECTION("as in a textbook") {
    const int centred = m.op("SUB", {x, m.row_mean(x)});
    const int deviation = m.with_epsilon(m.op("SQRT", {m.row_mean(m.op("MUL", {centred, centred}))}));
    y = m.op("ADD",
             {m.op("DIV", {m.op("MUL", {m.learned("gain", {4}), centred}), deviation}), m.learned("offset", {4})});
  }
  SECTION("an RMS norm has no offset") {
    const int root = m.op("RSQRT", {m.with_epsilon(m.row_mean(m.op("SQUARE", {x})))});
    y = m.named("norm", m.shaped({1, 3, 4}, m.op("MUL", {x, root})));
    expected = {"norm.added_gain"};
    added_operators = 1;
  }
  SECTION("a dense layer after it learns the offset") {
    y = m.layer("dense", m.layer_norm(x, m.filled("gain", 4, 1)));
    expected = {"gain", "dense", "dense_b"};
  }
  const ModelFile model = m.model({y});
  CHECK(trained_in(model) == expected);
  CHECK(exported(model).operator_count() == model.operator_count() + added_operators);
}

TEST_CASE_METHOD(User, "positions and folded batch norms train; masks, scales, sinusoids and the data's units do not") {
  Converter m;
  Floats waves;
  for (const float t : {0.0F, 1.0F, 2.0F})
    waves.insert(waves.end(), {std::sin(t), std::cos(t), std::sin(t / 100), std::cos(t / 100)});
  const auto affine = [&](int x, const std::string& name) {
    return m.op("ADD", {m.op("MUL", {x, m.learned(name + "_gain", {4})}), m.learned(name + "_offset", {4})});
  };
  int x = affine(m.layer("a", affine(m.input({1, 3, 4}), "input")), "norm");
  x = m.op("MUL",
           {m.op("MUL", {m.op("MUL", {x, m.floats({}, {2})}), m.learned("scales", {4})}), m.floats({4}, {1, 1, 0, 1})});
  x = m.op("ADD", {m.op("ADD", {x, m.learned("positions", {1, 3, 4})}), m.floats({3, 4}, waves)});
  int scores =
      m.op("BATCH_MATMUL", {x, x}, m.with(schema::Options::BatchMatmul, schema::CreateFlagOptions(m.buffer, 0, 1)));
  scores = m.op("ADD", {m.op("ADD", {scores, m.learned("distances", {3, 3})}), m.floats({3}, {0, 0, -1e9F})});
  x = m.op("BATCH_MATMUL",
           {m.op("SOFTMAX", {scores}, m.with(schema::Options::Softmax, schema::CreateRealOptions(m.buffer, 1))), x});
  x = m.op("ADD", {m.dense(x, m.learned("b", {4, 4})), m.floats({4}, {0, 0, 0, -1e4F})});
  const ModelFile model = m.model({affine(m.op("TANH", {x}), "output")});
  const NameSet weights = {"a", "a_b", "norm_gain", "norm_offset", "positions", "b", "b.added_bias"};
  CHECK(trained_in(model) == weights);
  CHECK(trained_in(model, squared_error(), {.constants = Constants::Trained}).size() == weights.size() + 10);
}

TEST_CASE_METHOD(User, "a shared weight is one parameter, and the towers that share it stay alike") {
  Converter m;
  const Ints inputs = {m.input({1, 3, 4}), m.input({1, 3, 4})};
  const int ones = m.filled("ones", 4, 1);
  const int zeros = m.filled("zeros", 4, 0);
  const int first = m.learned("first", {4, 4});
  const int halves = m.add(
      {{2, 4}, detail::f16_type, std::string("\x00\x3c\x00\xb8\x00\x34\x00\x40\x00\x38\x00\x3c\x00\xbc\x00\x34", 16)});
  const int second = m.named("second", m.shaped({2, 4}, m.op("DEQUANTIZE", {halves})));
  Ints ends;
  for (const int x : inputs)
    ends.push_back(m.op("TANH", {m.dense(m.layer_norm(m.dense(m.layer_norm(x, ones), first, zeros), ones), second)}));
  ModelFile model =
      m.model({m.op("CONCATENATION", ends, m.with(schema::Options::Concat, schema::CreateConcatOptions(m.buffer, 1)))});
  const NameSet shared = {"ones", "first", "zeros", "ones_2", "second", "second.added_bias"};
  CHECK(trained_in(model) == shared);

  // Training the second tower's last layer changes the first's too.
  TrainingSettings settings = squared_error();
  if (GENERATE(false, true)) settings.trainable_operators = {model.operator_count() - 3};
  const ModelFile again = exported(model, settings);
  Arrays same = inputs_for(again);
  same["t1"] = same["t0"];
  const std::vector<double> both = Interpreter(make_step(again, "model", {.batch_size = 3}).step.program())
                                       .run("predict", same)
                                       .begin()
                                       ->second.values();
  CHECK(std::equal(both.begin(), both.begin() + 6, both.begin() + 6));

  model.options.ties = false;
  CHECK(trained_in(model).size() == 2 * shared.size());
}

TEST_CASE_METHOD(User, "variables that the converter merged because they were equal train apart") {
  Converter m;
  const int zeros = m.filled("zeros", 4, 0);
  const int ones = m.filled("ones", 4, 1);
  const int a = m.dense(m.input({1, 3, 4}), m.learned("a", {4, 4}), zeros);
  const int x = m.op("ADD", {m.layer_norm(a, ones), m.layer_norm(m.op("TANH", {a}), ones)});
  const ModelFile model = m.model({m.dense(x, m.learned("b", {4, 4}), zeros)});
  CHECK(trained_in(model) ==
        NameSet{"a", "zeros", "ones", "ones.added_bias", "ones_2", "ones_2.added_bias", "b", "zeros_2"});
  exported(model);
}

TEST_CASE_METHOD(User, "a table that is also the last layer's matrix stays one, in a model that is a layer too") {
  Converter m;
  const int table = m.learned("table", {5, 4});
  const int rows = m.op("TANH", {m.op("GATHER", {table, m.input({1, 3}, detail::i32_type)})});
  const auto transposed = [&] { return m.shaped({4, 5}, m.op("TRANSPOSE", {table, m.ints({1, 0})})); };
  const ModelFile model =
      m.model({GENERATE(false, true) ? m.op("BATCH_MATMUL", {rows, transposed()}) : m.dense(rows, table)});
  CHECK(trained_in(exported(model)) == NameSet{"table", "table.added_bias"});

  Step step("step");
  nn::imported(step, "base", model, step.input("ids", {2, 3}, i32));
  CHECK(step.parameters("base").size() == 2);
  CHECK(step.tensor("base.table.added_bias").shape() == Shape{5});
}
