#pragma once

// This is a header with no library behind it, so that the runtime can use it too.

#include <regex>
#include <string>

namespace halograd {

/// A user's regular expression for tensors' names, in ECMAScript's syntax. `Failure` is thrown with a message.
template <class Failure> class NamePattern {
public:
  explicit NamePattern(const std::string& text) try : regex_(text) {
  } catch (const std::regex_error& error) {
    throw Failure("'" + text + "' is not a regular expression (" + error.what() + ")" +
                  (text.starts_with('*') ? "; write .* for any text" : ""));
  }

  bool matches(const std::string& name) const { return name.size() <= longest && std::regex_match(name, regex_); }
  /// `name`, with the first part that matches replaced. `replacement` may use $1 and so on.
  std::string replaced(const std::string& name, const std::string& replacement) const {
    return name.size() <= longest
               ? std::regex_replace(name, regex_, replacement, std::regex_constants::format_first_only)
               : name;
  }

private:
  static constexpr std::size_t longest = 2000; // matching recurses for each character, and no step has longer names

  std::regex regex_;
};

} // namespace halograd
