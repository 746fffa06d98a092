#pragma once

// Opens and runs the models that tests build.

#include "halograd/dsl.h"
#include "support/files.h"
#include "test/dsl/import/model_builder.h"

namespace halograd::test {

inline ModelFile opened(const std::string& bytes) {
  write_file("model", bytes);
  return ModelFile("model");
}

inline Arrays inputs_for(const ModelFile& model) {
  Arrays inputs;
  for (const ModelFile::Input& input : model.inputs()) {
    const std::vector<double> values = case_input(input, static_cast<int>(inputs.size()));
    inputs[input.name] = Array::of(input.type, values);
  }
  return inputs;
}

/// In a batch that has room for more than the three examples.
inline Arrays predictions(const ModelFile& model) {
  return Interpreter(make_step(model, "model", {.batch_size = 4}).step.program()).run("predict", inputs_for(model));
}

inline std::vector<double> first_prediction(const ModelFile& model) {
  return predictions(model).at(model.output_names()[0]).values();
}

inline TrainingSettings sgd(TrainingSettings::Loss loss,
                            TrainingSettings::Reduction reduction = TrainingSettings::Reduction::SumOverBatchSize) {
  return {3, 0.5, loss, reduction, OptimizerSettings{"sgd"}};
}

} // namespace halograd::test
