#pragma once

// The training loop: epochs, shuffling, validation, checkpoints and logs, for any instance of a compiled step.

#include "apps/trainer/backups.h"
#include "apps/trainer/logs.h"
#include "apps/trainer/position.h"
#include "apps/trainer/ranks.h"
#include "backends/runtime/checkpoint/checkpoint.h"

namespace halograd::trainer {

struct Checkpoints {
  std::string path;            ///< written after each epoch, unless it is empty
  std::int64_t save_every = 0; ///< steps between further saves
  bool resumes = false;        ///< load `path`, which must exist, and go on from its step
  /// A checkpoint that the caller has loaded with its optimizer state. The run starts at step 0, but shuffles as the
  /// epochs after that checkpoint's would.
  std::string continued;
  bool is_partial = false; ///< only a part of `continued` was loaded
  runtime::Match match = runtime::Match::Whole;
  int saving = 0; ///< flags of `halograd_saving`

  /// That of the checkpoint which the run resumes or continues.
  std::optional<Position> stored_position() const;
};

struct Options {
  std::string entry = "train";
  std::int64_t epochs = 1;
  bool shuffles = true;
  std::uint64_t seed = 0;
  std::int64_t batches_per_update = 1;  ///< if the step accumulates gradients. A shorter run is refused
  bool divides_loss_by_batches = false; ///< in an epoch's metrics, for a loss that is a sum
  Checkpoints checkpoints;
  /// How the caller chose the optimizer and the trained parameters. Checkpoints only store these, for its next run.
  std::string optimizer;
  nlohmann::json trained = nlohmann::json::object();
  std::string csv_log;
  std::string tensorboard;               ///< a folder that exists
  const halograd_ranks* ranks = nullptr; ///< those of the instance. Only the first writes files
};

struct Examples {
  data::Dataset data;
  std::string name; ///< for messages
};

struct StepReport {
  std::int64_t epoch; ///< these three count from 1
  std::int64_t step;
  std::int64_t step_in_epoch;
  std::int64_t steps_per_epoch;
  std::optional<float> loss; ///< the output "loss", or else the first f32 or f64 scalar, if there is one
  bool is_skipped;
};

using Metrics = std::map<std::string, float>;

struct EpochReport {
  std::int64_t epoch; ///< from 1
  std::int64_t epochs;
  double step_seconds;
  Metrics training;
  std::optional<Metrics> validation;
};

struct Summary {
  std::int64_t steps;     ///< counting those before the run was resumed
  std::int64_t new_steps; ///< the rest is for these alone
  std::int64_t skipped;
  double step_seconds;
};

struct Callbacks {
  Notify notify = print_to_stderr;
  std::function<void(const StepReport&)> after_step = [](const StepReport&) {};
  std::function<void(const EpochReport&)> after_epoch = [](const EpochReport&) {};
  /// Once this holds on any rank, the run saves and throws.
  std::function<bool()> is_interrupted = [] { return false; };
};

/// The position of an entry point among the instance's, or -1.
int find_entry(const runtime::Instance& instance, std::string_view name);

class Trainer {
public:
  /// Resumes if the options say so, and opens the logs. `validation` may be null, and goes to the entry point
  /// "evaluate". The instance and the examples must outlive the trainer.
  Trainer(runtime::Instance& instance, const Examples& training, const Examples* validation, Options options,
          Callbacks callbacks = {});

  /// Of all ranks together.
  std::int64_t batch_size() const { return training_.size(); }
  /// Trains for the epochs that are left. A loss or an update that is not finite throws `Diverged`.
  Summary run();

private:
  Position start_position(const std::optional<Position>& stored);
  bool continues_own_file() const;
  std::string back_up_foreign_log() const;
  void find_loss_output();
  double train_epoch(std::int64_t epoch);
  bool train_batch(const std::vector<std::int64_t>& order);
  Metrics read_metrics(std::string_view entry, const char* prefix, std::int64_t batches);
  void save();

  runtime::Instance& instance_;
  const Examples& examples_;
  Options options_;
  Callbacks callbacks_;
  Ranks ranks_;
  Batches training_;
  std::optional<Batches> validation_;
  std::int64_t batches_; ///< in an epoch
  Position position_;
  CheckpointBackups backups_;
  Logs logs_;
  std::vector<void*> outputs_;
  std::optional<float> loss_;
  std::optional<double> wide_loss_; ///< where an f64 loss arrives
  std::int64_t skipped_ = 0;
  std::int64_t trained_ = 0;
};

} // namespace halograd::trainer
