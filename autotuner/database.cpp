#include "autotuner/database.h"

#include <fmt/core.h>
#include <sqlite3.h>

#include "halograd/digest.h"
#include "halograd/error.h"

namespace halograd::tuning {
namespace {

using backend::Kernel;

constexpr int application_id = 0x48474442; // "HGDB"
constexpr int format_version = 1;

constexpr const char* schema = R"(
  CREATE TABLE IF NOT EXISTS kernels (
    digest TEXT PRIMARY KEY, type TEXT NOT NULL, shape TEXT NOT NULL, text TEXT NOT NULL) WITHOUT ROWID;
  CREATE TABLE IF NOT EXISTS measurements (
    kernel TEXT NOT NULL, target TEXT NOT NULL, threads INTEGER NOT NULL, processor TEXT NOT NULL, lowering INTEGER NOT NULL,
    schedule TEXT NOT NULL, seconds REAL, failure TEXT NOT NULL, taken TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP);
  CREATE INDEX IF NOT EXISTS measurements_by_kernel ON measurements (kernel, target, threads, processor, lowering);
  CREATE TABLE IF NOT EXISTS choices (
    kernel TEXT NOT NULL, target TEXT NOT NULL, threads INTEGER NOT NULL, processor TEXT NOT NULL, lowering INTEGER NOT NULL,
    schedule TEXT NOT NULL, seconds REAL NOT NULL,
    PRIMARY KEY (kernel, target, threads, processor, lowering)) WITHOUT ROWID;
)";

} // namespace

class Database::Statement {
public:
  Statement(const Database& database, const std::string& sql) : database_(database) {
    sqlite3_stmt* prepared = nullptr;
    database.check(sqlite3_prepare_v2(database.connection_.get(), sql.c_str(), -1, &prepared, nullptr));
    statement_.reset(prepared);
  }

  Statement& bind(const std::string& text) {
    return checked(sqlite3_bind_text(get(), ++bound_, text.c_str(), -1, SQLITE_TRANSIENT));
  }
  Statement& bind(int number) { return checked(sqlite3_bind_int(get(), ++bound_, number)); }
  Statement& bind(std::optional<double> number) {
    return checked(number ? sqlite3_bind_double(get(), ++bound_, *number) : sqlite3_bind_null(get(), ++bound_));
  }
  Statement& bind_key(const Kernel& kernel) {
    const backend::Target& target = database_.target_;
    return bind(digest(kernel.text()))
        .bind(target.halide)
        .bind(target.threads)
        .bind(target.processor)
        .bind(backend::lowering_version);
  }

  /// True while there is a row.
  bool step() {
    const int code = sqlite3_step(get());
    database_.check(code == SQLITE_ROW || code == SQLITE_DONE ? SQLITE_OK : code);
    return code == SQLITE_ROW;
  }
  int integer(int column) const { return sqlite3_column_int(get(), column); }
  std::string text(int column) const {
    const unsigned char* value = sqlite3_column_text(get(), column);
    return value != nullptr ? reinterpret_cast<const char*>(value) : "";
  }
  std::optional<double> real(int column) const {
    return sqlite3_column_type(get(), column) == SQLITE_NULL ? std::nullopt
                                                             : std::optional(sqlite3_column_double(get(), column));
  }

private:
  sqlite3_stmt* get() const { return statement_.get(); }
  Statement& checked(int code) {
    database_.check(code);
    return *this;
  }

  const Database& database_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement_{nullptr, sqlite3_finalize};
  int bound_ = 0;
};

Database::Database(std::filesystem::path path, backend::Target target, Mode mode)
    : path_(std::move(path)), target_(std::move(target)), connection_(nullptr, sqlite3_close) {
  if (mode == Mode::Read && !std::filesystem::exists(path_)) return;
  sqlite3* opened = nullptr;
  // Even a reader asks for write access, which it needs to roll back what a killed writer left.
  const int code = sqlite3_open_v2(std::filesystem::absolute(path_).c_str(), &opened,
                                   SQLITE_OPEN_READWRITE | (mode == Mode::Write ? SQLITE_OPEN_CREATE : 0), nullptr);
  connection_.reset(opened);
  check(code);
  sqlite3_busy_timeout(opened, 60'000);

  bool is_empty = false;
  {
    Statement header(*this, "SELECT (SELECT count(*) FROM sqlite_master), application_id, user_version "
                            "FROM pragma_application_id, pragma_user_version");
    header.step();
    is_empty = header.integer(0) == 0;
    if (!is_empty && header.integer(1) != application_id)
      throw Error(fmt::format("{}: this is not a tuning database", path_.string()));
    if (!is_empty && header.integer(2) > format_version) {
      throw Error(fmt::format("{}: it has database version {}, and this halograd reads up to {}", path_.string(),
                              header.integer(2), format_version));
    }
  }
  if (is_empty && mode == Mode::Read) connection_.reset();
  if (is_empty && mode == Mode::Write) {
    execute(fmt::format("BEGIN IMMEDIATE; {} PRAGMA application_id = {}; PRAGMA user_version = {}; COMMIT;", schema,
                        application_id, format_version)
                .c_str());
  }
}

void Database::check(int code) const {
  if (code != SQLITE_OK) throw Error(fmt::format("{}: {}", path_.string(), sqlite3_errmsg(connection_.get())));
}

void Database::execute(const char* sql) const {
  check(sqlite3_exec(connection_.get(), sql, nullptr, nullptr, nullptr));
}

void Database::record(const Kernel& kernel, const Measurement& measurement) {
  Statement(*this, "INSERT OR IGNORE INTO kernels VALUES (?, ?, ?, ?)")
      .bind(digest(kernel.text()))
      .bind(kernel.type())
      .bind(kernel.shape_text())
      .bind(kernel.text())
      .step();
  Statement(*this,
            "INSERT INTO measurements (kernel, target, threads, processor, lowering, schedule, seconds, failure) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?)")
      .bind_key(kernel)
      .bind(to_string(measurement.schedule))
      .bind(measurement.seconds)
      .bind(measurement.failure)
      .step();
}

void Database::choose(const Kernel& kernel, const backend::Schedule& schedule, double seconds) {
  Statement(*this, "INSERT OR REPLACE INTO choices VALUES (?, ?, ?, ?, ?, ?, ?)")
      .bind_key(kernel)
      .bind(to_string(schedule))
      .bind(std::optional(seconds))
      .step();
}

std::vector<Measurement> Database::select(const char* sql, const Kernel& kernel) const {
  std::vector<Measurement> found;
  if (!connection_) return found;
  Statement rows(*this, fmt::format(fmt::runtime(sql),
                                    "kernel = ? AND target = ? AND threads = ? AND processor = ? AND lowering = ?"));
  for (rows.bind_key(kernel); rows.step();) {
    const auto schedule = restore_schedule(kernel, target_, backend::parse_schedule(rows.text(0)));
    if (schedule) found.push_back({*schedule, rows.real(1), rows.text(2)});
  }
  return found;
}

std::vector<Measurement> Database::measurements(const Kernel& kernel) const {
  return select("SELECT schedule, seconds, failure FROM measurements WHERE {} ORDER BY rowid", kernel);
}

std::optional<Measurement> Database::choice(const Kernel& kernel) const {
  const std::vector<Measurement> found = select("SELECT schedule, seconds, '' FROM choices WHERE {}", kernel);
  return found.empty() ? std::nullopt : std::optional(found.front());
}

std::vector<backend::Schedule> Database::schedules(const backend::Plan& plan) const {
  std::vector<backend::Schedule> all;
  for (const Kernel& kernel : plan.kernels) {
    const std::optional<Measurement> chosen = choice(kernel);
    all.push_back(chosen ? chosen->schedule : default_schedule(kernel, target_));
  }
  return all;
}

} // namespace halograd::tuning
