#pragma once

#include <set>

#include "apps/command/outputs.h"
#include "apps/command/source.h"
#include "autotuner/data/dataset.h"
#include "autotuner/hardware.h"
#include "autotuner/schedule_file.h"
#include "autotuner/step_timer.h"
#include "backends/executable.h"
#include "backends/runtime/checkpoint.h"
#include "costmodel/model.h"
#include "halograd/step.h"

namespace halograd::command {

/// A step file or a model file, read with the flags' settings and planned for the flags' target.
class Session {
public:
  /// `machine` stands in for --hardware.
  Session(const Options& options, const std::string& path, Purpose purpose = Purpose::Either,
          const std::optional<tuning::Hardware>& machine = {});

  /// The entry point that --entry names, or else `preferred`, or else `fallback` if there is one.
  std::string pick_entry(std::string_view preferred, std::string_view fallback = {}) const;
  /// Plans these entry points, or all. A limit on memory and a file of schedules concern all.
  void make_plan(const std::vector<std::string>& entries = {});

  /// --max-memory, in bytes.
  std::optional<std::int64_t> memory_limit() const;
  /// To run on. A rank keeps to its share of the cores, whatever its schedules were made for.
  int threads() const;
  /// Of a job's ranks, only the first warns.
  bool speaks() const { return ranks == nullptr || ranks->rank == 0; }

  /// The machine's tokens, without any probe: from --hardware, or else the database, or else what can be read off.
  tuning::Hardware hardware(const tuning::Database& database) const;
  /// Fails unless timings taken here would be the target's. `advice` ends the message.
  void check_can_measure(std::string_view advice = {}) const;
  /// From --schedules or the database, or else the defaults. It warns of those that cannot be used.
  std::vector<backend::Schedule> schedules() const;
  /// What a model's step holds besides its weights depends on the flags, so its checkpoints may have more.
  runtime::Match checkpoint_match() const { return source.model ? runtime::Match::Covering : runtime::Match::Whole; }
  /// With the flags' seed, threads and weights. `loaded_names` gets the tensors that the weights gave.
  std::unique_ptr<runtime::Instance> instantiate(const backend::Executable& executable,
                                                 std::set<std::string>* loaded_names = nullptr) const;
  /// Puts the rate of the flags, or else of the step or model, in place of one that a checkpoint brought.
  void set_chosen_rate(runtime::Instance& instance) const;
  /// The flags' data, or made-up examples without any.
  tuning::Dataset dataset(std::string_view entry) const;
  /// From these files, or from the raw ones if there are none.
  tuning::Dataset load_data(std::string_view entry, const std::vector<std::string>& files) const;
  /// How the data was prepared, to be stored as a checkpoint's note `data::Preparation::note_name`.
  std::string data_note() const { return preparation()->to_note(); }
  /// The same for an exported model, if there is anything to follow.
  std::map<std::string, std::string> export_notes() const;
  /// The flags' data files, or else the step's file, for messages.
  std::string data_name() const;
  /// A timer of that entry point. It skips checks, so the user's data goes through them here first.
  tuning::StepTimer timer(const backend::Executable& executable, std::string_view entry, tuning::Dataset& data) const;

  const Options& options;
  std::string path;
  Purpose purpose;
  std::optional<tuning::ScheduleFile> schedule_file;
  std::optional<tuning::Hardware> described; ///< by --hardware, that file, or for a GPU that is not here the database
  backend::Target target;
  Source source;
  ir::Program program; ///< of one rank
  backend::Plan plan;
  const halograd_ranks* ranks = nullptr; ///< without them, an instance stands in for the other ranks

private:
  std::vector<data::Need> needs_of(const ir::EntryPoint& entry) const;
  /// That of the checkpoint which the run starts from, with what the flags and the data loaded so far add.
  const std::shared_ptr<data::Preparation>& preparation() const;
  void note(const std::string& text) const;

  mutable std::set<std::string> said_;
  mutable std::shared_ptr<data::Preparation> preparation_;
};

/// The cost model that --model names, or else the one that ships.
cost::Model load_model(const Options& options, int threads = 0);
void warn_of_unknown_decisions(const cost::Model& model, std::set<std::string> names);

} // namespace halograd::command
