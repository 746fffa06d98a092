#pragma once

// SQLite with owners and exceptions. Every Error names the file.

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

struct sqlite3;
struct sqlite3_stmt;

namespace halograd::tuning {

class Connection {
public:
  /// With `create`, a file that does not exist is made.
  Connection(std::filesystem::path path, bool create);

  void execute(const std::string& sql) const;
  /// All that `body` writes is committed, or nothing is.
  void transaction(const std::function<void()>& body) const;
  /// Goes on with a copy in memory, so that changes do not reach the file.
  void detach();

private:
  friend class Statement;

  void check(int code) const;

  std::filesystem::path path_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
};

class Statement {
public:
  Statement(const Connection& connection, const std::string& sql);

  /// Each call fills the next parameter.
  Statement& bind(const std::string& text);
  Statement& bind(int number);
  Statement& bind(std::optional<double> number);

  /// True while there is a row.
  bool step();
  int integer(int column) const;
  std::string text(int column) const;
  std::optional<double> real(int column) const;

private:
  const Connection& connection_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> handle_;
  int bound_ = 0;
};

} // namespace halograd::tuning
