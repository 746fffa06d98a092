#include "apps/command/chosen_schedules.h"
#include "apps/command/console.h"
#include "backends/cache.h"
#include "backends/process.h"
#include "halograd/files.h"

namespace halograd::command {

void schedules(const Options& options, Result& result) {
  check_writable(options.output);
  Session session(options, options.steps.front());
  session.make_plan();
  // A parallel build may add several machines to one file at once.
  const backend::FileLock lock(backend::cache_folder() / "schedules.lock");
  tuning::ScheduleFile file;
  if (std::filesystem::is_regular_file(options.output) && !std::filesystem::is_empty(options.output))
    file = tuning::ScheduleFile(options.output);
  file.revive(session.plan, session.target);
  if (!std::filesystem::exists(options.database))
    fmt::print(stderr, "warning: there is no {}; --db names the database that 'tune' wrote\n", options.database);
  const tuning::Database database(options.database, session.target, tuning::Database::Mode::Read);
  // The file may be all that is left of a tuning, as in a fresh clone.
  const ChosenSchedules chosen = choose_schedules(session, file);
  std::vector<bool> measured;
  for (const ChosenSchedules::Origin origin : chosen.origins)
    measured.push_back(origin == ChosenSchedules::Origin::Tuned);
  const std::vector<std::string> fates = file.set(session.hardware(database), session.plan, chosen.schedules, measured);
  write_file(options.output, file.text());
  for (const std::string& fate : fates) fmt::print(stderr, "warning: {}\n", fate);
  const auto tuned = std::ranges::count(chosen.origins, ChosenSchedules::Origin::Tuned);
  const auto kept = std::ranges::count(chosen.origins, ChosenSchedules::Origin::File);
  result.json = {{"kernels", chosen.schedules.size()}, {"tuned", tuned}, {"kept", kept}};
  result.line("{}: {} kernels for {} with {} threads, {} of them tuned{}", options.output, chosen.schedules.size(),
              session.target.halide, session.target.threads, tuned,
              kept > 0 ? fmt::format(" and {} kept as the file had them", kept) : "");
}

} // namespace halograd::command
