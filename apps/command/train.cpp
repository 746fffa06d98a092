#include "apps/command/commands.h"
#include "apps/command/export.h"
#include "apps/command/job.h"
#include "apps/command/onert/dialect.h"
#include "backends/runtime/checkpoint/adapters.h"
#include "dsl/step/step_data.h"
#include "support/files.h"

namespace halograd::command {
namespace {

using nlohmann::json;

struct TrainOptions : SessionOptions, onert::TrainingOptions {
  bool no_shuffle = false;
  std::string save;
  std::optional<bool> saves_frozen;
  std::string save_weights;
  std::string save_adapter;
  std::int64_t save_every = 0;
  bool resume = false;
  std::vector<std::string> validation;
  std::string csv_log;
  std::string tensorboard;
  bool alone = false; ///< even under a launcher
};

trainer::Checkpoints checkpoints_of(const TrainOptions& options) {
  return {options.save, options.save_every, !options.weights.resumed.empty(), options.weights.checkpoint,
          options.weights.partial};
}

/// The flags that choose what is trained, as checkpoints store them.
json trained_by(const StepOptions& options) {
  const std::optional<int>& operators = options.settings.trainable_operators;
  const auto& states = detail::optimizer_state_names;
  return {{"freeze", options.freeze},
          {"trainable", options.trainable ? json(*options.trainable) : json()},
          {"num_of_trainable_ops", operators ? json(*operators) : json()},
          {"train_constants", options.train_constants},
          {"no_added_weights", options.no_added_weights},
          {"frozen_type", options.frozen_type ? json(to_string(*options.frozen_type)) : json()},
          {"optimizer_state",
           options.optimizer_state ? json(states.at(static_cast<int>(*options.optimizer_state))) : json()}};
}

/// Fills in the flags that the run before this one had, where this one leaves them out.
void inherit_flags(StepOptions& options, const trainer::Position& stored, bool resumes) {
  if (options.settings.optimizer.empty()) options.settings.optimizer = stored.optimizer;
  const json& trained = stored.trained;
  const json state = trained.value("optimizer_state", json());
  if (state.is_string() && !options.optimizer_state)
    options.optimizer_state = optimizer_state_named(state.get<std::string>());
  if ((state == "int8") != (options.optimizer_state == OptimizerState::Int8))
    warn("the optimizer's moments start afresh, since they are not converted to or from int8");
  if (!resumes) return; // going on with --checkpoint is the way to unfreeze
  if (const json type = trained.value("frozen_type", json()); type.is_string() && !options.frozen_type)
    options.frozen_type = parse_frozen_type(type.get<std::string>());
  if (options.freeze.empty()) options.freeze = trained.value("freeze", options.freeze);
  if (const json count = trained.value("num_of_trainable_ops", json());
      count.is_number() && !options.settings.trainable_operators)
    options.settings.trainable_operators = count.get<int>();
  if (const json pattern = trained.value("trainable", json()); pattern.is_string() && !options.trainable)
    options.trainable = pattern.get<std::string>();
  options.train_constants |= trained.value("train_constants", false);
  options.no_added_weights |= trained.value("no_added_weights", false);
}

struct SplitExamples {
  trainer::Examples training;
  std::optional<trainer::Examples> validation;
};

SplitExamples load_examples(const TrainOptions& options, const Session& session, const std::string& entry,
                            const onert::Dialect& dialect) {
  const std::string name = session.data_name();
  SplitExamples all{{session.dataset(entry), name}};
  const int ranks = session.program.entry(entry).shard_range ? session.program.ranks : 1;
  const auto keep = [&](data::Dataset& data, std::int64_t first, std::int64_t count, const char* purpose) {
    const std::int64_t unit = dialect.granularity(data.batch_size() * ranks);
    if (count < unit) {
      throw Error(fmt::format("{}: {} examples are left for {}, and it needs {}", name, count, purpose,
                              unit == 1 ? "one" : fmt::format("a batch of {}", unit)));
    }
    data.keep(first, count / unit * unit);
  };
  const std::int64_t total = all.training.data.examples();
  std::int64_t count = total;
  if (options.validation_split > 0)
    count = std::min(total, static_cast<std::int64_t>(static_cast<float>(total) * (1 - options.validation_split)));
  if (count < total) {
    all.validation = trainer::Examples{session.dataset(ir::evaluate_entry), name};
    keep(all.validation->data, count, total - count, "validation");
  }
  keep(all.training.data, 0, count, "training");
  if (!options.validation.empty())
    all.validation =
        trainer::Examples{session.load_data(ir::evaluate_entry, options.validation), options.validation[0]};
  return all;
}

/// A pretrained model's frozen weights are large, and are in its own file already.
int saving_of(const TrainOptions& options, const Source& source) {
  return options.saves_frozen.value_or(!source.onnx && !source.has_adapters()) ? 0 : HALOGRAD_ONLY_CHANGED;
}

trainer::Options trainer_options(const TrainOptions& options, const Session& session, const std::string& entry,
                                 const onert::Dialect& dialect) {
  trainer::Options chosen{.entry = entry,
                          .epochs = session.source.settings.values.epochs.value_or(1),
                          .shuffles = !options.no_shuffle,
                          .seed = options.seed,
                          .checkpoints = checkpoints_of(options),
                          .optimizer = options.step.settings.optimizer,
                          .trained = trained_by(options.step),
                          .csv_log = options.csv_log,
                          .tensorboard = options.tensorboard,
                          .ranks = session.ranks};
  chosen.checkpoints.match = session.checkpoint_match();
  chosen.checkpoints.saving = saving_of(options, session.source);
  for (const detail::EntryData& one : session.source.made.step.data().entries) {
    if (one.name != entry) continue;
    for (const detail::Objective& objective : one.objectives)
      chosen.batches_per_update = std::max<std::int64_t>(chosen.batches_per_update, objective.accumulate);
  }
  dialect.adjust(chosen, session.source);
  return chosen;
}

/// The source's settings, but with the learning rate that a checkpoint has brought.
onert::Settings settings_in_force(const Source& source, const runtime::Instance& instance) {
  onert::Settings settings = source.settings;
  onert::Setting* const listed = settings.find("learning_rate");
  if (listed == nullptr || (source.model_file && source.made.trained.empty())) return settings;
  auto rate = listed->value.get<float>();
  if (instance.find("learning_rate") != nullptr) instance.get("learning_rate", HALOGRAD_F32, &rate, 1);
  if (rate != listed->value.get<float>())
    *listed = {listed->name, std::stod(fmt::format("{}", rate)), listed->flag, "checkpoint"};
  return settings;
}

/// Writes the files that the flags ask for at the end. Without an instance it only checks that this will be possible.
void export_models(const TrainOptions& options, const Session& session, const runtime::Instance* instance,
                   Result& result) {
  if (!session.is_first_rank()) return;
  for (const std::string* path : {&options.export_model, &options.export_with_settings}) {
    if (path->empty()) continue;
    const auto settings =
        path == &options.export_model ? std::nullopt : std::optional(to_store(session.source.settings));
    instance == nullptr ? check_exportable(session, *path, settings)
                        : export_model(session, *instance, *path, settings);
    if (instance != nullptr) result.line("exported {}", *path);
  }
  if (!options.save_weights.empty()) {
    instance == nullptr
        ? check_writable(options.save_weights)
        : save_checkpoint(*instance, options.save_weights, saving_of(options, session.source) | HALOGRAD_ONLY_WEIGHTS);
    if (instance != nullptr) result.line("saved {}", options.save_weights);
  }
  if (!options.save_adapter.empty()) {
    if (!session.source.has_adapters())
      throw Error(fmt::format("{}: it has no adapters for --save-adapter; give it some with --lora", session.path));
    for (const auto& variable : session.program.variables) { // so that a run is not refused only at its end
      if (variable->name.ends_with(adapter::layout) &&
          Array::from_bytes(f32, variable->data.all()).values().at(0) >= adapter::tied)
        runtime::refuse_tied(variable->name.substr(0, variable->name.rfind('.')), options.save_adapter);
    }
    instance == nullptr ? make_folder(options.save_adapter) : save_adapter(*instance, options.save_adapter);
    if (instance != nullptr) result.line("saved {}", options.save_adapter);
  }
}

/// Prints a run as it goes, and gathers its figures for --json.
struct TrainingPrinter {
  const TrainOptions& options;
  const Session& session;
  const onert::Dialect& dialect;
  onert::Phases& phases;
  Result& result;
  ProgressLine line;

  void say(const std::string& text) {
    if (session.is_first_rank()) line.say(text, result.as_json ? stderr : dialect.stream());
  }

  void print_step(const trainer::StepReport& step) {
    if (step.loss && result.as_json) result.json["losses"].push_back(step.is_skipped ? NAN : *step.loss);
    if (!session.is_first_rank()) return;
    if (step.loss && options.verbosity > 0) line.say(fmt::format("step {}: loss {}", step.step, *step.loss));
    line.show("epoch {}/{}: step {}/{}, loss {:.4g}", step.epoch, session.source.settings.values.epochs.value_or(1),
              step.step_in_epoch, step.steps_per_epoch, step.loss.value_or(0));
  }

  void print_epoch(const trainer::EpochReport& epoch) {
    result.json["metrics"] = epoch.training;
    if (epoch.validation) result.json["validation"] = *epoch.validation;
    say(dialect.epoch_text(epoch, session.source));
    phases.end_epoch(epoch.epoch);
  }

  trainer::Callbacks callbacks() {
    return {.notify = [this](const std::string& text) { line.say(text); },
            .after_step = [this](const trainer::StepReport& step) { print_step(step); },
            .after_epoch = [this](const trainer::EpochReport& epoch) { print_epoch(epoch); },
            .is_interrupted = interrupted};
  }
};

/// Plans the entry points that training needs, once it is clear that the outputs can be written.
std::string plan_training(const TrainOptions& options, Session& session, Result& result) {
  std::string entry = session.pick_entry(ir::train_entry);
  std::vector<std::string> needed{entry, ir::metrics_entry(entry)};
  if (!options.validation.empty() || options.validation_split > 0)
    needed.insert(needed.end(), {std::string(ir::evaluate_entry), ir::metrics_entry(ir::evaluate_entry)});
  if (!options.save.empty() && session.is_first_rank()) check_writable(options.save);
  export_models(options, session, nullptr, result);
  if (!options.tensorboard.empty() && session.is_first_rank()) make_folder(options.tensorboard);
  session.make_plan(needed);
  return entry;
}

void train(const TrainOptions& given, Result& result) {
  const Job job(given.alone);
  const int ranks = trainer::Ranks(job.ranks()).count();
  const onert::Dialect dialect{.is_onert = !given.data.raw.inputs.empty()};
  TrainOptions options = given;
  options.step.ranks = ranks;
  options.step.settings.default_epochs_of_step = dialect.default_epochs();
  options.machine.cores_of_rank = job.threads();
  std::error_code missing;
  const bool resumes = options.resume && std::filesystem::is_regular_file(options.save, missing);
  if (resumes) options.weights.resumed = options.save;
  const std::optional<trainer::Position> stored = checkpoints_of(options).stored_position();
  if (stored) inherit_flags(options.step, *stored, resumes);

  onert::Phases phases;
  Session session(options, Purpose::Training);
  session.ranks = job.ranks();
  phases.end("MODEL_LOAD");
  const std::string entry = plan_training(options, session, result);
  const SplitExamples examples = load_examples(options, session, entry, dialect);
  const backend::Executable executable = session.compile();
  const trainer::Options how = trainer_options(options, session, entry, dialect);
  session.forget_formulas();
  const auto instance = session.instantiate(executable);
  if (!options.export_model.empty() || !options.export_with_settings.empty()) require_mergeable(*instance);
  TrainingPrinter printer{options, session, dialect, phases, result};
  trainer::Trainer loop(*instance, examples.training, examples.validation ? &*examples.validation : nullptr, how,
                        printer.callbacks());
  instance->notes[data::Preparation::note_name] = session.data_note();
  // A checkpoint's rate gives way to a flag's, to a new optimizer's, and in a new run to a model file's.
  const onert::SettingOptions& flagged = options.step.settings;
  if (flagged.learning_rate || flagged.optimizer != (stored ? stored->optimizer : "") ||
      (session.source.model_file && !resumes))
    session.set_chosen_rate(*instance);

  const onert::Settings settings = settings_in_force(session.source, *instance);
  printer.say(dialect.heading(session.path, settings));
  if (ranks > 1)
    printer.say(
        fmt::format("{} ranks of {} threads share batches of {}", ranks, session.machine.threads, loop.batch_size()));
  result.json = {{"metrics", json::object()}, {"settings", settings.to_json()}, {"losses", json::array()}};
  defer_interrupts();
  phases.end("PREPARE");
  const trainer::Summary summary = loop.run();
  phases.end("EXECUTE");

  export_models(options, session, instance.get(), result);
  result.json.update({{"phases", phases.to_json()},
                      {"steps", summary.steps},
                      {"skipped", summary.skipped},
                      {"step_us", summary.step_seconds * 1e6},
                      {"ranks", ranks}});
  result.text += dialect.closing(summary, phases, options.report_memory);
  if (!options.save.empty()) result.line("saved {}", options.save);
  result.is_silent = !session.is_first_rank();
  job.finish();
}

} // namespace

void declare_train(Flags& flags) {
  TrainOptions& options = flags.runs(train);
  add_step_flags(flags, options);
  add_running_flags(flags, options);
  require_data(flags, options.data);
  onert::add_epochs(flags, options.step.settings);
  flags.flag("--no-shuffle", options.no_shuffle, "Take the examples in the file's order");
  flags.output("--save,--export_checkpoint", options.save, "The checkpoint to write after each epoch");
  flags.allow_update(options.save, &options.weights.checkpoint);
  flags.allow_update(options.save, &options.weights.files, [&options] {
    return options.resume && options.weights.files.size() == 1 && is_same_file(options.save, options.weights.files[0]);
  });
  flags.option("--save-frozen", options.saves_frozen,
               "yes or no: whether saved files hold the frozen weights [no for ONNX and with adapters]");
  flags.output("--save-weights", options.save_weights, "At the end, also write the weights without optimizer state",
               "--save-weights");
  flags.output("--save-adapter", options.save_adapter, "At the end, write the adapters into this folder as PEFT does",
               "--save-adapter");
  flags.option("--save-every", options.save_every, "Also write it every so many steps")
      ->needs("--save")
      ->check(at_least<std::int64_t>(1));
  flags.flag("--resume", options.resume, "Go on from that checkpoint if it exists")->needs("--save");
  add_data_files(flags, "--validation", options.validation, "Data to evaluate after each epoch, as for --data");
  flags.output("--log", options.csv_log, "A CSV file for losses and metrics", "--log");
  flags.output("--tensorboard", options.tensorboard, "A folder for TensorBoard events", "--tensorboard");
  add_split_batch(flags, options.step);
  flags.flag("--alone", options.alone, "Do not join the other processes that mpirun or the like has started");
  onert::add_training_flags(flags, options, options.data.raw);
}

} // namespace halograd::command
