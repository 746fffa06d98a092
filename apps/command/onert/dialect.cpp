#include "apps/command/onert/dialect.h"

#include <fstream>
#include <utility>

#include <fmt/core.h>

#include "support/statistics.h"

namespace halograd::command::onert {
namespace {

constexpr const char* rule = "===================================\n";

std::int64_t own_kilobytes(std::string_view field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field)) return std::stoll(line.substr(field.size()));
  }
  return 0;
}

/// The block "== training parameter ==", with each setting's origin after its value.
std::string settings_block(const Settings& settings) {
  const auto find = [&](std::string_view name) { return std::ranges::find(settings.listed, name, &Setting::name); };
  std::string text = "== training parameter ==\n";
  for (const char* name : {"learning_rate", "batch_size", "loss", "optimizer", "num_of_trainable_ops", "epochs"}) {
    const auto one = find(name);
    if (one == settings.listed.end()) continue;
    if (one->name != "loss") {
      text += fmt::format("- {:<20} = {} ({})\n", name, one->value_text(), one->origin_text());
      continue;
    }
    const auto reduction = find("loss_reduction_type");
    text += fmt::format("- {:<20} = {{loss = {}, reduction = {}}} (loss {}, reduction {})\n", "loss_info",
                        one->value_text(), reduction->value_text(), one->origin_text(), reduction->origin_text());
  }
  return text + "========================";
}

/// Such as " - val_loss: [0] 0.2106". `outputs` is how many a model file has, and 1 for a step.
std::string metrics_text(const trainer::Metrics& metrics, std::string_view prefix, std::size_t outputs) {
  std::vector<std::string> names = {"loss", "categorical_accuracy"};
  for (const auto& [name, value] : metrics) {
    if (outputs == 1 && name != names[0] && name != names[1]) names.push_back(name);
  }
  std::string text;
  for (const std::string& name : names) {
    for (std::size_t i = 0; i < outputs; ++i) {
      const auto value = metrics.find(outputs == 1 ? name : fmt::format("{}_{}", name, i));
      if (value == metrics.end()) continue;
      if (i == 0) text += fmt::format(" - {}{}:", prefix, name);
      text += fmt::format(" [{}] {:.4f}", i, value->second);
    }
  }
  return text;
}

/// Such as " loss 0.2106 accuracy 0.92".
std::string plain_text(const trainer::Metrics& metrics) {
  std::string text;
  for (const auto& [name, value] : metrics) text += fmt::format(" {} {:.4g}", name, value);
  return text;
}

} // namespace

Phases::Phases() : start_(now()), epoch_start_(start_) {}

void Phases::end(const char* name) {
  epoch_start_ = now();
  phases_.push_back(
      {name, epoch_start_ - std::exchange(start_, epoch_start_), own_kilobytes("VmRSS:"), own_kilobytes("VmHWM:")});
}

void Phases::end_epoch(std::int64_t number) {
  const double end = now();
  epochs_.emplace_back(number, end - std::exchange(epoch_start_, end));
}

std::string Phases::text(bool with_memory) const {
  std::string text = rule;
  for (const Phase& phase : phases_) text += fmt::format("{:<12} takes {:.4f} ms\n", phase.name, 1e3 * phase.seconds);
  for (const auto& [number, seconds] : epochs_)
    text += fmt::format("- Epoch {:<6} takes {:.4f} ms\n", number, 1e3 * seconds);
  text += rule;
  if (!with_memory) return text;
  for (const auto& [title, field] : {std::pair("RSS", &Phase::resident_kb), std::pair("HWM", &Phase::peak_kb)}) {
    text += fmt::format("{}\n", title);
    for (const Phase& phase : phases_) text += fmt::format("- {:<12} takes {} kb\n", phase.name, phase.*field);
    text += fmt::format("- {:<12} takes {} kb\n{}", "PEAK", phases_.back().peak_kb, rule);
  }
  return text;
}

nlohmann::json Phases::to_json() const {
  nlohmann::json all = nlohmann::json::object();
  for (const Phase& phase : phases_)
    all[phase.name] = {{"ms", 1e3 * phase.seconds}, {"resident_kb", phase.resident_kb}, {"peak_kb", phase.peak_kb}};
  return all;
}

void Dialect::adjust(trainer::Options& options, const Source& source) const {
  if (!is_onert) return;
  options.shuffles = false;
  options.divides_loss_by_batches = source.settings.values.reduction == TrainingSettings::Reduction::Sum;
}

std::string Dialect::heading(const std::string& path, const Settings& settings) const {
  return (is_onert ? fmt::format("Model Filename {}\n", path) : "") + settings_block(settings);
}

std::string Dialect::epoch_text(const trainer::EpochReport& report, const Source& source) const {
  if (!is_onert) {
    return fmt::format("epoch {}/{}:{}{}", report.epoch, report.epochs, plain_text(report.training),
                       report.validation ? "; validation:" + plain_text(*report.validation) : "");
  }
  const std::size_t outputs = std::max<std::size_t>(source.made.targets.size(), 1);
  return fmt::format("Epoch {}/{} - time: {:.3f}ms/step{}{}", report.epoch, report.epochs, 1e3 * report.step_seconds,
                     metrics_text(report.training, "", outputs),
                     report.validation ? metrics_text(*report.validation, "val_", outputs) : "");
}

std::string Dialect::closing(const trainer::Summary& summary, const Phases& phases, bool with_memory) const {
  std::string text = is_onert || with_memory ? phases.text(with_memory) : "";
  if (is_onert && summary.skipped == 0) return text;
  return fmt::format("{}{} steps, {} each{}\n", text, summary.new_steps, duration_text(summary.step_seconds),
                     summary.skipped > 0 ? fmt::format("; {} skipped as not finite", summary.skipped) : "");
}

} // namespace halograd::command::onert
