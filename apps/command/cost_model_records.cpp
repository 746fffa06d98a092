// The commands that gather records and move them.

#include "apps/command/commands.h"
#include "autotuner/corpus/collector.h"
#include "autotuner/store/exchange.h"
#include "support/files.h"
#include "support/statistics.h"

namespace halograd::command {
namespace {

struct CollectOptions {
  std::string database = default_database;
  int kernels = 500;
  bool large = false;
  bool sparse = false;
  bool for_tests = false;
  std::string guide = "none";
  std::string cost_model;
  std::optional<double> seconds;
  std::uint64_t seed = 0;
  std::vector<std::string> targets;
  int threads = 0;
};

struct ExchangeOptions {
  std::string database = default_database;
  std::string output;               ///< of an export
  std::vector<std::string> records; ///< of an import
};

void model_collect(const CollectOptions& options, Result& result) {
  const double deadline = now() + options.seconds.value_or(INFINITY);
  std::vector<backend::Target> targets;
  for (const std::string& name : options.targets) {
    if (!targets.emplace_back(backend::make_target(name, options.threads)).runs_here)
      throw Error(fmt::format("this processor cannot run code for {}, so nothing can be measured for it here", name));
  }
  if (targets.empty()) targets = tuning::target_configurations(options.threads);
  using tuning::Family;
  const Family family = options.sparse ? Family::Sparse : options.large ? Family::Large : Family::Dense;
  std::optional<cost::CostModel> cost_model;
  if (options.guide == "model") cost_model = load_cost_model(options.cost_model);
  defer_interrupts();
  ProgressLine line;
  const auto show = [&](const tuning::CollectReport& report) {
    line.show("{} of {} kernels, {} records", report.kernels, options.kernels, report.records);
  };
  const tuning::CollectReport report =
      tuning::collect(options.database, targets,
                      {options.kernels, options.seed, family, options.for_tests, cost_model ? &*cost_model : nullptr,
                       [&] { return interrupted() || now() > deadline; }, show});
  result.json = {{"kernels", report.kernels},
                 {"records", report.records},
                 {"measured", report.measured},
                 {"plans_tried", report.plan_trials},
                 {"interrupted", interrupted()}};
  result.line("{} of {} kernels are in {}, with {} records; {} were measured now{}", report.kernels, options.kernels,
              options.database, report.records, report.measured,
              report.kernels < options.kernels ? ". The same command goes on from here" : "");
}

void model_export(const ExchangeOptions& options, Result& result) {
  check_writable(options.output);
  const std::size_t count = tuning::export_records(options.database, options.output);
  result.json = {{"records", count}};
  result.line("{} records are in {}", count, options.output);
}

void model_import(const ExchangeOptions& options, Result& result) {
  const tuning::ImportReport report = tuning::import_records(options.database, options.records);
  result.json = {{"added", report.added}, {"known", report.known}};
  result.line("{} records were added to {}, which had {} of them already", report.added, options.database,
              report.known);
}

} // namespace

void declare_model_collect(Flags& flags) {
  CollectOptions& options = flags.runs(model_collect);
  add_database(flags, options.database, DatabaseUse::Write);
  flags.option("--kernels", options.kernels, "How many kernels, counting those of earlier runs")
      ->capture_default_str()
      ->check(at_least(1));
  flags.flag("--large", options.large, "Layers of real size, in place of small models");
  flags.flag("--sparse", options.sparse, "Only kernels that look up, merge and update rows of tables")
      ->excludes("--large");
  flags.text("--guide", options.guide, "What proposes most schedules; none is chance and evolution")
      ->capture_default_str()
      ->check(CLI::IsMember({"model", "none"}));
  add_cost_model(flags, options.cost_model);
  flags.flag("--for-tests", options.for_tests, "Pools that 'model eval' can test on, each timed twice")
      ->excludes("--guide");
  add_time(flags, options.seconds, "Stop after this long, such as 30m");
  flags.option("--seed", options.seed, "Which family")->capture_default_str();
  flags.text("--target", options.targets, "Halide targets [host, and each narrower vector width]");
  add_threads(flags, options.threads);
}

void declare_model_export(Flags& flags) {
  ExchangeOptions& options = flags.runs(model_export);
  add_database(flags, options.database, DatabaseUse::Read);
  flags.output("-o,--output,--out,file", options.output, "The file to write; gzipped if it ends in .gz")->required();
}

void declare_model_import(Flags& flags) {
  ExchangeOptions& options = flags.runs(model_import);
  add_database(flags, options.database, DatabaseUse::Write);
  flags.input("--records,files", options.records, "JSON Lines, plain or gzipped", "the records")->required();
}

} // namespace halograd::command
