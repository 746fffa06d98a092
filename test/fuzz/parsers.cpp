#include "test/fuzz/parsers.h"

#include <sys/mman.h>
#include <unistd.h>

#include <fmt/core.h>

#include "apps/data/dataset.h"
#include "autotuner/hardware/hardware.h"
#include "backends/kernel/kernel.h"
#include "backends/link/schedule_space.h"
#include "costmodel/records/records.h"
#include "costmodel/tokens/vocabulary.h"
#include "halograd/dsl.h"
#include "halograd/onnx.h"
#include "halograd/runtime.hpp"
#include "support/digest.h"

namespace halograd::test {
namespace {

/// A path that has these bytes, until the next call.
std::string as_file(std::string_view bytes) {
  static const int file = memfd_create("sample", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, bytes.data(), bytes.size(), 0) != std::ssize(bytes))
    throw std::logic_error("cannot write the sample");
  return fmt::format("/proc/self/fd/{}", file);
}

void model(std::string_view bytes) {
  const ModelFile file(as_file(bytes));
  TrainingSettings settings = file.settings();
  settings.batch_size = 2;
  settings.learning_rate = 0.1;
  if (!settings.loss) settings.loss = TrainingSettings::Loss::MeanSquaredError;
  if (!settings.reduction) settings.reduction = TrainingSettings::Reduction::Sum;
  if (!settings.optimizer) settings.optimizer = {"sgd"};
  const ModelStep made = make_step(file, "sample", settings);
  made.step.program();
  const auto zeros = [&](const std::string& name) {
    return std::vector<float>(element_count(made.step.tensor(name).shape()));
  };
  const ModelFile again(as_file(file.rewritten(made.trained, zeros, settings)));
}

void onnx_model(std::string_view bytes) {
  const OnnxModel file(as_file(bytes));
  OnnxStepOptions options{.import = {.most_turns = 3}};
  for (const OnnxModel::Input& input : file.inputs()) {
    for (const OnnxModel::Axis& axis : input.axes) options.fixed_lengths[axis.name] = 5;
  }
  if (options.fixed_lengths.erase("time") > 0) options.capacities["time"] = 5;
  const Step step = make_step(file, "sample", {.batch_size = 2}, {}, options).step;
  step.program();
  if (file.files().size() == 1) file.save("/dev/null", [](const std::string&) { return std::vector<float>(); });
  if (step.trainable_parameters().empty()) return;
  options.minimize = file.output_names().front();
  const Tensor first(step.program().entry("predict").outputs.at(0).value);
  if (first.type() != f32) return;
  const std::vector<Tensor> gradients = grad_if_used(mean(first), step.trainable_parameters());
  if (std::ranges::none_of(gradients, &Tensor::defined)) return;
  make_step(file, "sample", {.batch_size = 2, .optimizer = OptimizerSettings{"sgd"}}, {}, options).step.program();
}

/// Any data file, for four features and a label that may come in either form.
void data_file(std::string_view bytes) {
  const std::vector<data::InputSpec> needs = {{"x", f32, {4}},
                                              bytes.size() % 2 == 0
                                                  ? data::InputSpec{"y", i32, {}, true, true, 3, true}
                                                  : data::InputSpec{"y", f32, {3}, true, true, 3, true}};
  std::vector<data::Binding> bindings;
  const std::string path = as_file(bytes);
  try {
    bindings = data::bind(needs, {.files = {path}, .trusts_names = false});
  } catch (const Error&) {
    bindings = data::bind({needs[0]}, {.files = {path}, .trusts_names = false});
  }
  ir::EntryPoint entry;
  entry.batch = 2;
  data::Dataset examples(entry.batch, {needs.begin(), needs.begin() + std::ssize(bindings)}, bindings);
  examples.full_batches();
  examples.gather(std::vector{examples.examples() - 1});
}

/// A sample is the JSON, a zero byte and the constants. The first line is made here, or no change would get past it.
void step(std::string_view bytes) {
  std::string body(bytes);
  const std::size_t text = std::min(body.find('\0'), body.size());
  body.erase(text, 1);
  deserialize(fmt::format("halograd-step 2 {} {} {}\n{}", text, body.size() - text, digest(body), body)).program();
}

void records(std::string_view bytes) { cost::read_pools({as_file(bytes)}, cost::Timings::Required); }

/// The short texts inside other files. The first byte says which.
void texts(std::string_view bytes) {
  const std::string text(bytes.substr(std::min<std::size_t>(bytes.size(), 1)));
  if (bytes.starts_with('k')) backend::parse_kernel(text).text();
  if (bytes.starts_with('s')) backend::parse_schedule(text);
  if (bytes.starts_with('v')) cost::Vocabulary::parse(text);
  if (bytes.starts_with('h')) tuning::read_hardware(as_file(text));
}

template <void (*read)(std::string_view)> bool accepts(std::string_view bytes) {
  try {
    read(bytes);
    return true;
  } catch (const Error&) {
  } catch (const RuntimeError&) {
  }
  return false;
}

} // namespace

const std::map<std::string, Parser>& parsers() {
  // The data formats share a reader, which tells them by their contents. Each has samples of its own.
  static const std::map<std::string, Parser> all = {{"model", accepts<model>},   {"npy", accepts<data_file>},
                                                    {"npz", accepts<data_file>}, {"idx", accepts<data_file>},
                                                    {"csv", accepts<data_file>}, {"safetensors", accepts<data_file>},
                                                    {"step", accepts<step>},     {"records", accepts<records>},
                                                    {"texts", accepts<texts>},   {"onnx", accepts<onnx_model>}};
  return all;
}

} // namespace halograd::test
