#include "apps/command/console.h"
#include "apps/command/session.h"
#include "backends/library/library.h"

namespace halograd::command {

void compile(const Options& options, Result& result) {
  Session session(options, options.steps.front());
  session.make_plan();
  const tuning::Database database(options.database, session.target, tuning::Database::Mode::Read);
  const std::vector<backend::Kernel>& kernels = session.plan.kernels;
  const auto tuned = std::count_if(kernels.begin(), kernels.end(),
                                   [&](const auto& kernel) { return database.choice(kernel).has_value(); });
  const auto predicted = std::count_if(kernels.begin(), kernels.end(), [&](const auto& kernel) {
    return !database.choice(kernel) && database.prediction(kernel);
  });
  const backend::Library library =
      write_library(session.plan, database.schedules(session.plan), session.target, options.output, options.name);
  result.json = {{"files", library.files},
                 {"arena_bytes", library.arena_bytes},
                 {"kernels", kernels.size()},
                 {"tuned", tuned},
                 {"predicted", predicted}};
  result.line("{} and {}: {} kernels, {} of them tuned{}; arena {}", library.files[0].string(),
              library.files[1].filename().string(), kernels.size(), tuned,
              predicted > 0 ? fmt::format(" and {} chosen by the cost model", predicted) : "",
              size_text(static_cast<double>(library.arena_bytes)));
}

} // namespace halograd::command
