#pragma once

#include <set>

#include "apps/command/machine.h"
#include "apps/command/source.h"
#include "apps/data/dataset.h"
#include "autotuner/measure/step_timer.h"
#include "backends/link/executable.h"
#include "backends/runtime/checkpoint/checkpoint.h"
#include "costmodel/network/cost_model.h"
#include "halograd/step.h"

namespace halograd::command {

enum class Origin : std::uint8_t { Default, Tuned, Predicted, File };

/// A schedule for each of a plan's kernels, and where it comes from.
struct ChosenSchedules {
  std::vector<backend::Schedule> schedules;
  std::vector<Origin> origins;
  std::int64_t mismatches = 0; ///< between the plan and --schedules
};

/// A step file or a model file, read with the flags' settings and planned for a machine.
class Session {
public:
  Session(const SessionOptions& options, const std::string& path, Machine machine, Purpose purpose = Purpose::Either);
  /// For the one step and the machine that the options name.
  explicit Session(const SessionOptions& options, Purpose purpose = Purpose::Either)
      : Session(options, options.step.paths.front(), resolve_machine(options.machine), purpose) {}

  /// The entry point that --entry names, or else `preferred`, or else `fallback` if there is one.
  std::string pick_entry(std::string_view preferred, std::string_view fallback = {}) const;
  /// Plans these entry points, or all. A limit on memory and a file of schedules concern all.
  /// The plan's decisions come from where `choose_schedules` takes schedules.
  void make_plan(const std::vector<std::string>& entries = {}, const tuning::ScheduleFile& earlier = {});
  backend::Plan plan_with(const std::vector<std::string>& entries, const backend::PlanChooser& choose) const;

  /// --max-memory, in bytes.
  std::optional<std::int64_t> memory_limit() const;
  /// The other ranks of a job print no warnings.
  bool is_first_rank() const { return ranks == nullptr || ranks->rank == 0; }

  /// From --schedules, or else the database, or else `earlier`, or else the defaults. It warns of those that cannot be
  /// used.
  ChosenSchedules choose_schedules(const tuning::ScheduleFile& earlier = {}) const;
  /// The step's code under those schedules.
  backend::Executable compile() const { return {plan, machine.target, choose_schedules().schedules}; }
  /// Prints a warning, or with --strict throws.
  void complain_of_schedules(const std::string& problem) const;
  /// Names the step's measured choices that do not apply to the plan, and says why.
  void report_unused_choices(const tuning::Database& database) const;

  /// What a model file's step holds besides its weights depends on the flags, so its checkpoints may have more.
  runtime::Match checkpoint_match() const {
    return source.is_model() ? runtime::Match::Covering : runtime::Match::Whole;
  }
  /// Frees the formulas of the step and of its plan, which take tens of megabytes for a large model. After that the
  /// session can make an instance and export a model, but it cannot plan, compile or load data. An executable of the
  /// plan still runs, but cannot be profiled.
  void forget_formulas();
  /// With the flags' seed, threads and weights. `loaded_names` gets the tensors that the weights gave.
  std::unique_ptr<runtime::Instance> instantiate(const backend::Executable& executable,
                                                 std::set<std::string>* loaded_names = nullptr) const;
  /// The step's variables with the flags' weights, on this processor, and without frozen types and entry points.
  struct Weights {
    backend::Plan plan;
    std::optional<backend::Executable> executable;
    std::unique_ptr<runtime::Instance> instance;
    std::set<std::string> loaded;
  };
  std::shared_ptr<const Weights> load_weights() const;
  /// Makes the flags' weights the step's first values.
  void take_weights_as_first_values();
  /// Puts the rate of the flags, or else of the file, in place of one that a checkpoint brought.
  void set_chosen_rate(runtime::Instance& instance) const;
  /// The flags' data, or made-up examples without any.
  data::Dataset dataset(std::string_view entry) const;
  /// From these files, or from the raw ones if there are none.
  data::Dataset load_data(std::string_view entry, const std::vector<std::string>& files) const;
  /// How the data was prepared, to be stored as a checkpoint's note `data::Preparation::note_name`.
  std::string data_note() const { return preparation()->to_note(); }
  /// The same for an exported model file. Empty if the data needed no preparation.
  std::map<std::string, std::string> export_notes() const;
  /// The flags' data files, or else the step's file, for messages.
  std::string data_name() const;
  /// A timer of that entry point. The timer skips the step's checks, so one batch of the user's data is run with them
  /// first.
  tuning::StepTimer timer(const backend::Executable& executable, std::string_view entry, data::Dataset& data) const;

  const SessionOptions& options;
  std::string path;
  Purpose purpose;
  Machine machine;
  Source source;
  ir::Program program; ///< of one rank
  backend::Plan plan;
  const halograd_ranks* ranks = nullptr; ///< without them, an instance stands in for the other ranks

private:
  std::vector<data::InputSpec> input_specs(const ir::EntryPoint& entry) const;
  /// The data preparation of the checkpoint which the run starts from, with what the flags and the data loaded so far
  /// add.
  const std::shared_ptr<data::Preparation>& preparation() const;
  void note_once(const std::string& text) const;
  backend::PlanSchedules stored_plan(const tuning::ScheduleFile& earlier) const;

  mutable std::set<std::string> said_;
  mutable std::shared_ptr<data::Preparation> preparation_;
};

/// Fails if a file for a step's outputs would replace a checkpoint.
void refuse_checkpoint(const std::string& output);

/// An empty path stands for the cost model that ships.
cost::CostModel load_cost_model(const std::string& path, int threads = 0);
void warn_of_unknown_decisions(const cost::CostModel& cost_model, std::set<std::string> names);

} // namespace halograd::command
