#pragma once

// The groups of options that several commands have, and their flags.

#include "apps/command/onert/flags.h"
#include "backends/runtime/checkpoint/checkpoint.h"

namespace halograd::command {

/// The step, and all that changes what it computes or how it is planned.
struct StepOptions {
  std::vector<std::string> paths;
  onert::SettingOptions settings;
  std::vector<std::string> freeze;
  std::optional<std::string> trainable;
  LoraOptions lora; ///< without targets, there are none
  bool skip_non_finite = false;
  std::optional<FrozenType> frozen_type;
  std::optional<OptimizerState> optimizer_state;
  bool train_constants = false; ///< these four are for model files
  bool no_added_weights = false;
  bool untie_weights = false;
  std::vector<Shape> input_shapes;
  std::string minimize; ///< these three are for ONNX models
  std::map<std::string, std::int64_t> capacities;
  std::int64_t most_turns = 0;
  std::optional<double> max_memory; ///< in bytes
  int ranks = 1;
  bool split_batch = false; ///< the batch size is that of all ranks together
};

/// All that `resolve_machine` may learn the machine from.
struct MachineOptions {
  std::string target = "host";
  int threads = 0;
  bool single_threaded = false;
  bool own_threads = false;
  int cores_of_rank = 0;            ///< a rank has that many threads, unless `threads` is given
  std::string hardware;             ///< a file, in place of the target and the threads
  std::vector<std::string> runners; ///< commands that reach the machine, in place of that file
  std::string database = default_database;
  std::string schedules; ///< a file, in place of the database
  std::string winograd = "auto";
  std::string precision = "f32";
  bool is_for_shipping = false;  ///< the command runs no code
  bool takes_any_system = false; ///< it works on schedules, which a processor has in common on all systems
};

struct WeightOptions {
  std::vector<std::string> files;
  std::string checkpoint; ///< it goes after those, and brings its optimizer state and counters too
  std::string resumed;    ///< the checkpoint that training resumes from, if there is one
  bool partial = false;
  std::vector<std::pair<std::string, std::string>> renames;
  std::vector<std::string> skips;

  /// The files and the checkpoint.
  std::vector<std::string> all() const;
  /// Empty if there are none.
  std::string last() const { return all().empty() ? "" : all().back(); }
  runtime::LoadRules rules(runtime::Match match) const;
};

struct DataOptions {
  std::vector<std::string> files;
  onert::RawOptions raw; ///< in place of those
  std::vector<std::string> target_columns;
  std::vector<std::string> skipped_columns;
  std::optional<bool> has_header;
  std::string decimal_mark; ///< "point" or "comma", if it is given
  std::optional<float> divisor;
  std::map<std::string, std::int64_t> lengths; ///< of named axes

  bool is_given() const { return !files.empty() || !raw.inputs.empty(); }
};

/// What a `Session` needs. The options of a command that takes a step derive from this.
struct SessionOptions {
  StepOptions step;
  MachineOptions machine;
  WeightOptions weights;
  DataOptions data;
  std::string entry;
  std::uint64_t seed = 0;
  bool strict = false; ///< warnings about schedules are errors
};

/// What a command does with the database. Only a command that uses schedules can take a file of them instead.
enum class DatabaseUse : std::uint8_t { Schedules, Read, Write };

/// A command that takes `several` must itself require at least one.
void add_step_files(Flags& flags, std::vector<std::string>& paths, bool several = false);
/// The step with its settings, and the machine. Only a command that writes the database takes several steps.
void add_step_flags(Flags& flags, SessionOptions& options, DatabaseUse use = DatabaseUse::Schedules);
OptimizerState optimizer_state_named(std::string_view name);
void add_weight_flags(Flags& flags, WeightOptions& options);
/// For commands that run the step: the entry point, the seed, the weights and the data.
void add_running_flags(Flags& flags, SessionOptions& options);
void require_data(Flags& flags, const DataOptions& options);
/// An input of the form [INPUT=]FILE[:MEMBER].
CLI::Option* add_data_files(Flags& flags, const std::string& name, std::vector<std::string>& files,
                            const std::string& help);

void add_database(Flags& flags, std::string& path, DatabaseUse use);
void add_threads(Flags& flags, int& threads);
void add_target(Flags& flags, MachineOptions& options);
CLI::Option* add_single_threaded(Flags& flags, MachineOptions& options);
/// Adds --own-threads, after that flag.
void add_own_threads(Flags& flags, MachineOptions& options);
CLI::Option* add_runners(Flags& flags, MachineOptions& options, const std::string& help);
CLI::Option* add_split_batch(Flags& flags, StepOptions& options);
void add_ranks(Flags& flags, StepOptions& options);
void add_cost_model(Flags& flags, std::string& path);
/// The units of a flag that takes a size.
std::map<std::string, double> bytes_in_unit();
void add_time(Flags& flags, std::optional<double>& seconds, const std::string& help);

} // namespace halograd::command
