#pragma once

// The tables of a tuning database, for the code that queries them. Every Error names the file.

#include <filesystem>
#include <functional>

#include <SQLiteCpp/SQLiteCpp.h>
#include <SQLiteCpp/VariadicBind.h>

#include "backends/kernel/kernel.h"
#include "halograd/error.h"

namespace halograd::tuning {

/// Opens a database at the current version. For writing, the file is made or upgraded. For reading it is left as it
/// is, and a missing file is an empty database.
std::unique_ptr<SQLite::Database> open_database(const std::filesystem::path& path, bool writing);

/// All that `body` writes is committed, or nothing is.
void transaction(SQLite::Database& database, const std::function<void()>& body);

/// Runs a statement with these values for its parameters, and visits each row. NaN is bound as NULL.
void query(const SQLite::Database& database, const std::string& sql, const auto& values,
           const std::function<void(SQLite::Statement&)>& visit = {}) try {
  SQLite::Statement rows(database, sql);
  std::apply([&](const auto&... each) { SQLite::bind(rows, each...); }, values);
  while (rows.executeStep()) visit(rows);
} catch (const SQLite::Exception& error) {
  throw Error(database.getFilename() + ": " + error.what());
}

inline std::optional<double> number_in(const SQLite::Column& column) {
  return column.isNull() ? std::nullopt : std::optional(column.getDouble());
}

/// Adds the kernel to its table, and returns the digest by which the other tables name it.
std::string add_kernel(const SQLite::Database& database, const backend::Kernel& kernel);

/// Takes the five columns of the key, and then the schedule, seconds, failure, source and repeat.
inline constexpr const char* insert_measurement =
    "INSERT INTO measurements (kernel, target, threads, processor, lowering, schedule, seconds, failure, source, "
    "repeat) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";

} // namespace halograd::tuning
