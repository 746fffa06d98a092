#include "test/dsl/import/model_builder.h"

#include <numeric>
#include <random>

#include <fmt/core.h>

namespace halograd::test {
namespace {

template <class T> std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

std::string finished_settings(flatbuffers::FlatBufferBuilder& buffer, flatbuffers::Offset<schema::Training> table) {
  buffer.Finish(table, "CTR0");
  return {reinterpret_cast<const char*>(buffer.GetBufferPointer()), buffer.GetSize()};
}

} // namespace

Floats varied(std::size_t count, int seed) {
  std::mt19937 random(seed);
  Floats values(count);
  for (float& value : values) value = static_cast<float>(random() % 20001) / 10000 - 1;
  return values;
}

int ModelBuilder::add(Tensor tensor) {
  if (tensor.name.empty()) tensor.name = fmt::format("t{}", tensors_.size());
  tensors_.push_back(std::move(tensor));
  return static_cast<int>(tensors_.size()) - 1;
}

int ModelBuilder::input(const Ints& shape, int type, const std::string& name) {
  return inputs_.emplace_back(add({shape, type, "", name}));
}

int ModelBuilder::weights(const Ints& shape) {
  return floats(
      shape, varied(std::reduce(shape.begin(), shape.end(), 1, std::multiplies()), static_cast<int>(tensors_.size())));
}

int ModelBuilder::floats(const Ints& shape, const Floats& values) {
  return add({shape, detail::f32_type, bytes_of(values)});
}

int ModelBuilder::ints(const Ints& values, const Ints& shape) {
  return add({shape.empty() ? Ints{static_cast<int>(values.size())} : shape, detail::i32_type, bytes_of(values)});
}

Ints ModelBuilder::ops(std::string_view name, const Ints& inputs, int outputs, Options options) {
  const int code = detail::operator_code(name);
  Ints made(outputs);
  for (int& index : made) index = add({{1}, detail::f32_type});
  operators_.push_back(
      schema::CreateOperatorDirect(buffer, codes_.size(), &inputs, &made, options.kind, options.table));
  codes_.push_back(schema::CreateOperatorCode(buffer, static_cast<std::int8_t>(std::min(code, 127)), 0,
                                              name == "BROADCAST_TO" ? 2 : 1, code));
  return made;
}

std::string ModelBuilder::finish(const Ints& outputs, const char* identifier, const std::string& training) {
  std::vector buffers = {schema::CreateBuffer(buffer)};
  const auto store = [&](const std::string& data) -> std::uint32_t {
    if (data.empty()) return 0;
    const std::vector<std::uint8_t> bytes(data.begin(), data.end());
    buffers.push_back(schema::CreateBufferDirect(buffer, &bytes));
    return buffers.size() - 1;
  };
  std::vector<flatbuffers::Offset<schema::Tensor>> tensors;
  for (const Tensor& one : tensors_) {
    const std::uint32_t data = store(one.data);
    tensors.push_back(schema::CreateTensorDirect(buffer, &one.shape, static_cast<std::int8_t>(one.type), data,
                                                 one.name.c_str(), 0, one.is_variable ? 1 : 0, 0,
                                                 one.signature.empty() ? nullptr : &one.signature));
  }
  std::vector<flatbuffers::Offset<schema::Metadata>> metadata;
  if (!training.empty()) metadata.push_back(schema::CreateMetadataDirect(buffer, "CIRCLE_TRAINING", store(training)));
  const std::vector graphs = {schema::CreateGraphDirect(buffer, &tensors, &inputs_, &outputs, &operators_)};
  buffer.Finish(schema::CreateModelDirect(buffer, 3, &codes_, &graphs, nullptr, &buffers, nullptr, &metadata),
                identifier);
  return {reinterpret_cast<const char*>(buffer.GetBufferPointer()), buffer.GetSize()};
}

std::vector<double> case_input(const ModelFile::Input& input, int number) {
  const Floats drawn = varied(3 * element_count(input.example), 100 + number);
  std::vector<double> values(drawn.begin(), drawn.end());
  for (double& value : values) value = input.type == f32 ? 2 * value : std::floor(std::abs(value) * 4.9);
  return values;
}

std::string classifier(bool with_softmax, const char* identifier, const std::string& training) {
  using schema::Options;
  ModelBuilder m;
  const int x = m.input({1, 4}, detail::f32_type, "serving_default_x:0");
  const int hidden = m.op("FULLY_CONNECTED", {x, m.weights({5, 4}), m.weights({5})},
                          m.with(Options::Dense, schema::CreateDenseOptions(m.buffer, 1)));
  m.tensor(hidden) = {{1, 5}, detail::f32_type, "", "hidden"};
  int y = m.op("FULLY_CONNECTED", {hidden, m.weights({3, 5}), m.weights({3})});
  m.tensor(y) = {{1, 3}, detail::f32_type, "", "logits"};
  if (with_softmax) y = m.op("SOFTMAX", {y}, m.with(Options::Softmax, schema::CreateRealOptions(m.buffer, 1)));
  return m.finish({y}, identifier, training);
}

std::string sgd_settings() {
  flatbuffers::FlatBufferBuilder buffer;
  const auto sgd = schema::CreateSgdSettings(buffer, 0.001F).Union();
  const auto from_logits = schema::CreateFlagOptions(buffer, 1).Union();
  return finished_settings(buffer, schema::CreateTraining(buffer, 1, 0, schema::OptimizerSettings::Sgd, sgd, 0,
                                                          schema::LossSettings::Sparse, from_logits, 2, 4));
}

std::string adam_settings() {
  flatbuffers::FlatBufferBuilder buffer;
  const auto adam = schema::CreateAdamSettings(buffer, 0.01F).Union();
  return finished_settings(buffer, schema::CreateTraining(buffer, 0, 1, schema::OptimizerSettings::Adam, adam, 1,
                                                          schema::LossSettings::NONE, 0, 0, 4));
}

} // namespace halograd::test
