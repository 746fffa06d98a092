#include "apps/command/checkpoint_keeper.h"

#include <cmath>
#include <filesystem>
#include <utility>

#include <fmt/core.h>

#include "apps/command/outputs.h"

namespace halograd::command {

CheckpointKeeper::CheckpointKeeper(std::string path, bool is_own, std::optional<double> loss, Say say)
    : path_(std::move(path)), is_own_(is_own), say_(std::move(say)), start_(is_own ? hold_current() : nullptr),
      good_(loss ? start_ : nullptr), first_loss_(loss), best_loss_(loss.value_or(0)) {}

CheckpointKeeper::Held CheckpointKeeper::hold_current() const {
  std::error_code missing;
  const bool has_bytes = std::filesystem::is_regular_file(path_, missing) && !std::filesystem::is_empty(path_, missing);
  return has_bytes ? std::make_shared<const runtime::Pages>(path_) : nullptr;
}

void CheckpointKeeper::add_loss(float loss) {
  total_ += loss;
  ++steps_;
}

void CheckpointKeeper::before_saving(bool ends_epoch) {
  constexpr std::int64_t fewest_steps = 20; // the mean of fewer is mostly noise
  if (!std::exchange(is_own_, true))
    keep(hold_current(), "is not from this run");
  else if (!candidate_)
    candidate_ = has_saved_ ? hold_current() : start_;
  has_saved_ = true;
  if (steps_ == 0 || (steps_ < fewest_steps && !ends_epoch)) return;
  judge(std::exchange(total_, 0) / static_cast<double>(steps_));
  steps_ = 0;
  candidate_ = nullptr;
}

void CheckpointKeeper::judge(double loss) {
  first_loss_ = first_loss_.value_or(loss);
  if (candidate_ && (!good_ || loss <= best_loss_)) {
    good_ = candidate_;
    best_loss_ = std::min(loss, *first_loss_);
  }
  if (good_ && loss > *first_loss_ && loss > best_loss_ + std::abs(best_loss_)) {
    if (kept_good_.empty()) kept_good_ = keep(good_, "was better before the loss rose");
  } else if (std::error_code gone; std::filesystem::remove(std::exchange(kept_good_, ""), gone)) {
    say_(fmt::format("{}: the loss has come down again, so that copy is removed", path_));
  }
}

void CheckpointKeeper::after_diverging() {
  if (!has_saved_) return;
  if (start_ != good_) keep(start_, "was resumed by a run that has diverged");
  if (kept_good_.empty()) keep(good_, "was better before the run diverged");
}

std::string CheckpointKeeper::keep(const Held& file, std::string_view reason) const {
  if (!file) return "";
  const auto [name, is_new] = keep_beside(path_, {reinterpret_cast<const char*>(file->data()), file->size()});
  say_(fmt::format("{} {}; that version is kept as {}", path_, reason, name));
  file->forget(file->data(), file->size());
  return is_new ? name : "";
}

} // namespace halograd::command
