#pragma once

#include <filesystem>

#include "halograd/elementwise.h"
#include "halograd/metrics.h"
#include "halograd/optimizers.h"
#include "halograd/random.h"

namespace halograd {

namespace ir {
struct Program;
}
namespace detail {
struct StepData;
}

/// Parameters that have an optimizer of their own. Its rate is kept as a ratio to the main optimizer's, so
/// that setting the rate at run time scales all groups.
struct ParameterGroup {
  std::vector<Tensor> parameters;
  Optimizer optimizer;
};

/// What becomes of the gradients of a table's row that a batch looks up several times.
enum class GradientNormalization : std::uint8_t {
  Sum,
  Mean ///< divides their sum by the number of times, so that a row's rate does not grow with its popularity
};

/// How an optimizer's large state tensors are stored. The narrow ones are rounded at random, so that small changes add
/// up.
enum class OptimizerState : std::uint8_t {
  Full, ///< as f32, or as f64 for an f64 parameter
  BF16,
  Int8 ///< as STATE_codes, and STATE_scales with one f32 for each 64 of those
};

/// The options of `minimize`. A parameter's rate is the run-time scalar "learning_rate", times the schedule, times the
/// parameter's multiplier.
struct MinimizeOptions {
  /// Names the loss's output and metric. Any name but "loss" also prefixes "learning_rate" and "step".
  std::string name = "loss";
  /// What to train besides the groups. Left out, every parameter that is not frozen. One that is listed here or in a
  /// group must get a gradient, and not be frozen.
  std::optional<std::vector<Tensor>> parameters;
  std::vector<ParameterGroup> groups;
  RateSchedule schedule;        ///< a factor on the rate, such as `schedule::cosine(1000)`
  double clip_norm = 0;         ///< scales gradients down to this global L2 norm; 0 is off
  int accumulate = 1;           ///< updates once in this many calls, as if their batches were one
  bool skip_non_finite = false; ///< skips a batch whose loss, gradients or new state are not finite
  GradientNormalization normalization = GradientNormalization::Sum;
  OptimizerState state = OptimizerState::Full;
};

/// An entry point, which becomes one function of the compiled library. `Step::entry` makes one. It takes just the
/// inputs that its results depend on.
class Entry {
public:
  /// Makes `value` a result of this entry point.
  void output(std::string_view name, const Tensor& value, Location where = Location::here());
  /// Adds a figure that is accumulated over calls. The entry point "ENTRY_metrics" returns it and resets it. A plain
  /// tensor is averaged, as by `mean_metric`.
  void metric(std::string_view name, const Metric& metric, Location where = Location::here());
  void metric(std::string_view name, const Tensor& values, Location where = Location::here());
  /// Sets a parameter, state or scalar. Operators applied to it afterwards see the new value in this entry point.
  void assign(const Tensor& variable, const Operand& value);
  /// Adds one optimizer step on a scalar loss. The loss, from before the update, becomes an output and a metric.
  void minimize(const Tensor& loss, const Optimizer& optimizer, const MinimizeOptions& options = {},
                Location where = Location::here());
  /// Runs dropout and batch norm as in training, which `minimize` also does.
  void set_training();

private:
  friend class Step;
  Entry(std::shared_ptr<detail::StepData> step, std::string name) : step_(std::move(step)), name_(std::move(name)) {}

  std::shared_ptr<detail::StepData> step_;
  std::string name_;
};

/// While it lives, new variables are named "SCOPE.name". `Step::scope` and `Step::share` return one.
class [[nodiscard]] Scope {
public:
  /// Internal: a scope is neither copied nor moved.
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

private:
  friend class Step;
  explicit Scope(std::shared_ptr<detail::StepData> step) : step_(std::move(step)) {}

  std::shared_ptr<detail::StepData> step_;
};

/// A training step: a set of entry points over shared variables. It stands in for a PyTorch module, its optimizer and
/// the body of the training loop. Copies refer to the same step.
class Step {
public:
  /// An empty step. Its name is the default name of the compiled library.
  explicit Step(std::string_view name, Location where = Location::here());
  /// Internal: wraps a step that was read from a file.
  explicit Step(std::shared_ptr<detail::StepData> data) : data_(std::move(data)) {}

  /// The name that the step was given.
  const std::string& name() const;

  /// Declares an axis whose length each call gives, from 1 to `capacity`, as in `step.input("x", {16, step.axis("time",
  /// 200), 6})`. The same name and capacity give the same axis.
  Dim axis(std::string_view name, std::int64_t capacity, Location where = Location::here());
  /// Declares an input whose axis 0 is the batch. `shape[0]` is the most examples that a call may bring.
  Tensor input(std::string_view name, const Shape& shape, DType type = f32, Location where = Location::here());
  /// An input with no batch axis.
  Tensor fixed_input(std::string_view name, const Shape& shape, DType type = f32, Location where = Location::here());

  // Variables keep their values between calls. A name that is taken gets the suffix _2, _3, ..., except under `share`.

  /// An f32 variable that `minimize` trains, as in `step.parameter("w", {10, 784}, init::fan_in_uniform())`.
  Tensor parameter(std::string_view name, const Shape& shape, const Initializer& initializer,
                   Location where = Location::here());
  /// The same in another float type. One of 16 bits trains through an f32 PARAMETER.remainder, so that small updates
  /// add up.
  Tensor parameter(std::string_view name, const Shape& shape, const Initializer& initializer, DType type,
                   Location where = Location::here());
  /// A variable that is saved with the weights but not trained, like a PyTorch buffer. Without an initializer it starts
  /// at zero.
  Tensor state(std::string_view name, const Shape& shape, DType type = f32, const Initializer& initializer = {},
               Location where = Location::here());
  /// An i64 scalar that is like `state`, except that a weights file need not hold it.
  Tensor counter(std::string_view name, Location where = Location::here());
  /// An f32 scalar that starts at `value`, and that the app can set by name between calls.
  Tensor scalar(std::string_view name, double value, Location where = Location::here());
  /// A variable that is never assigned, but is loaded and saved under its name.
  Tensor constant(std::string_view name, const Tensor& value, Location where = Location::here());

  /// Prefixes new variables with "name." while the result lives. An empty name adds nothing, so a layer named ""
  /// declares "weight" in the current scope.
  Scope scope(std::string_view name, Location where = Location::here());
  /// Enters an earlier scope again. Declarations inside return the variables that were declared there, which ties
  /// weights.
  Scope share(std::string_view name, Location where = Location::here());

  /// A variable by its full name.
  Tensor tensor(std::string_view name, Location where = Location::here()) const;
  /// The full name of a variable.
  std::string name_of(const Tensor& variable, Location where = Location::here()) const;
  /// The parameters named `scope` or "scope.*", in order of declaration. An empty scope means all.
  std::vector<Tensor> parameters(std::string_view scope = {}, Location where = Location::here()) const;
  /// Those of them that are not frozen.
  std::vector<Tensor> trainable_parameters(std::string_view scope = {}, Location where = Location::here()) const;
  /// Gives the parameters under `scope` no gradient and no optimizer state. Call it before `minimize`.
  void freeze(std::string_view scope, Location where = Location::here());
  /// Trains the parameters whose whole names match this regular expression, and freezes all others but adapters. The
  /// syntax is ECMAScript's, as in `".*\\.bias|head\\..*"`. Call it before `minimize`.
  void train_only(std::string_view pattern, Location where = Location::here());
  /// Scales the learning rate of the parameters under `scope`, at compile time. Call it before `minimize`.
  void set_rate_multiplier(std::string_view scope, double multiplier, Location where = Location::here());

  /// A bool scalar that is true in "train" and in other entry points that minimize. Given a parameter, it is also false
  /// when that is frozen. It is resolved at compile time, so `select` on it costs nothing.
  Tensor training(const Tensor& parameter = {}) const;
  /// A key for one random draw. It differs from all other keys, from call to call, and in the body of
  /// a `scan` from step to step.
  Tensor random_key();
  /// Assigns in every entry point whose results depend on `trigger`, as batch norm does with its statistics.
  void assign_on_use(const Tensor& trigger, const Tensor& variable, const Operand& value);

  /// The entry point of this name, added if it is new. The name "initialize" is reserved.
  Entry entry(std::string_view name, Location where = Location::here());
  /// Makes `value` an output of the entry point "predict".
  void output(std::string_view name, const Tensor& value, Location where = Location::here());
  /// Adds a metric to both "train" and "evaluate". "train_metrics" and "evaluate_metrics" return it and reset it. A
  /// plain tensor is averaged, as by `mean_metric`.
  void metric(std::string_view name, const Metric& metric, Location where = Location::here());
  void metric(std::string_view name, const Tensor& values, Location where = Location::here());
  /// Sets a variable in "train". Operators that are applied to it afterwards see the new value.
  void assign(const Tensor& variable, const Operand& value);
  /// Makes "train" compute the gradients of the scalar `loss` and update the parameters, like `zero_grad`, `backward`
  /// and `step` together. "evaluate" reports the same loss and changes no weight.
  void minimize(const Tensor& loss, const Optimizer& optimizer, const MinimizeOptions& options = {},
                Location where = Location::here());

  /// The finished graph, which `Interpreter` takes.
  ir::Program program() const;
  /// Internal: for step files, importers and rewrites.
  const detail::StepData& data() const { return *data_; }
  detail::StepData& data() { return *data_; }

private:
  std::shared_ptr<detail::StepData> data_;
};

/// Fails unless every parameter, state and constant of `model` is in `trained` with the same type and shape.
/// The error lists all that are not.
void check_subset(const Step& model, const Step& trained, Location where = Location::here());

} // namespace halograd
