#pragma once

// Users' names come from files, so they reach generated code only through these escaping functions.

#include <set>
#include <string>
#include <string_view>

namespace halograd::backend {

/// A C string literal. It is also safe inside a comment.
std::string c_string(std::string_view text);

/// Hands out distinct identifiers that are close to the wanted names and legal in both C and C++.
class Identifiers {
public:
  explicit Identifiers(std::set<std::string> reserved = {}) : taken_(std::move(reserved)) {}

  std::string add(std::string_view wanted);

private:
  std::set<std::string> taken_;
};

/// "two_tower" gives "TwoTower".
std::string camel_case(std::string_view identifier);

} // namespace halograd::backend
