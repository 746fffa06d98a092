#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "backends/runtime/memory.h"

namespace halograd::command {

/// Sees to it that saving over a file loses nothing of worth. It keeps a file that is not this run's, and the last good
/// checkpoint of a run that goes wrong. A checkpoint is judged by the mean loss of the steps that follow it.
class CheckpointKeeper {
public:
  using Say = std::function<void(const std::string&)>;

  /// `is_own` if the run goes on from that file, in which case `loss` may be the recent loss that it notes.
  CheckpointKeeper(std::string path, bool is_own, std::optional<double> loss, Say say);

  void add_loss(float loss);
  void before_saving(bool ends_epoch);
  void after_diverging();

private:
  /// A mapping holds a file's bytes after a newer one has taken its name, so nothing is copied until it is needed.
  using Held = std::shared_ptr<const runtime::Pages>;

  Held hold_current() const;
  void judge(double loss);
  /// Returns the name if the file is new.
  std::string keep(const Held& file, std::string_view reason) const;

  std::string path_;
  bool is_own_;
  Say say_;
  Held start_;     ///< what the run went on from
  Held candidate_; ///< what the losses since the last verdict followed
  Held good_;
  std::string kept_good_;
  bool has_saved_ = false;
  std::optional<double> first_loss_;
  double best_loss_ = 0;
  double total_ = 0;
  std::int64_t steps_ = 0;
};

} // namespace halograd::command
