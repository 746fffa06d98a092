#pragma once

// Writes small model files.

#include <deque>

#include "dsl/import/tflite/graph.h"

namespace halograd::test {

using Ints = std::vector<std::int32_t>;
using Floats = std::vector<float>;

/// Values between -1 and 1 that are the same on every machine.
Floats varied(std::size_t count, int seed);

class ModelBuilder {
public:
  struct Options {
    schema::Options kind = schema::Options::NONE;
    flatbuffers::Offset<void> table;
  };
  struct Tensor {
    Ints shape;
    int type;
    std::string data;
    std::string name;
    Ints signature;
    bool is_variable = false;
  };

  int input(const Ints& shape, int type = detail::f32_type, const std::string& name = "");
  int weights(const Ints& shape);
  int floats(const Ints& shape, const Floats& values);
  int ints(const Ints& values, const Ints& shape = {});
  int add(Tensor tensor);
  Tensor& tensor(int index) { return tensors_.at(index); }

  /// Returns its output, whose shape is left to the reader to infer.
  int op(std::string_view name, const Ints& inputs, Options options) { return ops(name, inputs, 1, options)[0]; }
  int op(std::string_view name, const Ints& inputs) { return op(name, inputs, {}); }
  Ints ops(std::string_view name, const Ints& inputs, int outputs, Options options);

  template <class Table> static Options with(schema::Options kind, flatbuffers::Offset<Table> table) {
    return {kind, table.Union()};
  }

  /// A .tflite file, or with "CIR0" a circle file.
  std::string finish(const Ints& outputs, const char* identifier = "TFL3", const std::string& training = "");

  flatbuffers::FlatBufferBuilder buffer;

private:
  std::deque<Tensor> tensors_;
  Ints inputs_;
  std::vector<flatbuffers::Offset<schema::OperatorCode>> codes_;
  std::vector<flatbuffers::Offset<schema::Operator>> operators_;
};

struct ModelCase {
  std::string name;
  std::string bytes;
};

/// Between them they use every operator that TensorFlow Lite and halograd share.
std::vector<ModelCase> model_cases();
/// Three examples for one of a case's inputs. Ids are below 5.
std::vector<double> case_input(const ModelFile::Input& input, int number);

/// Four inputs, "hidden" with 5 and a ReLU, "logits" with 3, and perhaps a softmax.
std::string classifier(bool with_softmax, const char* identifier = "CIR0", const std::string& training = "");
/// Rate 0.001, sparse cross-entropy from logits, 2 epochs, batch 4.
std::string sgd_settings();
/// Rate 0.01, categorical cross-entropy, batch 4, and the zeros that onert writes for the rest.
std::string adam_settings();

} // namespace halograd::test
