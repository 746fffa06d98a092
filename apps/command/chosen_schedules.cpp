#include "apps/command/chosen_schedules.h"

#include <fmt/format.h>

#include "autotuner/unused_choices.h"
#include "backends/memory_limit.h"

namespace halograd::command {
namespace {

using Origin = ChosenSchedules::Origin;

void report_mismatches(const tuning::ScheduleFile::Found& found, const Options& options) {
  constexpr std::size_t most_shown = 10;
  const std::vector<std::string>& all = found.mismatches;
  if (all.empty()) return;
  for (const std::string& one : std::span(all).first(std::min(all.size(), most_shown)))
    fmt::print(stderr, "warning: {}\n", one);
  if (all.size() > most_shown) fmt::print(stderr, "warning: and {} more\n", all.size() - most_shown);
  const auto unmatched = std::ranges::count(found.matched, false);
  const std::string advice =
      unmatched == 0
          ? "it has lines left over. Renew it"
          : fmt::format("{} of {} kernels have only their default schedules. Tune again with the same flags, "
                        "and renew it",
                        unmatched, found.schedules.size());
  complain_of_schedules(options,
                        fmt::format("{} does not match: {} with 'halograd schedules'", options.schedules, advice));
}

void take_from_database(const Session& session, ChosenSchedules& chosen) {
  const tuning::Database database(session.options.database, session.target, tuning::Database::Mode::Read);
  if (session.speaks()) report_unused_choices(session, database);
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
  const int changed = keep_within(session.plan, chosen.schedules, session.target, limit);
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (chosen.schedules[i] != wanted[i]) chosen.origins[i] = Origin::Default;
  }
  if (changed > 0 && session.speaks())
    complain_of_schedules(session.options,
                          fmt::format("only the default schedules of {} kernels keep within --max-memory", changed));
}

} // namespace

void complain_of_schedules(const Options& options, const std::string& problem) {
  if (options.strict) throw Error("--strict: " + problem);
  fmt::print(stderr, "warning: {}\n", problem);
}

void report_unused_choices(const Session& session, const tuning::Database& database) {
  const auto whole_plan = [&] {
    return session.memory_limit() ? session.plan : backend::make_plan(session.program, session.target);
  };
  for (const auto& [reason, kernels] : tuning::unused_choices(database, session.plan, whole_plan)) {
    fmt::print(stderr, "warning: {}: {} measured choices do not apply to '{}' here, because {}:\n  {}\n",
               session.options.database, kernels.size(), session.plan.name, reason, fmt::join(kernels, "\n  "));
  }
}

ChosenSchedules choose_schedules(const Session& session, const tuning::ScheduleFile& earlier) {
  const tuning::ScheduleFile::Found found =
      (session.schedule_file ? *session.schedule_file : earlier).find(session.plan, session.target);
  ChosenSchedules chosen{.schedules = found.schedules};
  for (const bool matched : found.matched) chosen.origins.push_back(matched ? Origin::File : Origin::Default);
  if (session.schedule_file) {
    chosen.mismatches = std::ssize(found.mismatches);
    if (session.speaks()) report_mismatches(found, session.options);
  } else {
    take_from_database(session, chosen);
  }
  if (const std::optional<std::int64_t> limit = session.memory_limit()) keep_within_memory(session, *limit, chosen);
  return chosen;
}

} // namespace halograd::command
