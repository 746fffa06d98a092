#include "autotuner/database_file.h"

#include <array>

#include <fmt/core.h>

#include "halograd/digest.h"
#include "halograd/error.h"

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
)"};
constexpr int format_version = upgrades.size();

int version_of(const Connection& connection, const std::filesystem::path& path) {
  Statement header(connection, "SELECT (SELECT count(*) FROM sqlite_master), application_id, user_version "
                               "FROM pragma_application_id, pragma_user_version");
  header.step();
  if (header.integer(0) == 0) return 0;
  if (header.integer(1) != application_id || header.integer(2) < 1)
    throw Error(fmt::format("{}: this is not a tuning database", path.string()));
  if (header.integer(2) > format_version) {
    throw Error(fmt::format("{}: it has database version {}, and this halograd reads up to {}", path.string(),
                            header.integer(2), format_version));
  }
  return header.integer(2);
}

} // namespace

std::optional<Connection> open_database(const std::filesystem::path& path, bool writing) {
  if (!writing && !std::filesystem::exists(path)) return std::nullopt;
  Connection connection(path, writing);
  const int found = version_of(connection, path);
  if (found == format_version) return connection;
  if (!writing && found == 0) return std::nullopt;
  if (!writing) connection.detach();
  connection.transaction([&] {
    // Another process may have upgraded it since.
    for (int version = version_of(connection, path); version < format_version; ++version)
      connection.execute(upgrades.at(version));
    connection.execute(
        fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}", application_id, format_version));
  });
  return connection;
}

std::string add_kernel(const Connection& connection, const backend::Kernel& kernel) {
  const std::string text = kernel.text();
  std::string name = digest(text);
  Statement(connection, "INSERT OR IGNORE INTO kernels VALUES (?, ?, ?, ?)")
      .bind(name)
      .bind(kernel.type())
      .bind(kernel.shape_text())
      .bind(text)
      .step();
  return name;
}

} // namespace halograd::tuning
