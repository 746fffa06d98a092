#pragma once

// A step as its author wrote it.

#include <array>
#include <map>
#include <set>
#include <string_view>

#include "halograd/ir/program.h"
#include "halograd/step.h"

namespace halograd {
struct StepOverrides;
}

namespace halograd::detail {

class Adaptation;

struct Write {
  std::int64_t time; ///< reads made at a later time see it
  ir::VariablePtr variable;
  ir::NodePtr value;
  ir::NodePtr trigger; ///< for a write that belongs to no one entry point
};

/// A call of `minimize`: its settings, and the writes and checks that they expand to.
struct Objective {
  struct Group {
    std::vector<ir::VariablePtr> parameters;
    Optimizer optimizer;
  };

  std::string name;
  std::int64_t time = 0;
  ir::NodePtr loss;
  ir::VariablePtr rate;
  ir::NodePtr rate_factor;
  ir::NodePtr update_number;
  ir::NodePtr is_update;     ///< false on the calls that only accumulate
  std::vector<Group> groups; ///< the main optimizer's is first
  double clip_norm = 0;
  int accumulate = 1;
  bool skip_non_finite = false;
  GradientNormalization normalization = GradientNormalization::Sum;
  OptimizerState state_type = OptimizerState::Full;

  std::vector<ir::VariablePtr> state;
  std::vector<Write> writes;
  std::vector<ir::Check> checks;
};

struct EntryData {
  std::string name;
  bool training = false;
  std::vector<ir::EntryPoint::Output> outputs;
  std::vector<Write> writes;
  std::vector<ir::Check> checks;
  std::vector<Objective> objectives;
};

struct StepData {
  struct Frame {
    std::string prefix;
    bool shared = false;
    std::set<std::string> taken; ///< under `share`, the names met so far in this visit
  };

  std::string name;
  std::shared_ptr<std::int64_t> clock = std::make_shared<std::int64_t>(0);
  std::vector<std::shared_ptr<ir::Variable>> variables;
  std::map<std::string, std::shared_ptr<ir::Variable>, std::less<>> by_name;
  std::vector<ir::NodePtr> inputs;
  std::multimap<std::int64_t, ir::NodePtr> batch_counts; ///< by capacity
  std::vector<ir::NodePtr> lengths;                      ///< of the named axes
  std::vector<EntryData> entries;
  std::vector<Write> writes_on_use;
  Tensor seed; ///< the input of "initialize"

  std::vector<Frame> frames{1};
  std::set<std::string> scopes;
  Tensor call_key; ///< what this call's random keys derive from
  std::int64_t draws = 0;
  std::vector<std::shared_ptr<Adaptation>> adaptations; ///< one for each call of `add_lora`

  EntryData& entry(std::string_view entry_name);
  /// Adds a variable under its exact name.
  Tensor declare(ir::Variable variable);
  /// `name`, with a suffix if a variable has it.
  std::string unused_name(const std::string& wanted) const;
  /// Checks an assignment and stamps it with the time.
  Write write(const Tensor& variable, const Operand& value);
  std::shared_ptr<ir::Variable> variable_of(const Tensor& tensor) const;
  /// Gives a new variable its first value, as data if that is known now and else in "initialize".
  void initialize(const Tensor& variable, const Tensor& value);

  /// A user's graph with the adapters in it. Every graph passes through this on its way into an entry point.
  ir::NodePtr adapted(ir::NodePtr node);
  void adapt(Write& write);
  void adapt(EntryData& entry);
  /// The two factors of the matrix's adapter, or none.
  std::vector<ir::VariablePtr> adapter_of(const ir::Variable& matrix) const;
};

/// An objective's expansion takes its times from a range of this length, so that the reads after it need
/// not know how many writes it made.
inline constexpr std::int64_t objective_ticks = std::int64_t{1} << 24;

/// Fills in the objective's state, writes and checks from its settings.
void expand(StepData& step, Objective& objective);
/// An entry point's losses, by name.
std::vector<ir::EntryPoint::Output> losses_of(const EntryData& entry);
/// Turns reads of variables into the values that they see, which makes each entry point a pure function.
ir::Program resolve(const StepData& step);
/// Replaces the parameters that have a frozen type with their parts.
ir::Program with_narrow_parameters(ir::Program program);
/// Whether a frozen type would apply to this variable, if it were frozen.
bool may_be_narrow(const ir::Variable& variable);
/// Marks the updates that must stay finite. An entry point that skips bad batches gets a check of their new values.
void guard_updates(ir::Program& program);
/// `wanted`, or if that is taken, the first of WANTED_2, WANTED_3 and so on that is not.
std::string free_name(const std::string& wanted, const std::function<bool(const std::string&)>& is_taken);
void check_name(std::string_view what, std::string_view name);
/// Whether `name` is `scope` or lies under it.
bool in_scope(std::string_view name, std::string_view scope);

// A step file is one line of text, then JSON, then the bytes of constants. The line holds the magic word, the
// version, the lengths of the other two parts and a digest of them.

/// From the last two parts.
Step read_step(std::string_view text, const ir::Bytes& blob, const StepOverrides& overrides);
inline constexpr std::string_view step_magic = "halograd-step";
inline constexpr int step_version = 5;
inline constexpr std::array<std::string_view, 3> optimizer_state_names = {"full", "bf16", "int8"};

inline constexpr std::array<std::string_view, 10> node_kind_names = {
    "input", "batch_count", "length", "training", "variable", "compute", "scatter", "unique", "carry", "loop"};

} // namespace halograd::detail
