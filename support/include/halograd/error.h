#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace halograd {

/// A mistake in what the user wrote or supplied. The message names the cause.
class Error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// A broken invariant, which is a bug in halograd.
class InternalError : public std::logic_error {
public:
  explicit InternalError(const std::string& what) : std::logic_error("internal error: " + what) {}
};

/// A line of the user's source. As a default argument, `here()` is the line of the call.
struct Location {
  const char* file = "";
  int line = 0;

  static constexpr Location here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }
};

/// Names the operator being built, for `fail`. The outermost scope wins, so that an error deep inside a
/// layer points at the line that called the layer.
class OperatorScope {
public:
  /// With an empty `where`, errors start with the name alone.
  OperatorScope(std::string_view name, Location where);
  OperatorScope(const OperatorScope&) = delete;
  OperatorScope& operator=(const OperatorScope&) = delete;
  ~OperatorScope();

  /// "file:line: operator", or empty outside any scope.
  static const std::string& current();

private:
  bool outermost_;
};

/// Throws an Error that starts with the current operator and source line.
[[noreturn]] void fail(const std::string& message);

} // namespace halograd
