#include "apps/trainer/trainer.h"

#include <numeric>
#include <random>

#include <fmt/core.h>

#include "support/files.h"

namespace halograd::trainer {
namespace {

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

int required_entry(const runtime::Instance& instance, std::string_view name) {
  const int number = find_entry(instance, name);
  if (number < 0) throw Error(fmt::format("'{}' has no entry point '{}'", instance.program().name, name));
  return number;
}

std::span<const halograd_port> outputs_of(const runtime::Instance& instance, int entry) {
  const halograd_entry& own = instance.program().entries[entry];
  return {own.outputs, static_cast<std::size_t>(own.output_count)};
}

bool is_float_scalar(const halograd_port& port) { return port.info.rank == 0 && port.info.type >= HALOGRAD_F32; }

} // namespace

std::optional<Position> Checkpoints::stored_position() const {
  if (!resumes && continued.empty()) return std::nullopt;
  return read_position(resumes ? path : runtime::shard_paths(continued).front(), resumes);
}

int find_entry(const runtime::Instance& instance, std::string_view name) {
  for (int i = 0; i < instance.program().entry_count; ++i) {
    if (instance.program().entries[i].name == name) return i;
  }
  return -1;
}

Trainer::Trainer(runtime::Instance& instance, const Examples& training, const Examples* validation, Options options,
                 Callbacks callbacks)
    : instance_(instance), examples_(training), options_(std::move(options)), callbacks_(std::move(callbacks)),
      ranks_(options_.ranks),
      training_(instance, required_entry(instance, options_.entry), training.data, training.name, callbacks_.notify),
      batches_(training_.count()), position_(start_position(options_.checkpoints.stored_position())),
      backups_(ranks_.rank() == 0 ? options_.checkpoints.path : "", continues_own_file(),
               continues_own_file() ? position_.loss : std::nullopt, callbacks_.notify),
      logs_(ranks_.rank() == 0 ? back_up_foreign_log() : "", ranks_.rank() == 0 ? options_.tensorboard : "",
            position_.step) {
  if (validation != nullptr) {
    validation_.emplace(instance, required_entry(instance, ir::evaluate_entry), validation->data,
                        validation->name + ": validation", callbacks_.notify, Batches::Padding::Discounted);
  }
  if (options_.epochs > 0 && options_.epochs < (options_.batches_per_update + batches_ - 1) / batches_) {
    throw Error(fmt::format("{}: an update takes {} batches, and this run has only {}", training.name,
                            options_.batches_per_update, options_.epochs * batches_));
  }
  ranks_.require_same("the number of examples", training.data.examples());
  ranks_.require_same("the number of examples for validation", validation != nullptr ? validation->data.examples() : 0);
  ranks_.require_same("the step to start from", position_.step);
  ranks_.require_same("the number of epochs", options_.epochs);
  ranks_.require_same("shuffling", options_.shuffles ? 1 : 0);
  ranks_.require_same("--save-every, or -1 without --save,",
                      options_.checkpoints.path.empty() ? -1 : options_.checkpoints.save_every);
  find_loss_output();
}

Summary Trainer::run() {
  const std::int64_t first_step = position_.step;
  while (position_.step / batches_ < options_.epochs) {
    EpochReport report{position_.step / batches_ + 1, options_.epochs};
    report.step_seconds = train_epoch(report.epoch);
    report.training = read_metrics(options_.entry, "train", batches_);
    if (validation_) {
      for (std::int64_t batch = 0; batch < validation_->count(); ++batch) validation_->run(batch, {}, nullptr);
      report.validation = read_metrics(ir::evaluate_entry, "validation", validation_->count());
    }
    if (trained_ < options_.batches_per_update && trained_ + skipped_ >= batches_ && report.epoch == options_.epochs) {
      throw Error(fmt::format("{}: {} of {} batches were skipped, so nothing was learned: {}", examples_.name, skipped_,
                              trained_ + skipped_, instance_.error()));
    }
    save();
    callbacks_.after_epoch(report);
    if (ranks_.any(callbacks_.is_interrupted())) throw Error(fmt::format("interrupted after step {}", position_.step));
  }
  if (options_.epochs == 0) save();
  const std::int64_t steps = position_.step - first_step;
  return {position_.step, steps, skipped_, training_.seconds() / static_cast<double>(std::max<std::int64_t>(steps, 1))};
}

/// Loads the checkpoint to resume, and settles what this run takes over from the one before it.
Position Trainer::start_position(const std::optional<Position>& stored) {
  const Checkpoints& checkpoints = options_.checkpoints;
  const nlohmann::json order = {{"examples", examples_.data.examples()},
                                {"batch", batch_size()},
                                {"seed", options_.seed},
                                {"shuffle", options_.shuffles}};
  Position position = stored.value_or(Position());
  if (stored) options_.batches_per_update = 1; // the earlier run may have accumulated the others
  if (checkpoints.resumes) {
    load_checkpoint(instance_, {checkpoints.path}, {checkpoints.match});
    position.require_order(order, checkpoints.path);
  } else if (stored) {
    if (position.order == order) position.epochs_before += (position.step + batches_ - 1) / batches_;
    position.step = 0;
  }
  position.order = order;
  position.optimizer = options_.optimizer;
  position.trained = options_.trained;
  return position;
}

/// Whether what is saved is a newer version of what the file holds.
bool Trainer::continues_own_file() const {
  const Checkpoints& checkpoints = options_.checkpoints;
  return checkpoints.resumes || (!checkpoints.is_partial && is_same_file(checkpoints.continued, checkpoints.path));
}

/// Moves another run's CSV log aside. Returns the log's path.
std::string Trainer::back_up_foreign_log() const {
  std::error_code missing;
  const std::string& path = options_.csv_log;
  const std::string rows = std::filesystem::is_regular_file(path, missing) ? read_file(path) : "";
  const bool is_own = options_.checkpoints.resumes && !position_.log_row.empty() &&
                      rows.find("\n" + position_.log_row) != std::string::npos;
  if (rows.empty() || is_own) return path;
  callbacks_.notify(
      fmt::format("{} is not from this run; that version is kept as {}", path, keep_beside(path, rows).first));
  write_file(path, "");
  return path;
}

void Trainer::find_loss_output() {
  const std::span outputs = outputs_of(instance_, find_entry(instance_, options_.entry));
  auto loss = std::ranges::find_if(outputs, [](const halograd_port& port) {
    return is_float_scalar(port) && port.info.name == std::string_view("loss");
  });
  if (loss == outputs.end()) loss = std::ranges::find_if(outputs, is_float_scalar);
  outputs_.resize(outputs.size());
  if (loss == outputs.end()) return;
  outputs_[loss - outputs.begin()] = &loss_.emplace();
  if (loss->info.type == HALOGRAD_F64) outputs_[loss - outputs.begin()] = &wide_loss_.emplace();
}

/// Returns the seconds of a step.
double Trainer::train_epoch(std::int64_t epoch) {
  const std::vector<std::int64_t> order =
      shuffled(options_.shuffles ? examples_.data.examples() : 0, options_.seed, position_.epochs_before + epoch - 1);
  std::int64_t& step = position_.step;
  const std::int64_t steps = batches_ - step % batches_;
  const std::int64_t save_every = options_.checkpoints.save_every;
  const double seconds_before = training_.seconds();
  while (step / batches_ < epoch) {
    const bool trained = train_batch(order);
    ++step;
    ++(trained ? trained_ : skipped_);
    if (wide_loss_) loss_ = static_cast<float>(*wide_loss_);
    if (loss_ && trained) {
      backups_.add_loss(*loss_);
      position_.add_loss(*loss_);
      logs_.add(step, epoch, "step/loss", *loss_);
    }
    callbacks_.after_step({epoch, step, step - (epoch - 1) * batches_, batches_, loss_, !trained});
    if (step % batches_ == 0) break; // the last step of an epoch is saved after its metrics are read
    const bool stops = ranks_.any(callbacks_.is_interrupted());
    if (stops || (save_every > 0 && step % save_every == 0)) save();
    if (stops) throw Error(fmt::format("interrupted after step {}", step));
  }
  return (training_.seconds() - seconds_before) / static_cast<double>(steps);
}

bool Trainer::train_batch(const std::vector<std::int64_t>& order) try {
  return training_.run(position_.step % batches_, order, outputs_.data(), position_.step + 1);
} catch (const Diverged&) {
  backups_.after_diverging();
  throw;
}

Metrics Trainer::read_metrics(std::string_view entry, const char* prefix, std::int64_t batches) {
  const int number = find_entry(instance_, ir::metrics_entry(entry));
  if (number < 0) return {};
  const std::span outputs = outputs_of(instance_, number);
  Metrics metrics;
  std::vector<void*> addresses;
  for (const halograd_port& port : outputs)
    addresses.push_back(port.info.rank == 0 && port.info.type == HALOGRAD_F32 ? &metrics[port.info.name] : nullptr);
  if (run_batch(instance_, number, {{}, 0}, addresses.data()) < HALOGRAD_OK)
    throw Error(fmt::format("reading metrics: {}", instance_.error()));
  for (const halograd_port& port : outputs) {
    const std::string name = port.info.name;
    if (options_.divides_loss_by_batches && name.starts_with("loss")) metrics[name] /= static_cast<float>(batches);
    logs_.add(position_.step, position_.step / batches_, fmt::format("{}/{}", prefix, name), metrics[name]);
  }
  return metrics;
}

void Trainer::save() {
  logs_.flush();
  const bool has_only_skipped = skipped_ > 0 && trained_ == 0 && position_.step < batches_ * options_.epochs;
  if (options_.checkpoints.path.empty() || has_only_skipped) return;
  backups_.before_saving(position_.step % batches_ == 0);
  if (!logs_.last_row().empty()) position_.log_row = logs_.last_row();
  instance_.notes[Position::note_name] = position_.to_note();
  save_checkpoint(instance_, options_.checkpoints.path, options_.checkpoints.saving);
  ranks_.any(false); // a barrier: if a rank left now, the launcher would kill the one that writes
}

} // namespace halograd::trainer
