#include "autotuner/store/database_file.h"

#include <array>

#include <SQLiteCpp/Backup.h>
#include <fmt/core.h>

#include "support/digest.h"

namespace halograd::tuning {
namespace {

constexpr int application_id = 0x48474442; // "HGDB"

/// What turns version i into version i + 1. An empty file has version 0.
constexpr std::array upgrades = {
    R"(
  CREATE TABLE kernels (
    digest TEXT PRIMARY KEY, type TEXT NOT NULL, shape TEXT NOT NULL, text TEXT NOT NULL) WITHOUT ROWID;
  CREATE TABLE measurements (
    kernel TEXT NOT NULL, target TEXT NOT NULL, threads INTEGER NOT NULL, processor TEXT NOT NULL, lowering INTEGER NOT NULL,
    schedule TEXT NOT NULL, seconds REAL, failure TEXT NOT NULL, taken TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP);
  CREATE INDEX measurements_by_kernel ON measurements (kernel, target, threads, processor, lowering);
  CREATE TABLE choices (
    kernel TEXT NOT NULL, target TEXT NOT NULL, threads INTEGER NOT NULL, processor TEXT NOT NULL, lowering INTEGER NOT NULL,
    schedule TEXT NOT NULL, seconds REAL NOT NULL,
    PRIMARY KEY (kernel, target, threads, processor, lowering)) WITHOUT ROWID;
)",
    R"(
  ALTER TABLE measurements ADD COLUMN source TEXT NOT NULL DEFAULT '';
  ALTER TABLE measurements ADD COLUMN repeat REAL;
  DROP INDEX measurements_by_kernel;
  CREATE INDEX measurements_by_schedule ON measurements (kernel, target, threads, processor, lowering, schedule);
  CREATE TABLE predictions (
    kernel TEXT NOT NULL, target TEXT NOT NULL, threads INTEGER NOT NULL, processor TEXT NOT NULL, lowering INTEGER NOT NULL,
    schedule TEXT NOT NULL, seconds REAL NOT NULL,
    PRIMARY KEY (kernel, target, threads, processor, lowering)) WITHOUT ROWID;
  CREATE TABLE machines (
    target TEXT NOT NULL, threads INTEGER NOT NULL, processor TEXT NOT NULL, hardware TEXT NOT NULL,
    PRIMARY KEY (target, threads, processor)) WITHOUT ROWID;
  CREATE TABLE records (digest TEXT NOT NULL UNIQUE, line TEXT NOT NULL);
)",
    R"(
  CREATE TABLE tunings (
    kernel TEXT NOT NULL, target TEXT NOT NULL, threads INTEGER NOT NULL, processor TEXT NOT NULL, lowering INTEGER NOT NULL,
    step TEXT NOT NULL, entry INTEGER NOT NULL,
    PRIMARY KEY (kernel, target, threads, processor, lowering, step, entry)) WITHOUT ROWID;
)",
    R"(
  CREATE TABLE plan_trials (
    subject TEXT NOT NULL, target TEXT NOT NULL, threads INTEGER NOT NULL, processor TEXT NOT NULL, lowering INTEGER NOT NULL,
    description TEXT NOT NULL, decision TEXT NOT NULL, value INTEGER NOT NULL, seconds REAL NOT NULL,
    value_before INTEGER NOT NULL, seconds_before REAL NOT NULL, is_kept INTEGER NOT NULL,
    taken TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP);
)",
    R"(
  ALTER TABLE plan_trials ADD COLUMN task TEXT NOT NULL DEFAULT '{}';
  CREATE TABLE plan_predictions (
    subject TEXT NOT NULL, target TEXT NOT NULL, threads INTEGER NOT NULL, processor TEXT NOT NULL, lowering INTEGER NOT NULL,
    decision TEXT NOT NULL, value INTEGER NOT NULL,
    PRIMARY KEY (subject, target, threads, processor, lowering, decision)) WITHOUT ROWID;
)"};
constexpr int format_version = upgrades.size();

int version_of(const SQLite::Database& database) {
  SQLite::Statement header(database, "SELECT (SELECT count(*) FROM sqlite_master), application_id, user_version "
                                     "FROM pragma_application_id, pragma_user_version");
  header.executeStep();
  const int version = header.getColumn(2);
  if (header.getColumn(0).getInt() == 0) return 0;
  if (header.getColumn(1).getInt() != application_id || version < 1)
    throw SQLite::Exception("this is not a tuning database");
  if (version > format_version) {
    throw SQLite::Exception(
        fmt::format("it has database version {}, and this halograd reads up to {}", version, format_version));
  }
  return version;
}

} // namespace

std::unique_ptr<SQLite::Database> open_database(const std::filesystem::path& path, bool writing) try {
  constexpr int lock_wait_ms = 60'000;
  // Even a reader asks for write access, which it needs to roll back what a killed writer left.
  const int flags = SQLite::OPEN_READWRITE | (writing ? SQLite::OPEN_CREATE : 0);
  const std::string name = writing || std::filesystem::exists(path) ? std::filesystem::absolute(path) : ":memory:";
  auto database = std::make_unique<SQLite::Database>(name, flags, lock_wait_ms);
  const int found = version_of(*database);
  if (found == format_version) return database;
  if (!writing) { // the upgrade must not reach the file
    auto copy = std::make_unique<SQLite::Database>(":memory:", flags);
    if (found > 0) SQLite::Backup(*copy, *database).executeStep();
    database = std::move(copy);
  }
  transaction(*database, [&] {
    // Another process may have upgraded it since.
    for (int version = version_of(*database); version < format_version; ++version) database->exec(upgrades.at(version));
    database->exec(fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}", application_id, format_version));
  });
  return database;
} catch (const SQLite::Exception& error) {
  throw Error(fmt::format("{}: {}", path.string(), error.what()));
}

void transaction(SQLite::Database& database, const std::function<void()>& body) try {
  SQLite::Transaction whole(database, SQLite::TransactionBehavior::IMMEDIATE);
  body();
  whole.commit();
} catch (const SQLite::Exception& error) {
  throw Error(fmt::format("{}: {}", database.getFilename(), error.what()));
}

std::string add_kernel(const SQLite::Database& database, const backend::Kernel& kernel) {
  const std::string text = kernel.text();
  std::string name = digest(text);
  query(database, "INSERT OR IGNORE INTO kernels VALUES (?, ?, ?, ?)",
        std::tuple(name, kernel.type(), kernel.shape_text(), text));
  return name;
}

} // namespace halograd::tuning
