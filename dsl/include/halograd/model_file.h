#pragma once

// Models from circle, circle+ and TensorFlow Lite files. docs/reference/model-files.md describes what is read.

#include <filesystem>

#include "halograd/lora.h"
#include "halograd/step.h"

namespace halograd {

namespace detail {
class ModelGraph;
}

/// What a circle+ file says about training. Whatever it does not say is empty.
struct TrainingSettings {
  enum class Loss : std::uint8_t { SparseCrossEntropy, CategoricalCrossEntropy, MeanSquaredError };
  enum class Reduction : std::uint8_t { SumOverBatchSize, Sum };

  std::optional<std::int64_t> batch_size;
  std::optional<double> learning_rate;
  std::optional<Loss> loss;
  std::optional<Reduction> reduction;
  std::optional<OptimizerSettings> optimizer; ///< without its rate; a file can hold "sgd" and "keras_adam"
  std::optional<std::int64_t> epochs;
  std::optional<std::vector<int>> trainable_operators; ///< by their place in the file
  bool from_logits = false;
};

/// What becomes of the float constants that are no weights, such as masks, scales and the means of the data.
enum class Constants : std::uint8_t { Fixed, Trained };

/// Which weights a model has. With both off, they are those that onert sees and those that are written as arithmetic.
struct ImportOptions {
  bool trains_added = true; ///< the biases and gains that the converter left out train, and else stay at 0 and 1
  bool ties = true;         ///< a weight that several operators share is one parameter, and else one for each
};

/// The part of a model that has been added to a step.
struct AppliedModel {
  /// One operator's use of a parameter.
  struct Weight {
    /// In place of an input: the operator's result is multiplied by the weight, or the weight is added to it.
    static constexpr int gain_after = -1;
    static constexpr int bias_after = -2;

    int operator_number;
    int input;
    std::string parameter;
    bool is_fixed = false; ///< it is a named constant, and no parameter
    Shape added_shape;     ///< empty unless the file lacks it
    std::string untied;    ///< the name that it has without ties
  };

  std::vector<Tensor> outputs;
  std::vector<Tensor> logits; ///< for each output that holds probabilities, what it is the softmax of; else undefined
  std::vector<Weight> weights;
};

/// A model file that has been read into memory.
class ModelFile {
public:
  /// One input of the model.
  struct Input {
    std::string name;
    DType type;
    Shape example; ///< without a batch axis. An extent that the file leaves open is -1

    Shape batch_shape(const Dim& batch) const;
  };
  /// A parameter's values, row-major.
  using WeightValues = std::function<std::vector<float>(const std::string& parameter)>;

  /// Checks the file's structure. Whether its operators are supported shows when it is applied.
  explicit ModelFile(const std::filesystem::path& path, const ImportOptions& options = {});
  /// Whether the file is one of these, by its identifier or its extension.
  static bool recognises(const std::filesystem::path& path);

  /// The file's path, whether it is TensorFlow Lite and not circle, and its operators, inputs and outputs.
  const std::string& path() const;
  bool is_tflite() const;
  int operator_count() const;
  std::vector<Input> inputs() const;
  std::vector<std::string> output_names() const;
  /// The names of the tensors that operators compute, in order. A model can be cut at any of them.
  std::vector<std::string> tensor_names() const;
  /// The training settings that the file holds.
  TrainingSettings settings() const;
  /// The file's metadata of that name.
  std::optional<std::string> note(std::string_view name) const;

  /// Adds the operators that the tensors named `until` need, or else those for the model's outputs. Each input
  /// has a batch axis, of any size. Weights become parameters in the current scope, under their names in the file.
  AppliedModel apply(Step& step, const std::vector<Tensor>& inputs, const std::vector<std::string>& until = {},
                     Constants constants = Constants::Fixed, Location where = Location::here()) const;

  /// The file's bytes with these weights changed, and with `settings` and `notes` in place of its own if they are
  /// given. Added weights get their tensors, and operators if they need them. Everything else stays as it is.
  std::string rewritten(const std::vector<AppliedModel::Weight>& weights, const WeightValues& values,
                        const std::optional<TrainingSettings>& settings = {},
                        const std::map<std::string, std::string>& notes = {}) const;

  /// The options that the file was opened with.
  ImportOptions options;

private:
  std::shared_ptr<const detail::ModelGraph> graph_;
  std::int64_t rows_ = 1; ///< the examples that the file's shapes are for
};

namespace nn {

/// A model with one input as a layer, up to the tensor named `until` or else to its one output. `x` has a batch axis in
/// place of the file's first axis. The weights are declared under `name`, so `step.freeze(name)` freezes them.
Tensor imported(Step& step, std::string_view name, const ModelFile& model, const Tensor& x, std::string_view until = {},
                Location where = Location::here());

} // namespace nn

/// The options of `make_step`.
struct ModelStepOptions {
  bool accuracy = false;           ///< adds the metric "categorical_accuracy"
  std::vector<std::string> freeze; ///< names of weights
  Constants constants = Constants::Fixed;
  std::vector<Shape> open_shapes; ///< of one example, for each input that has open extents
  bool skip_non_finite = false;
  std::optional<std::string> trainable; ///< a pattern for the weights to train, besides any adapters
  std::vector<LoraOptions> lora;
  OptimizerState optimizer_state = OptimizerState::Full;
};

/// A model as a whole step.
struct ModelStep {
  /// The input that holds what an output should be.
  struct Target {
    std::string input;
    std::int64_t classes; ///< the length of the output's last axis, if that is not the batch
  };

  Step step;
  std::vector<AppliedModel::Weight> weights;
  std::vector<AppliedModel::Weight> trained; ///< among those
  std::vector<Target> targets;
};

/// The step that the commands make from a model file. It has "predict", and if the settings have a loss also "train"
/// and "evaluate", with onert's formulas. The settings must then have a rate, a reduction and an optimizer too. They
/// always need a batch size.
ModelStep make_step(const ModelFile& model, std::string_view name, const TrainingSettings& settings,
                    const ModelStepOptions& options = {});

} // namespace halograd
