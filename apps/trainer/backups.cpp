#include "apps/trainer/backups.h"

#include <cmath>
#include <filesystem>
#include <utility>

#include <fmt/core.h>

#include "halograd/error.h"
#include "support/replacement.h"

namespace halograd::trainer {

namespace fs = std::filesystem;

std::pair<std::string, bool> keep_beside(const std::string& path, std::string_view bytes) {
  for (int number = 1;; ++number) {
    const std::string name = fmt::format("{}.kept-{}", path, number);
    if (std::error_code other; fs::file_size(name, other) == bytes.size()) {
      const runtime::Pages earlier(name);
      if (std::string_view(reinterpret_cast<const char*>(earlier.data()), earlier.size()) == bytes)
        return {name, false};
    }
    if (fs::exists(fs::symlink_status(name))) continue;
    try {
      Replacement file(name, path);
      file.append(bytes.data(), bytes.size());
      file.commit(true);
    } catch (const std::system_error& error) {
      throw Error(fmt::format("{}: cannot write: {}", name, error.code().message()));
    }
    return {name, true};
  }
}

CheckpointBackups::CheckpointBackups(std::string path, bool is_own, std::optional<double> loss, Notify notify)
    : path_(std::move(path)), is_own_(is_own), notify_(std::move(notify)), start_(is_own ? snapshot() : nullptr),
      good_(loss ? start_ : nullptr), first_loss_(loss), best_loss_(loss.value_or(0)) {}

CheckpointBackups::Snapshot CheckpointBackups::snapshot() const {
  std::error_code missing;
  const bool has_bytes = fs::is_regular_file(path_, missing) && !fs::is_empty(path_, missing);
  return has_bytes ? std::make_shared<const runtime::Pages>(path_) : nullptr;
}

void CheckpointBackups::add_loss(float loss) {
  total_ += loss;
  ++steps_;
}

void CheckpointBackups::before_saving(bool ends_epoch) {
  constexpr std::int64_t fewest_steps = 20; // the mean of fewer is mostly noise
  if (!std::exchange(is_own_, true))
    keep(snapshot(), "is not from this run");
  else if (!candidate_)
    candidate_ = has_saved_ ? snapshot() : start_;
  has_saved_ = true;
  if (steps_ == 0 || (steps_ < fewest_steps && !ends_epoch)) return;
  judge(std::exchange(total_, 0) / static_cast<double>(steps_));
  steps_ = 0;
  candidate_ = nullptr;
}

void CheckpointBackups::judge(double loss) {
  first_loss_ = first_loss_.value_or(loss);
  if (candidate_ && (!good_ || loss <= best_loss_)) {
    good_ = candidate_;
    best_loss_ = std::min(loss, *first_loss_);
  }
  if (good_ && loss > *first_loss_ && loss > best_loss_ + std::abs(best_loss_)) {
    if (kept_good_.empty()) kept_good_ = keep(good_, "was better before the loss rose");
  } else if (std::error_code gone; fs::remove(std::exchange(kept_good_, ""), gone)) {
    notify_(fmt::format("{}: the loss has come down again, so that copy is removed", path_));
  }
}

void CheckpointBackups::after_diverging() {
  if (!has_saved_) return;
  if (start_ != good_) keep(start_, "was resumed by a run that has diverged");
  if (kept_good_.empty()) keep(good_, "was better before the run diverged");
}

std::string CheckpointBackups::keep(const Snapshot& file, std::string_view reason) const {
  if (!file) return "";
  const auto [name, is_new] = keep_beside(path_, {reinterpret_cast<const char*>(file->data()), file->size()});
  notify_(fmt::format("{} {}; that version is kept as {}", path_, reason, name));
  file->forget(file->data(), file->size());
  return is_new ? name : "";
}

} // namespace halograd::trainer
