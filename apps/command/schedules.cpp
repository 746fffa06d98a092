#include "apps/command/commands.h"
#include "backends/link/cache.h"
#include "support/files.h"
#include "support/process.h"

namespace halograd::command {
namespace {

struct SchedulesOptions : SessionOptions {
  std::string output;
};

void schedules(const SchedulesOptions& options, Result& result) {
  check_writable(options.output);
  Session session(options);

  // A parallel build may add several machines to one file at once.
  const FileLock lock(backend::cache_folder() / "schedules.lock");
  tuning::ScheduleFile file;
  if (std::filesystem::is_regular_file(options.output) && !std::filesystem::is_empty(options.output))
    file = tuning::ScheduleFile(options.output);
  session.make_plan({}, file);
  file.revive(session.plan, session.machine.target);
  if (!std::filesystem::exists(options.machine.database))
    warn("there is no {}; --db names the database that 'tune' wrote", options.machine.database);
  const tuning::Database database(options.machine.database, session.machine.target, tuning::Database::Mode::Read);
  // Without a database, as in a fresh clone, the file's own schedules stay.
  const ChosenSchedules chosen = session.choose_schedules(file);
  std::vector<bool> measured;
  for (const Origin origin : chosen.origins) measured.push_back(origin == Origin::Tuned);
  const std::vector<std::string> warnings =
      file.set(session.machine.hardware(database), session.plan, chosen.schedules, measured);
  write_file(options.output, file.text());
  for (const std::string& warning : warnings) warn("{}", warning);
  const auto tuned = std::ranges::count(chosen.origins, Origin::Tuned);
  const auto kept = std::ranges::count(chosen.origins, Origin::File);
  result.json = {{"kernels", chosen.schedules.size()}, {"tuned", tuned}, {"kept", kept}};
  result.line("{}: {} kernels for {} with {} threads, {} of them tuned{}", options.output, chosen.schedules.size(),
              session.machine.target.halide, session.machine.target.threads, tuned,
              kept > 0 ? fmt::format(" and {} kept as the file had them", kept) : "");
}

} // namespace

void declare_schedules(Flags& flags) {
  SchedulesOptions& options = flags.runs(schedules);
  options.machine.is_for_shipping = options.machine.takes_any_system = true;
  add_step_flags(flags, options, DatabaseUse::Read);
  flags.output("-o,--output", options.output, "The file to write; other machines' schedules in it stay")->required();
  add_single_threaded(flags, options.machine)->excludes("--threads");
  add_ranks(flags, options.step);
}

} // namespace halograd::command
