#pragma once

// Optimizers with PyTorch's formulas, defaults and state names. Pass one to `minimize`, as in `Adam{.learning_rate =
// 3e-4}`. A checkpoint holds each state tensor as PARAMETER.STATE. A sparse optimizer updates only those rows of a
// table that the batch looked up.

#include <map>
#include <optional>
#include <string>

#include "halograd/tensor.h"

namespace halograd {

/// What an optimizer of your own sees of one parameter. A sparse optimizer may see just the rows that the batch looked
/// up. The first axis is then counted, and state with that first axis stands for the same rows.
class Update {
public:
  /// The parameter, its gradient, and the scalars that an update needs. Each parameter counts its own updates, and the
  /// count is saved as PARAMETER.step, so moments that start late in a run get their own bias correction.
  Tensor parameter;
  Tensor gradient;
  Tensor rate; ///< the run-time rate, times the schedule and the parameter's multiplier
  Tensor step; ///< 1 at this parameter's first update, as f32

  /// Internal: `minimize` makes these.
  Update() = default;
  Update(const Update&) = delete;
  Update& operator=(const Update&) = delete;
  virtual ~Update() = default;

  /// Declares state that is saved as PARAMETER.name. It has the parameter's shape unless one is given.
  Tensor state(std::string_view name, double initial = 0) { return state(name, parameter.shape(), initial); }
  virtual Tensor state(std::string_view name, const Shape& shape, double initial) = 0;
  /// Sets the parameter or a state tensor. Operators applied to it afterwards see the new value.
  virtual void assign(const Tensor& variable, const Tensor& value) = 0;
};

// Internal: `fields` lists the settings, which a step file stores by name. `is_sparse` says whether a row that the
// batch does not look up is left as it is.

/// Stochastic gradient descent. Its state is `momentum_buffer`. It is sparse without momentum and weight decay.
struct Sgd {
  double learning_rate = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;

  void operator()(Update& update) const;
  bool is_sparse() const { return momentum == 0 && weight_decay == 0; }
  static constexpr std::string_view name = "sgd";
  void fields(auto visit) {
    visit("momentum", momentum), visit("dampening", dampening), visit("weight_decay", weight_decay);
    visit("nesterov", nesterov);
  }
};

/// Adam. Its state is `exp_avg` and `exp_avg_sq`, as is that of the other kinds of Adam.
struct Adam {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0; ///< added to the gradient

  void operator()(Update& update) const;
  static constexpr std::string_view name = "adam";
  void fields(auto visit) {
    visit("beta1", beta1), visit("beta2", beta2), visit("epsilon", epsilon), visit("weight_decay", weight_decay);
  }
};

/// Adam with decoupled weight decay.
struct AdamW {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01; ///< shrinks the weights directly

  void operator()(Update& update) const;
  static constexpr std::string_view name = "adamw";
  void fields(auto visit) {
    visit("beta1", beta1), visit("beta2", beta2), visit("epsilon", epsilon), visit("weight_decay", weight_decay);
  }
};

/// Adagrad. Its state is `sum`, and `rate_decay` is PyTorch's `lr_decay`. It is sparse without weight decay.
struct Adagrad {
  double learning_rate = 1e-2;
  double rate_decay = 0;
  double weight_decay = 0;
  double initial_accumulator = 0;
  double epsilon = 1e-10;

  void operator()(Update& update) const;
  bool is_sparse() const { return weight_decay == 0; }
  static constexpr std::string_view name = "adagrad";
  void fields(auto visit) {
    visit("rate_decay", rate_decay), visit("weight_decay", weight_decay);
    visit("initial_accumulator", initial_accumulator), visit("epsilon", epsilon);
  }
};

/// A sparse Adagrad with one accumulator for each row, `row_sum` [rows], which adds the row's mean squared gradient.
struct RowwiseAdagrad {
  double learning_rate = 1e-2;
  double initial_accumulator = 0;
  double epsilon = 1e-10;

  void operator()(Update& update) const;
  static bool is_sparse() { return true; }
  static constexpr std::string_view name = "rowwise_adagrad";
  void fields(auto visit) { visit("initial_accumulator", initial_accumulator), visit("epsilon", epsilon); }
};

/// PyTorch's SparseAdam: a row's moments move only when it is looked up, and the bias correction follows the table's
/// count of updates. Parameters that are not tables are updated whole.
struct LazyAdam {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;

  void operator()(Update& update) const;
  static bool is_sparse() { return true; }
  static constexpr std::string_view name = "lazy_adam";
  void fields(auto visit) { visit("beta1", beta1), visit("beta2", beta2), visit("epsilon", epsilon); }
};

/// Adam as Keras and onert have it: epsilon is added to the root of the second moment before its bias correction.
struct KerasAdam {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-7;

  void operator()(Update& update) const;
  static constexpr std::string_view name = "keras_adam";
  void fields(auto visit) { visit("beta1", beta1), visit("beta2", beta2), visit("epsilon", epsilon); }
};

/// RMSprop. Its state is `square_avg`, with `grad_avg` if it is centred and `momentum_buffer` if it has momentum.
struct RmsProp {
  double learning_rate = 1e-2;
  double alpha = 0.99;
  double epsilon = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;

  void operator()(Update& update) const;
  static constexpr std::string_view name = "rmsprop";
  void fields(auto visit) {
    visit("alpha", alpha), visit("epsilon", epsilon), visit("weight_decay", weight_decay);
    visit("momentum", momentum), visit("centered", centered);
  }
};

/// L-BFGS, for small problems whose every call brings the same examples, best in f64. A call tries one step along the
/// current direction. It takes the step if the loss falls enough, and otherwise the next call tries a shorter one. It
/// trains all parameters together, so it takes no groups, multipliers, clipping or accumulation. Its state is
/// `direction`, `last_grad`, and `history` of the latest steps and changes of gradient in `old_steps` and
/// `old_changes`.
struct Lbfgs {
  double learning_rate = 1; ///< the length that is tried first
  int history = 50;

  /// Internal: it has no rule for one parameter, so this fails.
  void operator()(Update& update) const;
  static constexpr std::string_view name = "lbfgs";
  void fields(auto visit) { visit("history", history); }
};

/// A built-in optimizer as data: its `name`, and the values of its fields.
struct OptimizerSettings {
  std::string name;
  std::map<std::string, double> values;
};

/// Internal: whether a type is in a list.
template <class Rule, class... Known>
concept one_of = (std::same_as<Rule, Known> || ...);

/// What `minimize` takes. Any type converts to it that has a `learning_rate` and a `void operator()(Update&) const`. If
/// the type also has a `bool is_sparse() const` that is true, it is given only the rows that were looked up.
struct Optimizer {
  template <std::invocable<Update&> Rule> Optimizer(Rule rule) : learning_rate(rule.learning_rate), apply(rule) {
    if constexpr (requires { rule.is_sparse(); }) is_sparse = rule.is_sparse();
    if constexpr (one_of<Rule, Sgd, Adam, AdamW, Adagrad, RowwiseAdagrad, LazyAdam, KerasAdam, RmsProp, Lbfgs>) {
      OptimizerSettings described{std::string(Rule::name), {{"learning_rate", rule.learning_rate}}};
      rule.fields([&](const char* field, auto value) { described.values[field] = static_cast<double>(value); });
      settings = std::move(described);
    }
  }

  double learning_rate;
  std::function<void(Update&)> apply;
  std::optional<OptimizerSettings> settings; ///< of a built-in one
  bool is_sparse = false;
};

/// The built-in optimizer of these settings. Those that are left out keep their defaults, and unknown ones are an
/// error.
Optimizer make_optimizer(const OptimizerSettings& settings);

/// A learning rate schedule, for `MinimizeOptions::schedule`. It gives a factor on the rate from the number of updates
/// made so far, which is an f32 scalar and 0 at the first.
using RateSchedule = std::function<Tensor(const Tensor& updates)>;

namespace schedule {

/// Rises in equal steps, to reach 1 at update number `steps`. `then` starts after that, as in `schedule::warmup(100,
/// schedule::cosine(900))`.
RateSchedule warmup(std::int64_t steps, RateSchedule then = {});
/// Half a cosine from 1 down to `final_factor` over `steps` updates, then level.
RateSchedule cosine(std::int64_t steps, double final_factor = 0);
/// Multiplies by `factor` after every `period` updates.
RateSchedule step(std::int64_t period, double factor = 0.1);

} // namespace schedule
} // namespace halograd
