#pragma once

// Models from ONNX files. docs/reference/onnx.md describes what is read.

#include "halograd/model_file.h"

#include <set>

namespace halograd {

namespace onnx {
struct Model;
struct Import;
struct Application;
} // namespace onnx
namespace operators {
struct Call;
}

/// An ONNX file. Its weights stay on the disk until they are needed.
class OnnxModel {
public:
  /// One axis of an input. It has a name if the file leaves its length open, and else that length.
  struct Axis {
    std::int64_t extent = 0;
    std::string name;
  };
  /// One input. Floats of any width are f32, and narrow integers other than u8 are i32.
  struct Input {
    std::string name;
    DType type;
    std::vector<Axis> axes;
  };
  /// A weight's new values, row-major in the file's shape, or none to leave it as it is.
  using WeightValues = std::function<std::vector<float>(const std::string& weight)>;

  /// Checks the file's structure and its external data. Whether its operators are supported shows when it is applied.
  explicit OnnxModel(const std::filesystem::path& path);
  /// Whether the file's name ends in .onnx.
  static bool recognises(const std::filesystem::path& path);

  /// The model's file, and then those of its external data.
  std::vector<std::string> files() const;
  /// Its inputs without those that have initializers, and its outputs.
  std::vector<Input> inputs() const;
  std::vector<std::string> output_names() const;
  /// The names of the values that its nodes compute, in order.
  std::vector<std::string> value_names() const;
  /// The file's metadata of that name.
  std::optional<std::string> note(std::string_view name) const;
  /// Whether it has tensors of f64, which halograd computes with as f32.
  bool has_doubles() const;

  /// Writes the model with these weights and notes. All else stays as it is. External data goes to PATH.data.
  void save(const std::filesystem::path& path, const WeightValues& values,
            const std::map<std::string, std::string>& notes = {}) const;

  /// Internal: what was read.
  const std::shared_ptr<const onnx::Model>& data() const { return model_; }

private:
  std::shared_ptr<const onnx::Model> model_;
};

/// What an operator of your own sees of its node.
class OnnxNode {
public:
  /// Internal: the importer makes these.
  explicit OnnxNode(const operators::Call& call) : call_(call) {}

  /// An input by its number. It is undefined if the node leaves it out.
  Tensor input(int number) const;
  /// The values of an input that follows from constants, such as a list of axes.
  std::vector<std::int64_t> constant_input(int number) const;
  /// An attribute, or else the default.
  std::int64_t integer(std::string_view name, std::int64_t otherwise = 0) const;
  std::vector<std::int64_t> integers(std::string_view name) const;
  double real(std::string_view name, double otherwise = 0) const;
  std::string text(std::string_view name, const std::string& otherwise = {}) const;

private:
  const operators::Call& call_;
};

/// The options of `nn::imported`.
struct OnnxOptions {
  /// A regular expression for the float initializers to train. Left out, the layers' weights train.
  std::optional<std::string> trainable;
  /// Operators of your own, by their type, as in "FastGelu" or "com.microsoft.FastGelu". They replace halograd's.
  std::map<std::string, std::function<std::vector<Tensor>(const OnnxNode&)>> operators;
  std::int64_t most_turns = 0; ///< of a `Loop` whose length depends on the data. It always takes that long
  /// Lone numbers are folded into the code, unless they train or are named here.
  std::set<std::string> variables;
};

/// All values of a model for one set of inputs. Only the nodes that the chosen ones need are added to the step.
class OnnxValues {
public:
  /// Internal: `ImportedModel` makes these.
  explicit OnnxValues(std::shared_ptr<onnx::Application> application) : application_(std::move(application)) {}

  /// An output, or any inner value, by its name in the file. A node's name stands for its first output, and a PyTorch
  /// module's name for the result of its last node.
  Tensor operator[](const std::string& name) const;
  /// The model's only output.
  Tensor output(Location where = Location::here()) const;

private:
  std::shared_ptr<onnx::Application> application_;
};

/// A model whose weights a step has, as a function. Each call uses the same weights.
class ImportedModel {
public:
  /// Internal: `nn::imported` makes these.
  explicit ImportedModel(std::shared_ptr<onnx::Import> import) : import_(std::move(import)) {}

  /// Takes tensors by the names of the model's inputs, as in `bert({{"input_ids", ids}, {"attention_mask", mask}})`. A
  /// tensor under an inner value's name replaces that value. An open axis takes any length, named axes too. A model for
  /// one example takes a batch, and is applied to each of its examples.
  OnnxValues operator()(const std::map<std::string, Tensor>& inputs, Location where = Location::here()) const;
  /// The same for a model with one input and one output.
  template <std::derived_from<Tensor> T> Tensor operator()(const T& x, Location where = Location::here()) const {
    return (*this)({{only_input(where), x}}, where).output(where);
  }

private:
  std::string only_input(Location where) const;

  std::shared_ptr<onnx::Import> import_;
};

namespace nn {
/// Declares the model's weights under `name`, so `step.freeze(name)` freezes them. An empty name adds no prefix.
ImportedModel imported(Step& step, std::string_view name, const OnnxModel& model, const OnnxOptions& options = {},
                       Location where = Location::here());
} // namespace nn

/// What `make_step` needs to know for an ONNX model, besides `ModelStepOptions`.
struct OnnxStepOptions {
  std::string minimize;                              ///< the value that is the loss, in place of the settings' loss
  std::map<std::string, std::int64_t> capacities;    ///< of the open axes whose length each call gives
  std::map<std::string, std::int64_t> fixed_lengths; ///< of the other open axes
  OnnxOptions import;
};

/// The step that the commands make from an ONNX model. It has "predict", and if the settings have an optimizer also
/// "train" and "evaluate".
ModelStep make_step(const OnnxModel& model, std::string_view name, const TrainingSettings& settings,
                    const ModelStepOptions& options, const OnnxStepOptions& onnx_options);

} // namespace halograd
