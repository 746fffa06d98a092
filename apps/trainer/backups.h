#pragma once

#include <memory>
#include <optional>

#include "apps/trainer/batches.h"
#include "backends/runtime/memory.h"

namespace halograd::trainer {

/// Writes these bytes beside `path`, with its mode, as "PATH.kept-N". Returns that name, and whether the file is new:
/// an equal one that is there already will do.
std::pair<std::string, bool> keep_beside(const std::string& path, std::string_view bytes);

/// Backs up a checkpoint that saving would destroy: one from another run, or the last good one of a run whose loss
/// rises or diverges. A checkpoint is judged by the mean loss of the steps that follow it.
class CheckpointBackups {
public:
  /// `is_own` if the run continues from the file at `path`. `loss` is then the recent loss that the file records.
  CheckpointBackups(std::string path, bool is_own, std::optional<double> loss, Notify notify);

  void add_loss(float loss);
  void before_saving(bool ends_epoch);
  void after_diverging();

private:
  /// A mapping holds a file's bytes after a newer one has taken its name, so nothing is copied until it is needed.
  using Snapshot = std::shared_ptr<const runtime::Pages>;

  Snapshot snapshot() const;
  void judge(double loss);
  /// Returns the name if the file is new.
  std::string keep(const Snapshot& file, std::string_view reason) const;

  std::string path_;
  bool is_own_;
  Notify notify_;
  Snapshot start_;     ///< the checkpoint that the run continued from
  Snapshot candidate_; ///< the checkpoint that the losses in `total_` will judge
  Snapshot good_;
  std::string kept_good_;
  bool has_saved_ = false;
  std::optional<double> first_loss_;
  double best_loss_ = 0;
  double total_ = 0;
  std::int64_t steps_ = 0;
};

} // namespace halograd::trainer
