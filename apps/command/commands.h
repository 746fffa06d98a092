#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "halograd/model_file.h"

namespace halograd::command {

/// The flags of all commands. Each command offers those that it uses.
struct Options {
  std::vector<std::string> steps;
  std::string database = "halograd.db";
  std::string target = "host";
  int threads = 0;
  std::string hardware;             ///< a file, in place of the two above
  std::vector<std::string> runners; ///< commands that reach the machine, in place of that file
  std::string schedules;            ///< a file, in place of the database
  bool strict = false;              ///< that file must match the step and the machine
  int share_of_cores = 0;           ///< of a rank, which has that many threads unless `threads` is given
  bool single_threaded = false;
  bool is_for_shipping = false; ///< the command runs no code
  std::string winograd = "auto";
  std::optional<double> max_memory; ///< in bytes
  int ranks = 1;
  bool split_batch = false; ///< the batch size is that of all ranks together
  std::string model;        ///< a cost model's file, in place of the one that ships
  std::uint64_t seed = 0;
  std::string weights;
  bool partial = false;
  bool goes_on = false; ///< with the optimizer state and counters that `weights` holds
  std::string entry;
  std::string output;
  bool json = false;

  std::vector<std::string> data;
  std::string raw_inputs; ///< with `raw_targets`, in place of `data`
  std::string raw_targets;
  std::vector<std::string> target_columns;
  std::vector<std::string> skipped_columns;
  std::optional<bool> has_header;
  std::string decimal_mark; ///< "point" or "comma", if it is given
  std::optional<std::int64_t> data_length;
  std::optional<float> divisor;

  // In place of the file's settings.
  std::optional<std::int64_t> batch_size;
  std::string optimizer;
  std::vector<std::string> freeze;
  bool skip_non_finite = false;
  std::optional<double> learning_rate;
  std::optional<std::int64_t> epochs;
  std::optional<TrainingSettings::Loss> loss;
  std::optional<TrainingSettings::Reduction> reduction;
  std::optional<int> trainable_operators; ///< counted from the last; -1 for all
  bool from_logits = false;
  bool accuracy = false;
  bool train_constants = false;
  bool no_added_weights = false;
  bool untie_weights = false;
  std::vector<Shape> input_shapes;

  // tune, bench
  std::optional<double> seconds;
  std::optional<int> trials;
  std::string guide = "model";
  std::string against;
  std::string export_trials;
  std::string import_trials;

  // train
  bool alone = false; ///< even under a launcher
  bool no_shuffle = false;
  std::int64_t save_every = 0;
  bool resume = false;
  std::vector<std::string> validation;
  float validation_split = 0;
  std::string export_model;
  std::string export_with_settings;
  bool report_memory = false;
  int verbosity = 0;
  std::string csv_log;
  std::string tensorboard;

  // model
  std::vector<std::string> records;
  std::vector<std::string> hold_out;
  std::vector<std::string> splits;
  std::vector<std::string> targets;
  int training_steps = 0;
  int kernels = 500;
  bool large = false;
  bool sparse = false;

  std::string name;          // compile
  bool device_code = false;  // compile
  std::optional<int> kernel; // explain
  bool profile = false;      // explain
  std::string trace;         // explain
  std::string report;        // explain
  std::int64_t examples = 3; // check

  bool has_data() const { return !data.empty() || !raw_inputs.empty(); }
};

/// What a command prints: `text` for people, or else `json`.
struct Result;

void tune(const Options& options, Result& result);
void compile(const Options& options, Result& result);
void train(const Options& options, Result& result);
void predict(const Options& options, Result& result);
void bench(const Options& options, Result& result);
void check(const Options& options, Result& result);
void explain(const Options& options, Result& result);
void settings(const Options& options, Result& result);
void schedules(const Options& options, Result& result);
void hardware(const Options& options, Result& result);
void runner(const Options& options, Result& result);

void model_collect(const Options& options, Result& result);
void model_export(const Options& options, Result& result);
void model_import(const Options& options, Result& result);
void model_train(const Options& options, Result& result);
void model_score(const Options& options, Result& result);
void model_eval(const Options& options, Result& result);

} // namespace halograd::command
