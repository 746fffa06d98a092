#include "autotuner/store/exchange.h"

#include <set>

#include <fmt/core.h>

#include "autotuner/hardware/hardware.h"
#include "autotuner/store/database_file.h"
#include "autotuner/store/description.h"
#include "costmodel/records/fields_json.h"
#include "halograd/error.h"
#include "support/digest.h"
#include "support/gzip.h"

namespace halograd::tuning {
namespace {

cost::Context context_of(const Origin& origin, const std::string& hardware) {
  return {hardware.empty() ? describe_hardware(filed_target(origin.target, origin.threads, origin.processor, {}))
                           : cost::parse_fields(hardware),
          task_summary(backend::parse_kernel(origin.kernel)), origin.fields()};
}

std::size_t append_measurements(const SQLite::Database& file, std::string& text) {
  // The records of one pool stand together, which compresses well.
  constexpr const char* sql = R"(
    SELECT text, target, threads, processor, lowering, hardware, schedule, seconds, repeat, failure, source
    FROM measurements JOIN kernels ON kernel = digest LEFT JOIN machines USING (target, threads, processor)
    ORDER BY kernel, target, threads, processor, lowering, measurements.rowid)";
  std::size_t count = 0;
  cost::Context context;
  query(file, sql, std::tuple(), [&](SQLite::Statement& row) {
    const auto origin = row.getColumns<Origin, 5>();
    if (origin.fields() != context.origin) context = context_of(origin, row.getColumn(5));
    text +=
        cost::record_text(context, {to_fields(backend::parse_schedule(row.getColumn(6))), number_in(row.getColumn(7)),
                                    number_in(row.getColumn(8)), row.getColumn(9), row.getColumn(10)});
    text += '\n';
    ++count;
  });
  return count;
}

/// Each trial is a pool of two records, since its times are of the kernels that it changed in one step.
std::size_t append_plan_trials(const SQLite::Database& file, std::string& text) {
  constexpr const char* sql = R"(
    SELECT hardware, subject, description, decision, value_before, seconds_before, value, seconds, task, processor
    FROM plan_trials JOIN machines USING (target, threads, processor) ORDER BY plan_trials.rowid)";
  std::size_t count = 0;
  query(file, sql, std::tuple(), [&](SQLite::Statement& row) {
    const auto word = [&](int column) { return row.getColumn(column).getString(); };
    cost::Context context{cost::parse_fields(word(0)), cost::parse_fields(word(8))};
    if (context.task.empty())
      context.task = {{"type", "plan"}};
    else
      context.task.push_back({"processor", word(9)});
    context.task.insert(context.task.end(), {{"subject", word(1)},
                                             {"description", word(2)},
                                             {"trial", fmt::format("{} from {} to {}", word(3), word(4), word(6))}});
    for (const int column : {4, 6}) {
      if (row.getColumn(column + 1).getDouble() <= 0) continue; // the plan had no such kernels
      text += cost::record_text(
                  context, {{{word(3), row.getColumn(column).getDouble()}}, row.getColumn(column + 1).getDouble()}) +
              "\n";
      ++count;
    }
  });
  return count;
}

class Importer {
public:
  explicit Importer(const SQLite::Database& file) : file_(file) {}

  /// False if the database has it already.
  bool add(const cost::Context& context, const cost::Trial& trial, const std::string& line) {
    if (!context.origin.empty()) return add_measurement(context, trial);
    const std::string keys_sorted = nlohmann::json::parse(line).dump();
    query(file_, "INSERT OR IGNORE INTO records VALUES (?, ?)", std::tuple(digest(keys_sorted), line));
    return file_.getChanges() > 0;
  }

private:
  auto machine_key() const { return std::tuple(origin_.target, origin_.threads, origin_.processor); }
  auto key(const auto&... more) const {
    return std::tuple_cat(std::tuple(kernel_), machine_key(), std::tuple(origin_.lowering, more...));
  }

  /// The hardware that is already filed under the origin's processor string: this machine's, or the database's.
  cost::Fields hardware_of_same_name() const {
    if (const backend::Target local = backend::make_target(origin_.target); local.processor == origin_.processor)
      return describe_hardware(local);
    cost::Fields found;
    query(file_, "SELECT hardware FROM machines WHERE target = ? AND threads = ? AND processor = ?", machine_key(),
          [&](SQLite::Statement& row) { found = cost::parse_fields(row.getColumn(0).getString()); });
    return found;
  }

  void enter_pool(const cost::Context& context) {
    origin_ = Origin::from(context.origin);
    origin_.processor = distinct_processor(origin_.processor, context.hardware, hardware_of_same_name());
    kernel_ = add_kernel(file_, backend::parse_kernel(origin_.kernel));
    if (!context.hardware.empty()) {
      query(file_, "INSERT OR IGNORE INTO machines VALUES (?, ?, ?, ?)",
            std::tuple_cat(machine_key(), std::tuple(cost::fields_text(context.hardware))));
    }
    pool_ = context;
    known_.clear();
    constexpr const char* sql = R"(
      SELECT schedule, seconds FROM measurements
      WHERE kernel = ? AND target = ? AND threads = ? AND processor = ? AND lowering = ?)";
    query(file_, sql, key(), [&](SQLite::Statement& row) {
      known_.emplace(cost::key_of(to_fields(backend::parse_schedule(row.getColumn(0)))), number_in(row.getColumn(1)));
    });
  }

  bool add_measurement(const cost::Context& context, const cost::Trial& trial) {
    if (context.origin != pool_.origin || context.hardware != pool_.hardware) enter_pool(context);
    if (!known_.emplace(cost::key_of(trial.schedule), trial.seconds).second) return false;
    query(file_, insert_measurement,
          key(to_string(to_schedule(trial.schedule)), trial.seconds.value_or(NAN), trial.failure, trial.source,
              trial.repeat.value_or(NAN)));
    return true;
  }

  const SQLite::Database& file_;
  cost::Context pool_; ///< of the last record, with its origin and its kernel's digest
  Origin origin_{};
  std::string kernel_;
  std::set<std::pair<std::string, std::optional<double>>> known_; ///< that pool's schedules and times
};

} // namespace

std::size_t export_records(const std::filesystem::path& database, const std::filesystem::path& file) {
  if (!std::filesystem::exists(database)) throw Error(fmt::format("{}: there is no such database", database.string()));
  std::string text;
  const auto tables = open_database(database, false);
  std::size_t count = append_measurements(*tables, text);
  count += append_plan_trials(*tables, text);
  query(*tables, "SELECT line FROM records ORDER BY rowid", std::tuple(), [&](SQLite::Statement& row) {
    text += row.getColumn(0).getString() + "\n";
    ++count;
  });
  if (count == 0) throw Error(fmt::format("{}: it holds no records", database.string()));
  write_text(file, text);
  return count;
}

ImportReport import_records(const std::filesystem::path& database, const std::vector<std::string>& files) {
  ImportReport report;
  const auto tables = open_database(database, true);
  Importer importer(*tables);
  const auto add = [&](cost::Context&& context, cost::Trial&& trial, std::string_view line) {
    ++(importer.add(context, trial, std::string(line)) ? report.added : report.known);
  };
  transaction(*tables, [&] {
    for (const std::string& file : files) cost::for_each_record(file, cost::Timings::Required, add);
  });
  return report;
}

} // namespace halograd::tuning
