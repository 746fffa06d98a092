#include "autotuner/sqlite.h"

#include <fmt/core.h>
#include <sqlite3.h>

#include "halograd/error.h"

namespace halograd::tuning {

Connection::Connection(std::filesystem::path path, bool create)
    : path_(std::move(path)), handle_(nullptr, sqlite3_close) {
  sqlite3* opened = nullptr;
  // Even a reader asks for write access, which it needs to roll back what a killed writer left.
  const int code = sqlite3_open_v2(std::filesystem::absolute(path_).c_str(), &opened,
                                   SQLITE_OPEN_READWRITE | (create ? SQLITE_OPEN_CREATE : 0), nullptr);
  handle_.reset(opened);
  check(code);
  sqlite3_busy_timeout(opened, 60'000);
}

void Connection::check(int code) const {
  if (code != SQLITE_OK) throw Error(fmt::format("{}: {}", path_.string(), sqlite3_errmsg(handle_.get())));
}

void Connection::execute(const std::string& sql) const {
  check(sqlite3_exec(handle_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

void Connection::transaction(const std::function<void()>& body) const {
  execute("BEGIN IMMEDIATE");
  try {
    body();
    execute("COMMIT");
  } catch (...) {
    sqlite3_exec(handle_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

void Connection::detach() {
  const auto file = std::move(handle_);
  sqlite3* memory = nullptr;
  const int code = sqlite3_open(":memory:", &memory);
  handle_.reset(memory);
  check(code);
  sqlite3_backup* backup = sqlite3_backup_init(memory, "main", file.get(), "main");
  if (backup == nullptr) check(SQLITE_ERROR);
  const int copied = sqlite3_backup_step(backup, -1);
  check(sqlite3_backup_finish(backup));
  if (copied != SQLITE_DONE) throw Error(fmt::format("{}: {}", path_.string(), sqlite3_errstr(copied)));
}

Statement::Statement(const Connection& connection, const std::string& sql)
    : connection_(connection), handle_(nullptr, sqlite3_finalize) {
  sqlite3_stmt* prepared = nullptr;
  connection.check(sqlite3_prepare_v2(connection.handle_.get(), sql.c_str(), -1, &prepared, nullptr));
  handle_.reset(prepared);
}

Statement& Statement::bind(const std::string& text) {
  connection_.check(sqlite3_bind_text(handle_.get(), ++bound_, text.c_str(), -1, SQLITE_TRANSIENT));
  return *this;
}

Statement& Statement::bind(int number) {
  connection_.check(sqlite3_bind_int(handle_.get(), ++bound_, number));
  return *this;
}

Statement& Statement::bind(std::optional<double> number) {
  ++bound_;
  connection_.check(number ? sqlite3_bind_double(handle_.get(), bound_, *number)
                           : sqlite3_bind_null(handle_.get(), bound_));
  return *this;
}

bool Statement::step() {
  const int code = sqlite3_step(handle_.get());
  connection_.check(code == SQLITE_ROW || code == SQLITE_DONE ? SQLITE_OK : code);
  return code == SQLITE_ROW;
}

int Statement::integer(int column) const { return sqlite3_column_int(handle_.get(), column); }

std::string Statement::text(int column) const {
  const unsigned char* value = sqlite3_column_text(handle_.get(), column);
  return value != nullptr ? reinterpret_cast<const char*>(value) : "";
}

std::optional<double> Statement::real(int column) const {
  if (sqlite3_column_type(handle_.get(), column) == SQLITE_NULL) return std::nullopt;
  return sqlite3_column_double(handle_.get(), column);
}

} // namespace halograd::tuning
