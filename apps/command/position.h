#pragma once

// Where a run stands, as its checkpoints note it.

#include <cmath>

#include <nlohmann/json.hpp>

#include "apps/command/commands.h"

namespace halograd::command {

struct Position {
  static constexpr const char* note_name = "halograd.position";

  std::int64_t step = 0;          ///< done in this run
  std::int64_t epochs_before = 0; ///< of the runs that this one went on from with --checkpoint
  nlohmann::json order;           ///< what the order of examples depends on
  std::string optimizer;          ///< the flag, if there was one
  nlohmann::json trained;         ///< the flags that chose what is trained
  std::string log_row;            ///< the last one that was written, by which the run knows its own log
  std::optional<double> loss;     ///< a moving average, which does not depend on when the run was saved

  void add_loss(double latest) { loss = std::lerp(loss.value_or(latest), latest, 0.1); }
  std::string to_note() const;
  /// Fails unless a run with this order can resume from here. `path` is for the message.
  void require_order(const nlohmann::json& now, const std::string& path) const;
};

/// The flags that choose what is trained, for `Position::trained`.
nlohmann::json trained_by(const Options& options);
/// Gives the options those of the stored flags that they leave out.
void inherit_flags(Options& options, const Position& stored);

/// Whether --resume has found its file.
bool resumes(const Options& options);
/// That of the file which the run resumes or goes on from. Only a file for --resume must have one.
std::optional<Position> stored_position(const Options& options);

} // namespace halograd::command
