#include "halograd/error.h"

#include <fmt/core.h>

namespace halograd {
namespace {
thread_local std::string current_operator;
}

OperatorScope::OperatorScope(std::string_view name, Location where) : outermost_(current_operator.empty()) {
  if (outermost_) current_operator = where.line > 0 ? fmt::format("{}:{}: {}", where.file, where.line, name) : name;
}

OperatorScope::~OperatorScope() {
  if (outermost_) current_operator.clear();
}

const std::string& OperatorScope::current() { return current_operator; }

void fail(const std::string& message) {
  throw Error(current_operator.empty() ? message : current_operator + ": " + message);
}

} // namespace halograd
