#include "backends/export/c_text.h"

#include <cctype>

#include <fmt/core.h>

namespace halograd::backend {
namespace {

/// Keywords, and lower-case macros and types of the standard headers.
constexpr std::string_view unusable =
    " alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char class co_await co_return "
    "co_yield compl complex concept const const_cast consteval constexpr constinit continue decltype default delete do "
    "double dynamic_cast else enum errno explicit export extern false float for friend goto halograd if inline int "
    "linux "
    "long mutable namespace new noexcept not not_eq nullptr offsetof operator or or_eq private protected public "
    "register "
    "reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast std stderr stdin "
    "stdout struct switch template this thread_local throw true try typedef typeid typename typeof union unix unsigned "
    "using virtual void volatile while xor xor_eq ";

} // namespace

std::string c_string(std::string_view text) {
  std::string literal = "\"";
  for (const unsigned char c : text) {
    const bool plain =
        c >= ' ' && c < 127 && std::string_view("\"\\?*").find(static_cast<char>(c)) == std::string_view::npos;
    literal += plain ? std::string(1, static_cast<char>(c)) : fmt::format("\\{:03o}", c);
  }
  return literal + "\"";
}

std::string Identifiers::add(std::string_view wanted) {
  // Lower case avoids clashes with macros, and single inner underscores avoid reserved names.
  std::string base;
  for (const unsigned char c : wanted) {
    if (c < 128 && std::isalnum(c) != 0)
      base += static_cast<char>(std::tolower(c));
    else if (!base.empty() && base.back() != '_')
      base += '_';
  }
  if (base.ends_with('_')) base.pop_back();
  if (base.empty() || std::isdigit(static_cast<unsigned char>(base[0])) != 0 || base.starts_with("halograd"))
    base.insert(base.begin(), 'n');
  const bool is_type = base.ends_with("_t") && (base.find("int") != std::string::npos || base.starts_with("char") ||
                                                base.starts_with("wchar") || base == "size_t");
  std::string name = base;
  for (int n = 2;
       (is_type && n == 2) || unusable.find(" " + name + " ") != std::string_view::npos || !taken_.insert(name).second;
       ++n) {
    name = fmt::format("{}_{}", base, n);
  }
  return name;
}

std::string camel_case(std::string_view identifier) {
  std::string result;
  for (std::size_t i = 0; i < identifier.size(); ++i) {
    const auto c = static_cast<unsigned char>(identifier[i]);
    const bool starts_word = i == 0 || identifier[i - 1] == '_';
    // The underscore before a digit stays, so that different identifiers give different results.
    if (starts_word && i > 0 && std::isdigit(c) != 0) result += '_';
    if (c != '_') result += static_cast<char>(starts_word ? std::toupper(c) : c);
  }
  return result;
}

} // namespace halograd::backend
