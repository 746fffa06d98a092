// Model files, from the DSL.

#include "apps/data/data_file.h"
#include "backends/runtime/checkpoint/safetensors.h"
#include "test/dsl/import/model_helpers.h"
#include "test/support/user.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;
using Loss = TrainingSettings::Loss;
using Values = std::vector<double>;

TEST_CASE_METHOD(User, "each operator computes what LiteRT does, at any batch size") {
  const runtime::SafetensorsFile recorded(HALOGRAD_SOURCE_DIR "/test/data/litert.safetensors");
  for (const ModelCase& one : model_cases()) {
    const ModelFile model = opened(one.bytes);
    const Arrays outputs = predictions(model);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      CAPTURE(one.name, i);
      const auto& tensor = recorded.tensors.at(one.name + "." + std::to_string(i));
      Floats expected(runtime::element_count(tensor.shape));
      recorded.read(tensor, 0, std::ssize(expected), HALOGRAD_F32, reinterpret_cast<std::byte*>(expected.data()));
      CHECK_THAT(outputs.at(model.output_names()[i]).values(),
                 Catch::Approx(Values(expected.begin(), expected.end())).margin(1e-5));
    }
  }
}

TEST_CASE_METHOD(User, "each operator trains in generated code, with the gradient of finite differences") {
  const ModelCase one = GENERATE(from_range(model_cases()));
  CAPTURE(one.name);
  write_file("case.tflite", one.bytes);
  CHECK(result({"check", "case.tflite", "--entry", "train", "--batch_size", "3", "--examples", "2", "--learning_rate",
                "0.01", "--optimizer", "1", "--loss", "1", "--loss_reduction_type", "1"})["compared"] > 3);
}

TEST_CASE_METHOD(User, "circle's own operators follow their formulas") {
  ModelBuilder m;
  const int x = m.input({1, 1, 2, 1});
  const int norm = m.op("INSTANCE_NORM", {x, m.floats({1}, {2}), m.floats({1}, {1})},
                        m.with(schema::Options::InstanceNorm, schema::CreateNormOptions(m.buffer, 0.25F)));
  const int rms = m.op("RMS_NORM", {m.op("RESHAPE", {x, m.ints({1, 2})}), m.floats({2}, {1, 3})},
                       m.with(schema::Options::RmsNorm, schema::CreateRealOptions(m.buffer, 0.25F)));
  const int gru = m.op("GRU", {m.op("RESHAPE", {x, m.ints({2, 1, 1})}), m.floats({3, 1}, {1, 2, 3}), -1,
                               m.floats({3, 1}, {4, 5, 6}), m.floats({3}, {0, 0, 1}), m.floats({1, 1}, {0.5F})});
  const ModelFile model = opened(m.finish({norm, rms, gru}, "CIR0"));
  const Arrays outputs = predictions(model);
  const auto output = [&](int i) { return outputs.at(model.output_names()[i]).values(); };
  const Values in = case_input(model.inputs()[0], 0);
  const double half = (in[0] - in[1]) / 2;
  CHECK(output(0)[0] == Approx(2 * half / std::sqrt(half * half + 0.25) + 1));
  CHECK(output(1)[1] == Approx(3 * in[1] / std::sqrt((in[0] * in[0] + in[1] * in[1]) / 2 + 0.25)));
  double state = 0.5;
  const auto gate = [](double z) { return 1 / (1 + std::exp(-z)); };
  for (const double v : {in[0], in[1]})
    state = std::lerp(std::tanh(3 * v + gate(2 * v + 5 * state) * (6 * state + 1)), state, gate(v + 4 * state));
  CHECK(output(2)[0] == Approx(state));
}

TEST_CASE_METHOD(User, "the losses and their reductions are onert's") {
  const bool with_softmax = GENERATE(false, true);
  const Values logits = first_prediction(opened(classifier(false)));
  const ModelFile model = opened(classifier(with_softmax));
  const Values outputs = first_prediction(model);
  const Values one_hot = {0, 1, 0, 1, 0, 0, 0, 0, 1};
  double squares = 0;
  double entropy = 0;
  for (std::size_t i = 0; i < 9; ++i) {
    const double* row = &logits[i / 3 * 3];
    squares += (outputs[i] - one_hot[i]) * (outputs[i] - one_hot[i]) / 3;
    entropy += one_hot[i] * (std::log(std::exp(row[0]) + std::exp(row[1]) + std::exp(row[2])) - logits[i]);
  }
  const auto loss_with = [&](TrainingSettings settings, const char* entry = "train") {
    settings.batch_size = 5; // a mean is over the three examples that come, and not over the room for them
    Arrays inputs = inputs_for(model);
    inputs["expected"] =
        settings.loss == Loss::SparseCrossEntropy ? Array::of(i32, {1, 0, 2}) : Array::of(f32, one_hot);
    return Interpreter(make_step(model, "model", settings).step.program()).run(entry, inputs).at("loss").values()[0];
  };
  CHECK(loss_with(sgd(Loss::MeanSquaredError)) == Approx(squares / 3));
  CHECK(loss_with(sgd(Loss::MeanSquaredError, TrainingSettings::Reduction::Sum)) == Approx(squares));
  CHECK(loss_with(sgd(Loss::CategoricalCrossEntropy)) == Approx(entropy / 3));
  CHECK(loss_with(sgd(Loss::CategoricalCrossEntropy), "evaluate") == Approx(entropy / 3));
  CHECK(loss_with(sgd(Loss::SparseCrossEntropy, TrainingSettings::Reduction::Sum)) == Approx(entropy));
}

TEST_CASE_METHOD(User, "a model's Adam adds epsilon to the uncorrected root") {
  ModelBuilder m;
  const int x = m.input({1, 1});
  const ModelFile model = opened(m.finish({m.op("FULLY_CONNECTED", {x, m.floats({1, 1}, {0}), -1})}));
  TrainingSettings settings = sgd(Loss::MeanSquaredError);
  settings.optimizer = {"keras_adam"};
  const ModelStep made = make_step(model, "model", settings);
  Interpreter interpreter(made.step.program());
  interpreter.run("train", {{"t0", Array::of(f32, {1})}, {"expected", Array::of(f32, {1e-6})}});
  const double root = std::sqrt(0.001) * 2e-6;
  CHECK(interpreter.variables.at(made.trained.at(0).parameter).values()[0] ==
        Approx(0.5 * root / (root + 1e-7)).epsilon(1e-4));
}

TEST_CASE_METHOD(User, "a model is cut at a tensor, frozen and given a new head") {
  const ModelFile model = opened(classifier(true));
  Step step("transfer");
  const Tensor x = step.input("x", {3, 4});
  const Tensor features = nn::imported(step, "base", model, x, "hidden");
  CHECK(features.dim(1) == 5);
  CHECK(step.parameters("base").size() == 2);
  step.freeze("base");
  step.minimize(mean(square(nn::linear(step, "head", features, 2) - 1)), Sgd{0.1});
  Interpreter interpreter(deserialize(serialize(step)).program());
  const Arrays before = interpreter.variables;
  interpreter.run("train", {{"x", Array::of(f32, case_input(model.inputs()[0], 0))}});
  CHECK(interpreter.variables.at("base.t1").values() == before.at("base.t1").values());
  CHECK(interpreter.variables.at("head.bias").values() != before.at("head.bias").values());

  CHECK_THROWS_WITH(nn::imported(step, "other", model, x, "hiden"), Contains("'hiden'") && Contains("logits"));
  CHECK_THROWS_WITH(nn::imported(step, "other", model, features), Contains("takes a batch of f32 [4]"));
}

TEST_CASE_METHOD(User, "a first axis that operators work across is no batch") {
  using Build = std::function<int(ModelBuilder&, int)>;
  const auto is_batch = [](const Ints& result, const Build& build) {
    ModelBuilder m;
    const int y = build(m, m.input({4, 4}));
    m.tensor(y).shape = result;
    return opened(m.finish({y})).inputs()[0].example.size() == 1;
  };
  const auto row_sums = [](ModelBuilder& m, int x) {
    const int sums = m.op("SUM", {x, m.ints({1})});
    m.tensor(sums).shape = {4};
    return sums;
  };
  CHECK(is_batch({4}, row_sums));
  CHECK(is_batch({8, 2}, [](ModelBuilder& m, int x) { return m.op("RESHAPE", {x, m.ints({-1, 2})}); }));
  CHECK_FALSE(is_batch({1, 4, 4}, [](ModelBuilder& m, int x) { return m.op("RESHAPE", {x, m.ints({1, -1, 4})}); }));
  CHECK_FALSE(is_batch({4, 4}, [](ModelBuilder& m, int x) { return m.op("TRANSPOSE", {x, m.ints({1, 0})}); }));
  CHECK_FALSE(is_batch({8, 4}, [](ModelBuilder& m, int x) { return m.op("CONCATENATION", {x, x}); }));
  CHECK_FALSE(is_batch({8, 4}, [](ModelBuilder& m, int x) { return m.op("TILE", {x, m.ints({2, 1})}); }));
  CHECK_FALSE(is_batch({4, 4}, [&](ModelBuilder& m, int x) { return m.op("ADD", {x, row_sums(m, x)}); }));
  CHECK_FALSE(is_batch({4}, [&](ModelBuilder& m, int x) { return m.op("LOG_SOFTMAX", {row_sums(m, x)}); }));
  CHECK_FALSE(is_batch({4, 4}, [](ModelBuilder& m, int x) {
    return m.op("STRIDED_SLICE", {x, m.ints({0}), m.ints({0}), m.ints({-1})},
                m.with(schema::Options::StridedSlice, schema::CreateSliceOptions(m.buffer, 1, 1)));
  }));
}

TEST_CASE_METHOD(User, "an extent that the file leaves open must be given") {
  ModelBuilder m;
  const int x = m.input({1, 1, 2});
  m.tensor(x).signature = {-1, -1, 2};
  write_file("open.tflite", m.finish({m.op("SUM", {x, m.ints({1})})}));
  write_file("x.csv", "1,2,3,4,5,6\n");
  const Words predict = {"predict", "open.tflite", "--data", "x.csv", "-o", "y.npy"};
  CHECK_THAT(failure(predict), Contains("[-1, 2]") && Contains("--input-shape"));
  CHECK_THAT(failure(predict + Words{"--input-shape", "2x3"}), Contains("takes a batch of f32 [-1, 2]"));
  result(predict + Words{"--input-shape", "3x2"});
  const data::FileArray written = data::read_data_file("y.npy", {}).arrays.at(0);
  Floats sums(2);
  written.read(0, 2, f32, sums.data());
  CHECK((written.shape == data::Extents{1, 2} && sums == Floats{9, 12}));
}

TEST_CASE_METHOD(User, "an example whose probability has vanished still learns") {
  ModelBuilder m;
  const int x = m.input({1, 1});
  const int logits = m.op("FULLY_CONNECTED", {x, m.floats({2, 1}, {500, -500}), -1});
  const int y = m.op("SOFTMAX", {logits}, m.with(schema::Options::Softmax, schema::CreateRealOptions(m.buffer, 1)));
  Interpreter interpreter(make_step(opened(m.finish({y})), "model", sgd(Loss::CategoricalCrossEntropy)).step.program());
  const Arrays outputs = interpreter.run("train", {{"t0", Array::of(f32, {1})}, {"expected", Array::of(f32, {0, 1})}});
  CHECK(outputs.at("loss").values()[0] == Approx(1000));
  CHECK(interpreter.variables.at("t1").values()[0] == 499.5);
}

TEST_CASE_METHOD(User, "an average of softmaxes is taken as probabilities, and not as logits") {
  ModelBuilder m;
  const int logits = m.op("FULLY_CONNECTED", {m.input({1, 2}), m.weights({6, 2}), -1});
  const int each = m.op("SOFTMAX", {m.op("RESHAPE", {logits, m.ints({1, 2, 3})})},
                        m.with(schema::Options::Softmax, schema::CreateRealOptions(m.buffer, 1)));
  const ModelFile model = opened(m.finish({m.op("MEAN", {each, m.ints({1})})}));
  const Values p = first_prediction(model);
  Arrays inputs = inputs_for(model);
  inputs["expected"] = Array::of(i32, {1, 0, 2});
  Interpreter interpreter(make_step(model, "model", sgd(Loss::SparseCrossEntropy)).step.program());
  CHECK(interpreter.run("train", inputs).at("loss").values()[0] == Approx(-std::log(p[1] * p[3] * p[8]) / 3));
}

TEST_CASE_METHOD(User, "the options of a TRANSPOSE_CONV may have their fifth field, which is a byte") {
  const auto model = [](bool has_bias_type) {
    ModelBuilder m;
    const flatbuffers::uoffset_t start = m.buffer.StartTable();
    m.buffer.AddElement<std::int32_t>(schema::TransposeConvOptions::VT_STRIDE_W, 2);
    m.buffer.AddElement<std::int32_t>(schema::TransposeConvOptions::VT_STRIDE_H, 2);
    if (has_bias_type) m.buffer.AddElement<std::int8_t>(flatbuffers::FieldIndexToOffset(4), detail::i32_type);
    const ModelBuilder::Options options{schema::Options::TransposeConv, m.buffer.EndTable(start)};
    const Ints inputs = {m.ints({1, 4, 4, 1}), m.weights({1, 2, 2, 1}), m.input({1, 2, 2, 1})};
    return opened(m.finish({m.op("TRANSPOSE_CONV", inputs, options)}));
  };
  CHECK(first_prediction(model(true)) == first_prediction(model(false)));
}

TEST_CASE_METHOD(User, "all that is not supported is named at once") {
  ModelBuilder m;
  const int x = m.input({1, 2});
  const int dense = m.op("FULLY_CONNECTED", {x, m.add({{2, 2}, 9, "abcd", "dense/kernel"}), -1});
  const ModelFile model = opened(m.finish({m.op("WHILE", {m.op("LSTM", {m.op("LSTM", {dense})})})}));
  CHECK_THROWS_WITH(predictions(model), Contains("LSTM (2 times), WHILE") && Contains("quantised weights") &&
                                            Contains("'dense/kernel' (i8)"));
  Step step("part");
  CHECK_THROWS_WITH(nn::imported(step, "m", model, step.input("x", {1, 2}), "t2"), !Contains("LSTM"));
}

TEST_CASE_METHOD(User, "a model past a limit, or damaged, is refused") {
  const auto with_input = [](const Ints& shape) {
    ModelBuilder m;
    return m.finish({m.op("RELU", {m.input(shape)})});
  };
  CHECK_THROWS_WITH(predictions(opened(with_input({1, 1 << 20, 1 << 20}))), Contains("2^28"));
  CHECK_THROWS_WITH(predictions(opened(with_input(Ints(9, 1)))), Contains("the limit is 8"));
  ModelBuilder deep;
  int x = deep.input({1});
  for (int i = 0; i <= 10'000; ++i) x = deep.op("RELU", {x});
  CHECK_THROWS_WITH(opened(deep.finish({x})), Contains("10001 operators"));
  CHECK_THROWS_WITH(opened(classifier(true).substr(0, 300)), Contains("model: ") && Contains("truncated"));
  CHECK_THROWS_WITH(opened(classifier(true, "CIR0", "not settings")).settings(), Contains("settings are damaged"));
}

TEST_CASE_METHOD(User, "a rewritten model has the new weights and settings, also where weights were shared or f16") {
  const ModelFile model = opened(model_cases().back().bytes);
  TrainingSettings settings = sgd(Loss::MeanSquaredError);
  settings.epochs = 7;
  settings.trainable_operators = {1, 2};
  const ModelStep made = make_step(model, "model", settings);
  REQUIRE(made.trained.size() == 4); // uses, of three parameters
  Interpreter interpreter(made.step.program());
  Arrays inputs = inputs_for(model);
  inputs["expected"] = Array::of(f32, Values(6, 1));
  interpreter.run("train", inputs);
  const auto values = [&](const std::string& name) {
    const Values all = interpreter.variables.at(name).values();
    return Floats(all.begin(), all.end());
  };
  const ModelFile again = opened(model.rewritten(made.trained, values, settings));
  CHECK(again.is_tflite());
  CHECK_THAT(first_prediction(again),
             Catch::Approx(interpreter.run("predict", inputs_for(model)).begin()->second.values()));
  const TrainingSettings stored = again.settings();
  CHECK((stored.epochs == 7 && stored.batch_size == 3 && stored.learning_rate == 0.5 && stored.loss == settings.loss));
  CHECK(stored.trainable_operators == settings.trainable_operators);
}
