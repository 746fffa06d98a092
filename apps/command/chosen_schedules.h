#pragma once

#include "apps/command/session.h"

namespace halograd::command {

/// A schedule for each of a plan's kernels, and where it comes from.
struct ChosenSchedules {
  enum class Origin : std::uint8_t { Default, Tuned, Predicted, File };

  std::vector<backend::Schedule> schedules;
  std::vector<Origin> origins;
  std::int64_t mismatches = 0; ///< between the plan and --schedules
};

/// Prints a warning, or with --strict throws.
void complain_of_schedules(const Options& options, const std::string& problem);

/// Names the step's measured choices that do not apply to the session's plan, and says why.
void report_unused_choices(const Session& session, const tuning::Database& database);

/// From --schedules, or else the database, or else `earlier`, or else the defaults. It warns of those that cannot be
/// used.
ChosenSchedules choose_schedules(const Session& session, const tuning::ScheduleFile& earlier = {});

} // namespace halograd::command
