#include <numeric>
#include <random>

#include "apps/command/console.h"
#include "apps/command/job.h"
#include "apps/command/logs.h"
#include "apps/command/onert_report.h"
#include "apps/command/session.h"
#include "autotuner/statistics.h"
#include "backends/runtime/checkpoint.h"

namespace halograd::command {
namespace {

using nlohmann::json;
using tuning::Dataset;

constexpr const char* position_note = "halograd.position";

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
    write_model(*path, *source.model, source.model->rewritten(changed, values, settings));
    result.line("exported {}", *path);
  }
}

class Run {
public:
  Run(const Session& session, const Job& job, const std::string& entry)
      : session_(session), job_(job), options_(session.options), plan_(session.plan), entry_(entry),
        as_onert_(!options_.raw_inputs.empty()), shuffles_(!options_.no_shuffle && !as_onert_),
        epochs_(session.source.settings.values.epochs.value_or(1)), examples_(examples_for(session, entry)),
        data_(examples_.training), executable_(plan_, session.target, session.schedules()),
        instance_(session.instantiate(executable_)), batch_size_(data_.batch_size() * ranks_of(session, entry)),
        batches_(ir::ceil_div(data_.examples(), batch_size_)), step_(resumed_steps()),
        logs_(options_.csv_log, options_.tensorboard, step_) {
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
      result.json["metrics"] = read_metrics(entry_, "train");
      if (examples_.validation) result.json["validation"] = validate(*examples_.validation);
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
    const double per_step = seconds_ / static_cast<double>(std::max<std::int64_t>(step_ - first_step, 1));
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

  /// This rank's part of the batch of `count` examples from `first` on: where it starts, and its length.
  std::pair<std::int64_t, std::int64_t> own_part(const Dataset& data, std::int64_t first, std::int64_t count,
                                                 std::string_view entry) const {
    const std::int64_t before = ranks_of(session_, entry) > 1 ? std::min(count, job_.rank() * data.batch_size()) : 0;
    return {first + before, std::min(count - before, data.batch_size())};
  }

  /// A checkpoint may have brought a rate of its own, which only the flag overrides.
  Settings settle_rate() {
    Settings settings = session_.source.settings;
    Setting* const listed = settings.find("learning_rate");
    if (listed == nullptr || (session_.source.model && session_.source.made.trained.empty())) return settings;
    auto rate = listed->value.get<float>();
    if (options_.learning_rate) instance_->set("learning_rate", HALOGRAD_F32, &rate, 1);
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

  std::int64_t resumed_steps() {
    if (!options_.resume || !std::filesystem::exists(options_.output)) return 0;
    load_checkpoint(*instance_, options_.output, session_.checkpoint_match());
    json position = json::parse(instance_->notes[position_note], nullptr, false);
    if (!position.is_object() || !position["step"].is_number_unsigned()) {
      throw Error(fmt::format("{}: it holds no position to resume from; give it to --weights to start anew from it",
                              options_.output));
    }
    const json stored = position["order"].is_object() ? position["order"] : json::object();
    const json order = data_order();
    for (const auto& [key, words] : {std::pair{"examples", "the number of examples"},
                                     {"batch", "the batch size"},
                                     {"seed", "the seed"},
                                     {"shuffle", "shuffling"}}) {
      if (stored.value(key, json()) == order[key]) continue;
      throw Error(fmt::format("{}: training cannot resume, because {} was {} and is now {}; give the file to "
                              "--weights to start anew from it",
                              options_.output, words, stored.value(key, json()).dump(), order[key].dump()));
    }
    return position["step"];
  }

  void save() {
    logs_.flush();
    if (options_.output.empty()) return;
    instance_->notes[position_note] = json{{"step", step_}, {"order", data_order()}}.dump();
    instance_->notes[data::Preparation::note_name] = session_.data_note();
    save_checkpoint(*instance_, options_.output);
    job_.any(false); // a rank that left now would have the launcher kill the one that writes
  }

  /// Returns the seconds of a step.
  double train_epoch(std::int64_t epoch) {
    const std::vector<std::int64_t> order = shuffled(shuffles_ ? data_.examples() : 0, options_.seed, epoch);
    const int entry = plan_.entry_number(entry_);
    const std::int64_t steps = batches_ - step_ % batches_;
    const double seconds_before = seconds_;
    while (step_ / batches_ == epoch) {
      const std::int64_t first = step_ % batches_ * batch_size_;
      const std::int64_t count = std::min(batch_size_, data_.examples() - first);
      const auto own = own_part(data_, first, count, entry_);
      const Dataset::Batch batch = own.second == 0 ? data_.gather({})
                                   : shuffles_     ? data_.gather(std::span(order).subspan(own.first, own.second))
                                                   : data_.slice(own.first);
      const double start = tuning::now();
      const bool trained = run_batch(*instance_, entry, batch, outputs_.data(), [&](std::int64_t row) {
        const auto example = [&](std::int64_t i) {
          return fmt::format("{}: example {}", session_.data_name(), shuffles_ ? order[first + i] : first + i);
        };
        if (row >= 0 && row < count) return example(row);
        if (const auto bad = data_.first_not_finite(batch))
          return fmt::format("{} has NaN or infinity in '{}'", example(own.first - first + bad->first), bad->second);
        return fmt::format("{}: step {}", session_.data_name(), step_ + 1);
      });
      seconds_ += tuning::now() - start;
      ++step_;
      skipped_ += trained ? 0 : 1;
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
    return (seconds_ - seconds_before) / static_cast<double>(steps);
  }

  json validate(const Dataset& data) {
    const std::int64_t size = data.batch_size() * ranks_of(session_, ir::evaluate_entry);
    for (std::int64_t first = 0; first < data.examples(); first += size) {
      const auto own = own_part(data, first, std::min(size, data.examples() - first), ir::evaluate_entry);
      const Dataset::Batch batch = own.second == 0 ? data.gather({}) : data.slice(own.first);
      run_batch(*instance_, plan_.entry_number(ir::evaluate_entry), batch, nullptr, [&](std::int64_t row) {
        return fmt::format("{}: validation example {}",
                           options_.validation.empty() ? session_.data_name() : options_.validation[0],
                           first + std::max<std::int64_t>(row, 0));
      });
    }
    return read_metrics(ir::evaluate_entry, "validation");
  }

  json read_metrics(std::string_view entry, const char* prefix) {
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
    run_batch(*instance_, number, {{}, 0}, addresses.data(), [](std::int64_t) { return "reading metrics"; });
    for (std::size_t i = 0; i < outputs.size(); ++i) {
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
  std::int64_t batch_size_; ///< of all ranks together
  std::int64_t batches_;    ///< in an epoch
  std::int64_t step_;       ///< done so far, counting earlier runs
  Logs logs_;
  ProgressLine line_;
  std::vector<void*> outputs_;
  bool has_loss_ = false;
  float loss_ = 0;
  std::vector<float> losses_;
  std::int64_t skipped_ = 0;
  double seconds_ = 0;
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
  const Options options = for_rank(given, job);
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
  Run(session, job, entry).all_epochs(phases, result);
  result.is_silent = job.rank() > 0;
  job.finish();
}

} // namespace halograd::command
