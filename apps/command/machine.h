#pragma once

#include "apps/command/options.h"
#include "autotuner/measure/runner_pool.h"
#include "autotuner/store/database.h"
#include "autotuner/store/schedule_file.h"
#include "backends/export/library.h"

namespace halograd::command {

/// The machine that a command works for.
struct Machine {
  backend::Target target;
  int threads; ///< to run on. A rank keeps to its part of the cores, whatever its schedules were made for
  std::optional<cost::Fields> description; ///< if a file, a runner or the database gave the target
  std::string obstacle;                    ///< why this process cannot measure for it, if it cannot
  std::optional<tuning::ScheduleFile> schedule_file;
  std::shared_ptr<tuning::RunnerPool> runners; ///< null without --runner
  std::string named;                           ///< the target as the user or the hardware file gave it

  /// `target` is for Linux, since schedules are filed under that. This is the one to generate a library for.
  backend::Target shipped_target() const;

  /// Its hardware tokens, from --hardware, or else the database, or else the operating system. It measures nothing.
  tuning::Hardware hardware(const tuning::Database& database) const;
  /// Fails unless timings taken here would be the target's. `advice` ends the message.
  void check_can_measure(std::string_view advice = {}) const;
};

/// Takes the machine from the first of these that gives one: --runner, --hardware, --schedules, the database's last GPU
/// if there is none here, and --target with --threads. It starts the runners.
Machine resolve_machine(MachineOptions options);

backend::Threading threading_of(const MachineOptions& options);

} // namespace halograd::command
