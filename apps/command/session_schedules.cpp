// The schedules that a session uses.

#include <fmt/format.h>

#include "apps/command/session.h"
#include "autotuner/store/database.h"
#include "backends/link/compile.h"

namespace halograd::command {
namespace {

void report_mismatches(const tuning::ScheduleFile::Found& found, const Session& session) {
  constexpr std::size_t most_shown = 10;
  const std::vector<std::string>& all = found.mismatches;
  if (all.empty()) return;
  for (const std::string& one : std::span(all).first(std::min(all.size(), most_shown))) warn("{}", one);
  if (all.size() > most_shown) warn("and {} more", all.size() - most_shown);
  const auto unmatched = std::ranges::count(found.matched, false);
  const std::string advice =
      unmatched == 0
          ? "it has lines left over. Renew it"
          : fmt::format("{} of {} kernels have only their default schedules. Tune again with the same flags, "
                        "and renew it",
                        unmatched, found.schedules.size());
  session.complain_of_schedules(
      fmt::format("{} does not match: {} with 'halograd schedules'", session.options.machine.schedules, advice));
}

void take_from_database(const Session& session, ChosenSchedules& chosen) {
  const tuning::Database database(session.options.machine.database, session.machine.target,
                                  tuning::Database::Mode::Read);
  if (session.is_first_rank()) session.report_unused_choices(database);
  for (std::size_t i = 0; i < chosen.schedules.size(); ++i) {
    const auto choice = database.choice(session.plan.kernels[i]);
    if (const auto stored = choice ? choice : database.prediction(session.plan.kernels[i])) {
      chosen.schedules[i] = stored->schedule;
      chosen.origins[i] = choice ? Origin::Tuned : Origin::Predicted;
    }
  }
}

void keep_within_memory(const Session& session, std::int64_t limit, ChosenSchedules& chosen) {
  const std::vector<backend::Schedule> wanted = chosen.schedules;
  const int changed = keep_within(session.plan, chosen.schedules, session.machine.target, limit);
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (chosen.schedules[i] != wanted[i]) chosen.origins[i] = Origin::Default;
  }
  if (changed > 0 && session.is_first_rank())
    session.complain_of_schedules(
        fmt::format("only the default schedules of {} kernels keep within --max-memory", changed));
}

} // namespace

void Session::complain_of_schedules(const std::string& problem) const {
  if (options.strict) throw Error("--strict: " + problem);
  warn("{}", problem);
}

backend::PlanSchedules Session::stored_plan(const tuning::ScheduleFile& earlier) const {
  if (machine.schedule_file) return machine.schedule_file->plan_schedules(machine.target);
  backend::PlanSchedules stored = earlier.plan_schedules(machine.target);
  const tuning::Database database(options.machine.database, machine.target, tuning::Database::Mode::Read);
  for (const auto& [subject, schedule] : database.plan_schedules()) {
    for (const backend::Decision& decision : schedule) set_decision(stored[subject], decision);
  }
  return stored;
}

void Session::report_unused_choices(const tuning::Database& database) const {
  const auto whole_plan = [&] {
    return memory_limit() ? plan : plan_with({}, backend::replay_plan(database.plan_schedules()));
  };
  for (const auto& [reason, kernels] : tuning::unused_choices(database, plan, whole_plan)) {
    warn("{}: {} measured choices do not apply to '{}' here, because {}:\n  {}", options.machine.database,
         kernels.size(), plan.name, reason, fmt::join(kernels, "\n  "));
  }
}

ChosenSchedules Session::choose_schedules(const tuning::ScheduleFile& earlier) const {
  const tuning::ScheduleFile::Found found =
      (machine.schedule_file ? *machine.schedule_file : earlier).find(plan, machine.target);
  ChosenSchedules chosen{.schedules = found.schedules};
  for (const bool matched : found.matched) chosen.origins.push_back(matched ? Origin::File : Origin::Default);
  if (machine.schedule_file) {
    chosen.mismatches = std::ssize(found.mismatches);
    if (is_first_rank()) report_mismatches(found, *this);
  } else {
    take_from_database(*this, chosen);
  }
  if (const std::optional<std::int64_t> limit = memory_limit()) keep_within_memory(*this, *limit, chosen);
  return chosen;
}

} // namespace halograd::command
