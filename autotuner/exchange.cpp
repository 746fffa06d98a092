#include "autotuner/exchange.h"

#include <set>

#include <fmt/core.h>

#include "autotuner/database_file.h"
#include "autotuner/description.h"
#include "autotuner/hardware.h"
#include "costmodel/fields_json.h"
#include "costmodel/text_file.h"
#include "halograd/digest.h"
#include "halograd/error.h"

namespace halograd::tuning {
namespace {

cost::Context context_of(const Origin& origin, const std::string& hardware) {
  return {hardware.empty() ? describe_hardware(filed_target(origin.target, origin.threads, origin.processor, {}))
                           : cost::parse_fields(hardware),
          task_summary(backend::parse_kernel(origin.kernel)), origin.fields()};
}

std::size_t append_measurements(const Connection& connection, std::string& text) {
  // The records of one pool stand together, which compresses well.
  Statement rows(connection, R"(
    SELECT text, target, threads, processor, lowering, hardware, schedule, seconds, repeat, failure, source
    FROM measurements JOIN kernels ON kernel = digest LEFT JOIN machines USING (target, threads, processor)
    ORDER BY kernel, target, threads, processor, lowering, measurements.rowid)");
  std::size_t count = 0;
  for (cost::Context context; rows.step(); ++count) {
    const Origin origin{rows.text(0), rows.text(1), rows.integer(2), rows.text(3), rows.integer(4)};
    if (origin.fields() != context.origin) context = context_of(origin, rows.text(5));
    text += cost::record_text(context, {to_fields(backend::parse_schedule(rows.text(6))), rows.real(7), rows.real(8),
                                        rows.text(9), rows.text(10)});
    text += '\n';
  }
  return count;
}

class Importer {
public:
  explicit Importer(const Connection& connection) : connection_(connection) {}

  /// False if the database has it already.
  bool add(const cost::Context& context, const cost::Trial& trial, const std::string& line) {
    if (!context.origin.empty()) return add_measurement(context, trial);
    const std::string keys_sorted = nlohmann::json::parse(line).dump();
    Statement(connection_, "INSERT OR IGNORE INTO records VALUES (?, ?)").bind(digest(keys_sorted)).bind(line).step();
    Statement changes(connection_, "SELECT changes()");
    return changes.step() && changes.integer(0) > 0;
  }

private:
  /// The hardware that already goes by the origin's processor string: in the database, or here.
  cost::Fields namesake(const Origin& origin) const {
    Statement row(connection_, "SELECT hardware FROM machines WHERE target = ? AND threads = ? AND processor = ?");
    const backend::Target local = backend::make_target(origin.target);
    if (local.processor == origin.processor) return describe_hardware(local);
    return row.bind(origin.target).bind(origin.threads).bind(origin.processor).step() ? cost::parse_fields(row.text(0))
                                                                                      : cost::Fields();
  }

  void enter_pool(const cost::Context& context) {
    origin_ = Origin::from(context.origin);
    origin_.processor = distinct_processor(origin_.processor, context.hardware, namesake(origin_));
    kernel_ = add_kernel(connection_, backend::parse_kernel(origin_.kernel));
    Statement machine(connection_, "INSERT OR IGNORE INTO machines VALUES (?, ?, ?, ?)");
    machine.bind(origin_.target)
        .bind(origin_.threads)
        .bind(origin_.processor)
        .bind(cost::fields_text(context.hardware));
    if (!context.hardware.empty()) machine.step();
    pool_ = context;
    known_.clear();
    Statement rows(connection_, R"(
      SELECT schedule, seconds FROM measurements
      WHERE kernel = ? AND target = ? AND threads = ? AND processor = ? AND lowering = ?)");
    for (bind_pool(rows); rows.step();)
      known_.emplace(cost::key_of(to_fields(backend::parse_schedule(rows.text(0)))), rows.real(1));
  }

  Statement& bind_pool(Statement& statement) const {
    return statement.bind(kernel_)
        .bind(origin_.target)
        .bind(origin_.threads)
        .bind(origin_.processor)
        .bind(origin_.lowering);
  }

  bool add_measurement(const cost::Context& context, const cost::Trial& trial) {
    if (context.origin != pool_.origin || context.hardware != pool_.hardware) enter_pool(context);
    if (!known_.emplace(cost::key_of(trial.schedule), trial.seconds).second) return false;
    Statement insert(connection_, R"(
      INSERT INTO measurements (kernel, target, threads, processor, lowering, schedule, seconds, failure, source, repeat)
      VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?))");
    bind_pool(insert)
        .bind(to_string(to_schedule(trial.schedule)))
        .bind(trial.seconds)
        .bind(trial.failure)
        .bind(trial.source)
        .bind(trial.repeat)
        .step();
    return true;
  }

  const Connection& connection_;
  cost::Context pool_; ///< of the last record, with its origin and its kernel's digest
  Origin origin_{};
  std::string kernel_;
  std::set<std::pair<std::string, std::optional<double>>> known_; ///< that pool's schedules and times
};

} // namespace

std::size_t export_records(const std::filesystem::path& database, const std::filesystem::path& file) {
  if (!std::filesystem::exists(database)) throw Error(fmt::format("{}: there is no such database", database.string()));
  std::string text;
  std::size_t count = 0;
  if (const std::optional<Connection> connection = open_database(database, false)) {
    count = append_measurements(*connection, text);
    for (Statement rows(*connection, "SELECT line FROM records ORDER BY rowid"); rows.step(); ++count)
      text += rows.text(0) + "\n";
  }
  if (count == 0) throw Error(fmt::format("{}: it holds no records", database.string()));
  cost::write_text(file, text);
  return count;
}

ImportReport import_records(const std::filesystem::path& database, const std::vector<std::string>& files) {
  ImportReport report;
  if (const std::optional<Connection> connection = open_database(database, true)) {
    Importer importer(*connection);
    const auto add = [&](cost::Context&& context, cost::Trial&& trial, std::string_view line) {
      ++(importer.add(context, trial, std::string(line)) ? report.added : report.known);
    };
    connection->transaction([&] {
      for (const std::string& file : files) cost::for_each_record(file, cost::Timings::Required, add);
    });
  }
  return report;
}

} // namespace halograd::tuning
