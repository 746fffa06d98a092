#include <numeric>
#include <random>

#include <fmt/format.h>

#include "apps/command/batches.h"
#include "apps/command/checkpoint_keeper.h"
#include "apps/command/console.h"
#include "apps/command/job.h"
#include "apps/command/logs.h"
#include "apps/command/onert_report.h"
#include "apps/command/position.h"
#include "apps/command/session.h"
#include "autotuner/statistics.h"
#include "backends/runtime/checkpoint.h"
#include "dsl/step/step_data.h"
#include "halograd/files.h"

namespace halograd::command {
namespace {

using nlohmann::json;
using tuning::Dataset;

/// The order of an epoch depends only on the seed and its number, so that a run can resume anywhere. It does
/// not use std::shuffle, whose result differs between standard libraries.
std::vector<std::int64_t> shuffled(std::int64_t examples, std::uint64_t seed, std::int64_t epoch) {
  std::vector<std::int64_t> order(examples);
  std::iota(order.begin(), order.end(), 0);
  std::seed_seq seeds{seed, seed >> 32, static_cast<std::uint64_t>(epoch)};
  std::mt19937_64 random(seeds);
  for (std::int64_t i = examples - 1; i > 0; --i) std::swap(order[i], order[random() % (i + 1)]);
  return order;
}

/// How many ranks share each batch of an entry point.
int ranks_of(const Session& session, std::string_view entry) {
  return session.program.entry(entry).share ? session.program.ranks : 1;
}

struct Examples {
  Dataset training;
  std::optional<Dataset> validation;
};

/// With raw files, only whole batches count, as in onert.
Examples examples_for(const Session& session, const std::string& entry) {
  const Options& options = session.options;
  Examples all{session.dataset(entry)};
  const auto keep = [&](Dataset& data, std::int64_t first, std::int64_t count, const char* purpose) {
    const std::int64_t unit = options.raw_inputs.empty() ? 1 : data.batch_size() * ranks_of(session, entry);
    if (count < unit) {
      throw Error(fmt::format("{}: {} examples are left for {}, and it needs {}", session.data_name(), count, purpose,
                              unit == 1 ? "one" : fmt::format("a batch of {}", unit)));
    }
    data.keep(first, count / unit * unit);
  };
  const std::int64_t total = all.training.examples();
  std::int64_t count = total;
  if (options.validation_split > 0) {
    count = std::min(total, static_cast<std::int64_t>(static_cast<float>(total) * (1 - options.validation_split)));
    if (count < total)
      keep(all.validation.emplace(session.dataset(ir::evaluate_entry)), count, total - count, "validation");
  }
  keep(all.training, 0, count, "training");
  if (!options.validation.empty()) all.validation.emplace(session.load_data(ir::evaluate_entry, options.validation));
  return all;
}

/// Writes the model as the flags ask. Without an instance it only checks that this will be possible.
void export_model(const Session& session, const runtime::Instance* instance, Result& result) {
  const Options& options = session.options;
  const Source& source = session.source;
  const auto values = [&](const std::string& name) {
    std::vector<float> all(element_count(source.made.step.tensor(name).shape()));
    instance->get(name, HALOGRAD_F32, all.data(), all.size());
    if (!std::ranges::all_of(all, [](float value) { return std::isfinite(value); }))
      throw Error(fmt::format("'{}' is not finite, so the model is not exported; training has diverged", name));
    return all;
  };
  for (const std::string* path : {&options.export_model, &options.export_with_settings}) {
    if (path->empty()) continue;
    if (!source.model) throw Error(fmt::format("{}: a step has no model file to export; use --save", session.path));
    const auto settings = path == &options.export_model ? std::nullopt : std::optional(to_store(source.settings));
    if (instance == nullptr) {
      check_writable(*path);
      source.model->rewritten({}, values, settings);
      continue;
    }
    // Weights from a checkpoint have changed even if they were not trained now.
    const auto& changed = options.weights.empty() && !options.resume ? source.made.trained : source.made.weights;
    write_model(*path, *source.model, source.model->rewritten(changed, values, settings, session.export_notes()));
    result.line("exported {}", *path);
  }
}

class Run {
public:
  Run(const Session& session, const Job& job, const std::string& entry, const std::optional<Position>& stored)
      : session_(session), job_(job), options_(session.options), plan_(session.plan), entry_(entry),
        as_onert_(!options_.raw_inputs.empty()), shuffles_(!options_.no_shuffle && !as_onert_),
        epochs_(session.source.settings.values.epochs.value_or(1)), examples_(examples_for(session, entry)),
        data_(examples_.training), executable_(plan_, session.target, session.schedules()),
        instance_(session.instantiate(executable_)),
        training_(*instance_, plan_.entry_number(entry), data_, session.data_name()), batch_size_(training_.size()),
        batches_(training_.count()), position_(start_from(stored)), step_(position_.step),
        keeper_(job.rank() == 0 ? options_.output : "", continues_file(),
                continues_file() ? position_.loss : std::nullopt, [this](const std::string& text) { line_.say(text); }),
        logs_(kept_log(), options_.tensorboard, step_) {
    if (examples_.validation) {
      const std::string name = options_.validation.empty() ? session.data_name() : options_.validation[0];
      validation_.emplace(*instance_, plan_.entry_number(ir::evaluate_entry), *examples_.validation,
                          name + ": validation", Batches::Filler::Discounted);
    }
    batches_needed_ = stored ? 1 : batches_for_an_update();
    if (epochs_ > 0 && epochs_ < ir::ceil_div(batches_needed_, batches_)) {
      throw Error(fmt::format("{}: an update takes {} batches, and this run has only {}", session.data_name(),
                              batches_needed_, epochs_ * batches_));
    }
    job.require_same("the number of examples", data_.examples());
    job.require_same("the number of examples for validation",
                     examples_.validation ? examples_.validation->examples() : 0);
    job.require_same("the step to start from", step_);
    job.require_same("the number of epochs", epochs_);
    job.require_same("shuffling", shuffles_ ? 1 : 0);
    job.require_same("--save-every, or -1 without --save,", options_.output.empty() ? -1 : options_.save_every);
    // The loss is the output of that name, or else the first f32 scalar.
    const auto& outputs = plan_.entries[plan_.entry_number(entry)].entry.outputs;
    auto loss = std::find_if(outputs.begin(), outputs.end(),
                             [](const auto& o) { return o.value->shape.empty() && o.value->type == f32; });
    const auto named = std::find_if(loss, outputs.end(), [](const auto& o) {
      return o.name == "loss" && o.value->shape.empty() && o.value->type == f32;
    });
    if (named != outputs.end()) loss = named;
    outputs_.resize(outputs.size());
    has_loss_ = loss != outputs.end();
    if (has_loss_) outputs_[loss - outputs.begin()] = &loss_;
  }

  void all_epochs(Phases& phases, Result& result) {
    const Settings settings = settle_rate();
    if (as_onert_) say("Model Filename " + session_.path);
    say(settings_block(settings));
    if (job_.count() > 1)
      say(fmt::format("{} ranks of {} threads share batches of {}", job_.count(), session_.threads(), batch_size_));
    defer_interrupts();
    const std::int64_t first_step = step_;
    result.json = {{"metrics", json::object()}, {"settings", settings.to_json()}};
    phases.end("PREPARE");
    while (step_ / batches_ < epochs_) {
      const std::int64_t epoch = step_ / batches_;
      const double per_step = train_epoch(epoch);
      result.json["metrics"] = read_metrics(entry_, "train", batches_);
      if (validation_) result.json["validation"] = validate();
      if (trained_ < batches_needed_ && trained_ + skipped_ >= batches_ && epoch + 1 == epochs_) {
        throw Error(fmt::format("{}: {} of {} batches were skipped, so nothing was learned: {}", session_.data_name(),
                                skipped_, trained_ + skipped_, instance_->error()));
      }
      save();
      say(epoch_text(epoch, per_step, result.json));
      phases.end_epoch(epoch + 1);
      if (job_.any(interrupted())) throw Error(fmt::format("interrupted after step {}", step_));
    }
    phases.end("EXECUTE");
    if (epochs_ == 0) save();
    export_model(session_, instance_.get(), result);
    if (as_onert_ || options_.report_memory) result.text += phases.text(options_.report_memory);
    result.json["phases"] = phases.to_json();
    const double per_step = training_.seconds() / static_cast<double>(std::max<std::int64_t>(step_ - first_step, 1));
    result.json.update({{"losses", losses_},
                        {"steps", step_},
                        {"skipped", skipped_},
                        {"step_us", per_step * 1e6},
                        {"ranks", job_.count()}});
    if (!as_onert_ || skipped_ > 0)
      result.line("{} steps, {} each{}", step_ - first_step, duration_text(per_step),
                  skipped_ > 0 ? fmt::format("; {} skipped as not finite", skipped_) : "");
    if (!options_.output.empty()) result.line("saved {}", options_.output);
  }

private:
  /// onert's lines go to standard output, where its users' scripts read them.
  void say(const std::string& text) {
    if (job_.rank() == 0) line_.say(text, as_onert_ && !options_.json ? stdout : stderr);
  }

  /// A checkpoint may have brought a rate of its own, which is then listed.
  Settings settle_rate() {
    Settings settings = session_.source.settings;
    Setting* const listed = settings.find("learning_rate");
    if (listed == nullptr || (session_.source.model && session_.source.made.trained.empty())) return settings;
    auto rate = listed->value.get<float>();
    if (instance_->find("learning_rate") != nullptr) instance_->get("learning_rate", HALOGRAD_F32, &rate, 1);
    if (rate != listed->value.get<float>())
      *listed = {listed->name, std::stod(fmt::format("{}", rate)), listed->flag, "checkpoint"};
    return settings;
  }

  std::string epoch_text(std::int64_t epoch, double per_step, const json& report) const {
    const json validation = report.value("validation", json::object());
    if (as_onert_) {
      const std::size_t outputs = std::max<std::size_t>(session_.source.made.targets.size(), 1);
      return fmt::format("Epoch {}/{} - time: {:.3f}ms/step{}{}", epoch + 1, epochs_, 1e3 * per_step,
                         metrics_text(report["metrics"], "", outputs), metrics_text(validation, "val_", outputs));
    }
    const auto listed = [](const json& metrics) {
      std::string text;
      for (const auto& [name, value] : metrics.items()) text += fmt::format(" {} {:.4g}", name, value.get<double>());
      return text;
    };
    return fmt::format("epoch {}/{}:{}{}{}", epoch + 1, epochs_, listed(report["metrics"]),
                       examples_.validation ? "; validation:" : "", listed(validation));
  }

  /// What the order of examples depends on.
  json data_order() const {
    return {{"examples", data_.examples()}, {"batch", batch_size_}, {"seed", options_.seed}, {"shuffle", shuffles_}};
  }

  /// Loads what --resume has found, and settles what the run takes over from the one before it.
  Position start_from(const std::optional<Position>& stored) {
    Position position = stored.value_or(Position());
    if (resumes(options_)) {
      load_checkpoint(*instance_, options_.output, session_.checkpoint_match());
      position.require_order(data_order(), options_.output);
    } else if (stored) {
      position.epochs_before += position.order == data_order() ? ir::ceil_div(position.step, batches_) : 0;
      position.step = 0;
    }
    const bool has_model_rate = session_.source.model && !resumes(options_);
    if (options_.learning_rate || options_.optimizer != position.optimizer || has_model_rate)
      session_.set_chosen_rate(*instance_);
    position.order = data_order();
    position.optimizer = options_.optimizer;
    position.trained = trained_by(options_);
    return position;
  }

  /// Whether what is saved is a newer version of what the file holds.
  bool continues_file() const {
    return resumes(options_) ||
           (options_.goes_on && !options_.partial && is_same_file(options_.weights, options_.output));
  }

  /// The path of the log. The log of an earlier run stays beside it.
  std::string kept_log() {
    std::error_code missing;
    const std::string& path = options_.csv_log;
    const std::string rows = std::filesystem::is_regular_file(path, missing) ? read_file(path) : "";
    const bool is_own =
        resumes(options_) && !position_.log_row.empty() && rows.find("\n" + position_.log_row) != std::string::npos;
    if (rows.empty() || is_own) return path;
    line_.say(fmt::format("{} is not from this run; that version is kept as {}", path, keep_beside(path, rows).first));
    write_file(path, "");
    return path;
  }

  /// The most batches that an update of the entry point waits for.
  std::int64_t batches_for_an_update() const {
    std::int64_t most = 1;
    for (const detail::EntryData& entry : session_.source.made.step.data().entries) {
      for (const detail::Objective& objective : entry.objectives)
        most = std::max<std::int64_t>(most, entry.name == entry_ ? objective.accumulate : 1);
    }
    return most;
  }

  void save() {
    logs_.flush();
    if (options_.output.empty() || (skipped_ > 0 && trained_ == 0 && step_ < batches_ * epochs_)) return;
    keeper_.before_saving(step_ % batches_ == 0);
    position_.step = step_;
    if (!logs_.last_row().empty()) position_.log_row = logs_.last_row();
    instance_->notes[Position::note_name] = position_.to_note();
    instance_->notes[data::Preparation::note_name] = session_.data_note();
    save_checkpoint(*instance_, options_.output);
    job_.any(false); // a rank that left now would have the launcher kill the one that writes
  }

  bool train_batch(const std::vector<std::int64_t>& order) try {
    return training_.run(step_ % batches_, order, outputs_.data(), step_ + 1);
  } catch (const Diverged&) {
    keeper_.after_diverging();
    throw;
  }

  /// Returns the seconds of a step.
  double train_epoch(std::int64_t epoch) {
    const std::vector<std::int64_t> order =
        shuffled(shuffles_ ? data_.examples() : 0, options_.seed, position_.epochs_before + epoch);
    const std::int64_t steps = batches_ - step_ % batches_;
    const double seconds_before = training_.seconds();
    while (step_ / batches_ == epoch) {
      const bool trained = train_batch(order);
      ++step_;
      ++(trained ? trained_ : skipped_);
      if (has_loss_ && trained) keeper_.add_loss(loss_);
      if (has_loss_ && trained) position_.add_loss(loss_);
      if (has_loss_ && options_.json) losses_.push_back(trained ? loss_ : NAN);
      if (has_loss_ && trained) logs_.add(step_, epoch + 1, "step/loss", loss_);
      if (has_loss_ && options_.verbosity > 0) line_.say(fmt::format("step {}: loss {}", step_, loss_));
      if (job_.rank() == 0 && line_.is_due())
        line_.show(fmt::format("epoch {}/{}: step {}/{}, loss {:.4g}", epoch + 1, epochs_, step_ - epoch * batches_,
                               batches_, loss_));
      // The last step of an epoch is saved after its metrics are read.
      const bool within_epoch = step_ % batches_ != 0;
      const bool stops = within_epoch && job_.any(interrupted());
      if (stops || (within_epoch && options_.save_every > 0 && step_ % options_.save_every == 0)) save();
      if (stops) throw Error(fmt::format("interrupted after step {}", step_));
    }
    return (training_.seconds() - seconds_before) / static_cast<double>(steps);
  }

  json validate() {
    for (std::int64_t batch = 0; batch < validation_->count(); ++batch) validation_->run(batch, {}, nullptr);
    return read_metrics(ir::evaluate_entry, "validation", validation_->count());
  }

  json read_metrics(std::string_view entry, const char* prefix, std::int64_t batches) {
    json metrics = json::object();
    if (!plan_.has_entry(ir::metrics_entry(entry))) return metrics;
    const int number = plan_.entry_number(ir::metrics_entry(entry));
    const auto& outputs = plan_.entries[number].entry.outputs;
    std::vector<float> values(outputs.size());
    std::vector<void*> addresses;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const bool is_figure = outputs[i].value->shape.empty() && outputs[i].value->type == f32;
      addresses.push_back(is_figure ? &values[i] : nullptr);
    }
    if (run_batch(*instance_, number, {{}, 0}, addresses.data()) < HALOGRAD_OK)
      throw Error(fmt::format("reading metrics: {}", instance_->error()));
    // onert gives a summed loss as the mean over the batches.
    const bool is_per_batch =
        as_onert_ && session_.source.settings.values.reduction == TrainingSettings::Reduction::Sum;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (is_per_batch && outputs[i].name.starts_with("loss")) values[i] /= static_cast<float>(batches);
      metrics[outputs[i].name] = values[i];
      logs_.add(step_, step_ / batches_, fmt::format("{}/{}", prefix, outputs[i].name), values[i]);
    }
    return metrics;
  }

  const Session& session_;
  const Job& job_;
  const Options& options_;
  const backend::Plan& plan_;
  std::string entry_;
  bool as_onert_;
  bool shuffles_;
  std::int64_t epochs_;
  Examples examples_;
  const Dataset& data_;
  backend::Executable executable_;
  std::unique_ptr<runtime::Instance> instance_;
  Batches training_;
  std::optional<Batches> validation_;
  std::int64_t batch_size_; ///< of all ranks together
  std::int64_t batches_;    ///< in an epoch
  Position position_;
  std::int64_t step_; ///< done so far, counting earlier runs
  ProgressLine line_;
  CheckpointKeeper keeper_;
  Logs logs_;
  std::vector<void*> outputs_;
  bool has_loss_ = false;
  float loss_ = 0;
  std::vector<float> losses_;
  std::int64_t skipped_ = 0;
  std::int64_t trained_ = 0;
  std::int64_t batches_needed_ = 1; ///< for the first update
};

/// Only the first rank writes files and prints.
Options for_rank(Options options, const Job& job) {
  options.ranks = job.count();
  options.share_of_cores = job.threads();
  if (job.rank() == 0) return options;
  options.csv_log = options.tensorboard = options.export_model = options.export_with_settings = "";
  options.verbosity = 0;
  return options;
}

} // namespace

void train(const Options& given, Result& result) {
  const Job job(given.alone);
  Options options = for_rank(given, job);
  const std::optional<Position> stored = stored_position(options);
  if (stored) inherit_flags(options, *stored);
  Phases phases;
  Session session(options, options.steps.front(), Purpose::Training);
  session.ranks = job.ranks();
  phases.end("MODEL_LOAD");
  const std::string entry = session.pick_entry(ir::train_entry);
  std::vector<std::string> needed{entry, ir::metrics_entry(entry)};
  if (!options.validation.empty() || options.validation_split > 0)
    needed.insert(needed.end(), {std::string(ir::evaluate_entry), ir::metrics_entry(ir::evaluate_entry)});
  if (!options.output.empty() && job.rank() == 0) check_writable(options.output);
  export_model(session, nullptr, result);
  if (!options.tensorboard.empty()) make_folder(options.tensorboard);
  session.make_plan(needed);
  Run(session, job, entry, stored).all_epochs(phases, result);
  result.is_silent = job.rank() > 0;
  job.finish();
}

} // namespace halograd::command
