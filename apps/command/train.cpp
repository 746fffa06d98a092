#include <numeric>
#include <random>

#include "apps/command/console.h"
#include "apps/command/logs.h"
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
std::vector<std::int64_t> epoch_order(std::int64_t examples, const Options& options, std::int64_t epoch) {
  std::vector<std::int64_t> order(examples);
  std::iota(order.begin(), order.end(), 0);
  std::seed_seq seeds{options.seed, options.seed >> 32, static_cast<std::uint64_t>(epoch)};
  std::mt19937_64 random(seeds);
  for (std::int64_t i = examples - 1; i > 0 && !options.no_shuffle; --i) std::swap(order[i], order[random() % (i + 1)]);
  return order;
}

class Run {
public:
  Run(const Session& session, const std::string& entry)
      : options_(session.options), plan_(session.plan), entry_(entry), data_(session.dataset(entry)),
        validation_(options_.validation.empty()
                        ? std::nullopt
                        : std::optional(Dataset::load(options_.validation, session.program.entry(ir::evaluate_entry)))),
        executable_(plan_, session.target, session.schedules()), instance_(session.instantiate(executable_)),
        batches_(ir::ceil_div(data_.examples(), data_.batch_size())), step_(resumed_steps()),
        logs_(options_.csv_log, options_.tensorboard, step_) {
    // This comes after the weights and the checkpoint, which may hold a rate of their own.
    if (options_.learning_rate) {
      const auto rate = static_cast<float>(*options_.learning_rate);
      instance_->set("learning_rate", HALOGRAD_F32, &rate, 1);
    }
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

  void all_epochs(Result& result) {
    defer_interrupts();
    const std::int64_t first_step = step_;
    result.json = {{"metrics", json::object()}};
    while (step_ / batches_ < options_.epochs) {
      const std::int64_t epoch = step_ / batches_;
      train_epoch(epoch);
      std::string summary = fmt::format("epoch {}/{}:", epoch + 1, options_.epochs);
      result.json["metrics"] = read_metrics(entry_, "train", summary);
      if (validation_) result.json["validation"] = validate(*validation_, summary);
      save();
      line_.say(summary);
      if (interrupted()) throw Error(fmt::format("interrupted after step {}", step_));
    }
    const double per_step = seconds_ / static_cast<double>(std::max<std::int64_t>(step_ - first_step, 1));
    result.json.update({{"losses", losses_}, {"steps", step_}, {"skipped", skipped_}, {"step_us", per_step * 1e6}});
    result.line("{} steps, {} each{}", step_ - first_step, duration_text(per_step),
                skipped_ > 0 ? fmt::format("; {} skipped as not finite", skipped_) : "");
    if (!options_.output.empty()) result.line("saved {}", options_.output);
  }

private:
  /// What the order of examples depends on.
  json data_order() const {
    return {{"examples", data_.examples()},
            {"batch", data_.batch_size()},
            {"seed", options_.seed},
            {"shuffle", !options_.no_shuffle}};
  }

  std::int64_t resumed_steps() {
    if (!options_.resume || !std::filesystem::exists(options_.output)) return 0;
    load_checkpoint(*instance_, options_.output);
    json position = json::parse(instance_->notes[position_note], nullptr, false);
    if (!position.is_object() || !position["step"].is_number_unsigned()) {
      throw Error(fmt::format("{}: it holds no position to resume from; give it to --weights to start anew from it",
                              options_.output));
    }
    if (position["order"] != data_order()) {
      throw Error(fmt::format("{}: it was trained with {}, and cannot resume with {}", options_.output,
                              position["order"].dump(), data_order().dump()));
    }
    return position["step"];
  }

  void save() {
    logs_.flush();
    if (options_.output.empty()) return;
    instance_->notes[position_note] = json{{"step", step_}, {"order", data_order()}}.dump();
    save_checkpoint(*instance_, options_.output);
  }

  void train_epoch(std::int64_t epoch) {
    const std::vector<std::int64_t> order = epoch_order(data_.examples(), options_, epoch);
    const int entry = plan_.entry_number(entry_);
    while (step_ / batches_ == epoch) {
      const std::int64_t first = step_ % batches_ * data_.batch_size();
      const std::span rows = std::span(order).subspan(first, std::min(data_.batch_size(), data_.examples() - first));
      const double start = tuning::now();
      const bool trained = run_batch(*instance_, entry, options_.no_shuffle ? data_.slice(first) : data_.gather(rows),
                                     outputs_.data(), [&](std::int64_t row) {
                                       return row >= 0 ? fmt::format("{}: example {}", options_.data, rows[row])
                                                       : fmt::format("{}: step {}", options_.data, step_ + 1);
                                     });
      seconds_ += tuning::now() - start;
      ++step_;
      skipped_ += trained ? 0 : 1;
      if (has_loss_ && options_.json) losses_.push_back(trained ? loss_ : NAN);
      if (has_loss_ && trained) logs_.add(step_, epoch + 1, "step/loss", loss_);
      if (line_.is_due())
        line_.show(fmt::format("epoch {}/{}: step {}/{}, loss {:.4g}", epoch + 1, options_.epochs,
                               step_ - epoch * batches_, batches_, loss_));
      // The last step of an epoch is saved after its metrics are read.
      const bool within_epoch = step_ % batches_ != 0;
      if (within_epoch && (interrupted() || (options_.save_every > 0 && step_ % options_.save_every == 0))) save();
      if (within_epoch && interrupted()) throw Error(fmt::format("interrupted after step {}", step_));
    }
  }

  json validate(const Dataset& data, std::string& summary) {
    for (std::int64_t first = 0; first < data.examples(); first += data.batch_size()) {
      run_batch(*instance_, plan_.entry_number(ir::evaluate_entry), data.slice(first), nullptr, [&](std::int64_t row) {
        return fmt::format("{}: example {}", options_.validation, first + std::max<std::int64_t>(row, 0));
      });
    }
    summary += "; validation:";
    return read_metrics(ir::evaluate_entry, "validation", summary);
  }

  json read_metrics(std::string_view entry, const char* prefix, std::string& summary) {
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
      summary += fmt::format(" {} {:.4g}", outputs[i].name, values[i]);
      logs_.add(step_, step_ / batches_, fmt::format("{}/{}", prefix, outputs[i].name), values[i]);
    }
    return metrics;
  }

  const Options& options_;
  const backend::Plan& plan_;
  std::string entry_;
  Dataset data_;
  std::optional<Dataset> validation_;
  backend::Executable executable_;
  std::unique_ptr<runtime::Instance> instance_;
  std::int64_t batches_; ///< in an epoch
  std::int64_t step_;    ///< done so far, counting earlier runs
  Logs logs_;
  ProgressLine line_;
  std::vector<void*> outputs_;
  bool has_loss_ = false;
  float loss_ = 0;
  std::vector<float> losses_;
  std::int64_t skipped_ = 0;
  double seconds_ = 0;
};

} // namespace

void train(const Options& options, Result& result) {
  Session session(options, options.steps.front());
  const std::string entry = session.pick_entry(ir::train_entry);
  std::vector<std::string> needed{entry, ir::metrics_entry(entry)};
  if (!options.validation.empty())
    needed.insert(needed.end(), {std::string(ir::evaluate_entry), ir::metrics_entry(ir::evaluate_entry)});
  if (!options.output.empty()) check_writable(options.output);
  if (!options.tensorboard.empty()) make_folder(options.tensorboard);
  session.make_plan(needed);
  Run(session, entry).all_epochs(result);
}

} // namespace halograd::command
