// The commands that gather records and move them.

#include "apps/command/console.h"
#include "apps/command/session.h"
#include "autotuner/corpus/collector.h"
#include "autotuner/exchange.h"
#include "autotuner/statistics.h"

namespace halograd::command {

void model_collect(const Options& options, Result& result) {
  const double deadline = tuning::now() + options.seconds.value_or(INFINITY);
  std::vector<backend::Target> targets;
  for (const std::string& name : options.targets) {
    if (!targets.emplace_back(backend::make_target(name, options.threads)).runs_here)
      throw Error(fmt::format("this processor cannot run code for {}, so nothing can be measured for it here", name));
  }
  if (targets.empty()) targets = tuning::target_configurations(options.threads);
  using tuning::Family;
  const Family family = options.sparse ? Family::Sparse : options.large ? Family::Large : Family::Dense;
  defer_interrupts();
  ProgressLine line;
  const auto show = [&](const tuning::CollectReport& report) {
    if (line.is_due())
      line.show(fmt::format("{} of {} kernels, {} records", report.kernels, options.kernels, report.records));
  };
  const tuning::CollectReport report = tuning::collect(
      options.database, targets,
      {options.kernels, options.seed, family, [&] { return interrupted() || tuning::now() > deadline; }, show});
  result.json = {{"kernels", report.kernels},
                 {"records", report.records},
                 {"measured", report.measured},
                 {"interrupted", interrupted()}};
  result.line("{} of {} kernels are in {}, with {} records; {} were measured now{}", report.kernels, options.kernels,
              options.database, report.records, report.measured,
              report.kernels < options.kernels ? ". The same command goes on from here" : "");
}

void model_export(const Options& options, Result& result) {
  check_writable(options.output);
  const std::size_t count = tuning::export_records(options.database, options.output);
  result.json = {{"records", count}};
  result.line("{} records are in {}", count, options.output);
}

void model_import(const Options& options, Result& result) {
  const tuning::ImportReport report = tuning::import_records(options.database, options.records);
  result.json = {{"added", report.added}, {"known", report.known}};
  result.line("{} records were added to {}, which had {} of them already", report.added, options.database,
              report.known);
}

} // namespace halograd::command
