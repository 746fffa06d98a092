#pragma once

#include <cmath>
#include <optional>

#include <nlohmann/json.hpp>

namespace halograd::trainer {

/// Where a run stands. Its checkpoints hold this as a note, so that it can resume.
struct Position {
  static constexpr const char* note_name = "halograd.position";

  std::int64_t step = 0;          ///< done in this run
  std::int64_t epochs_before = 0; ///< of the earlier runs that this one continues
  nlohmann::json order;           ///< what the order of examples depends on
  std::string optimizer;          ///< `Options::optimizer`
  nlohmann::json trained;         ///< `Options::trained`
  std::string log_row;            ///< the last one that was written, by which the run recognises its own log
  std::optional<double> loss;     ///< a moving average, which does not depend on when the run was saved

  void add_loss(double latest) { loss = std::lerp(loss.value_or(latest), latest, 0.1); }
  std::string to_note() const;
  /// Fails unless a run with this order can resume from here. `path` is for the message.
  void require_order(const nlohmann::json& now, const std::string& path) const;
};

/// The position in a checkpoint. Weights from elsewhere have none, which is an error if it `is_required`.
std::optional<Position> read_position(const std::string& path, bool is_required);

} // namespace halograd::trainer
