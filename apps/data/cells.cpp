#include "apps/data/cells.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <set>

namespace text_table {
namespace {

constexpr const char* digits = "0123456789";

/// Where the digits start.
std::size_t after_sign(const std::string& cell) {
  return cell.starts_with("\u2212") ? 3 : cell.starts_with('-') || cell.starts_with('+') ? 1 : 0;
}

/// The length of the separator between thousands that `text` starts with, or 0.
std::size_t group_mark(std::string_view text, char decimal_mark) {
  for (const std::string_view mark : std::array{".", ",", "'", " ", "\u00A0", "\u202F"}) {
    if (text.starts_with(mark) && mark[0] != decimal_mark) return mark.size();
  }
  return 0;
}

} // namespace

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

std::optional<double> number_in(std::string cell) {
  if (cell.starts_with("\u2212")) cell.replace(0, 3, "-");
  if (cell.starts_with('+')) cell.erase(0, 1);
  std::ranges::replace(cell, ',', '.');
  double value = 0;
  const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), value);
  if (end == cell.data() + cell.size() && error == std::errc()) return value;
  if (end == cell.data() + cell.size() && error == std::errc::result_out_of_range)
    return lower_case(cell).find("e-") != std::string::npos ? 0 : INFINITY;
  if (const std::string word = lower_case(cell); word == "true" || word == "false") return word == "true" ? 1 : 0;
  return std::nullopt;
}

bool is_missing(const std::string& cell) {
  static const std::set<std::string> marks = {"", "na", "n/a", "#n/a", "null", "?"};
  return marks.contains(lower_case(cell));
}

bool looks_grouped(const std::string& cell) {
  return cell.find_first_not_of("0123456789.,' \u00A0\u202F", after_sign(cell)) == std::string::npos &&
         cell.find_first_of(digits) != std::string::npos;
}

bool is_word(const std::string& cell) { return !is_missing(cell) && !number_in(cell) && !looks_grouped(cell); }

std::optional<bool> answer_in(const std::string& cell) {
  const std::string word = lower_case(cell);
  if (word == "yes" || word == "y" || word == "t") return true;
  if (word == "no" || word == "n" || word == "f") return false;
  return std::nullopt;
}

bool has_doubtful_mark(const std::string& cell) {
  const std::size_t first = after_sign(cell);
  const std::size_t mark = cell.find_first_not_of(digits, first);
  return mark != std::string::npos && (cell[mark] == '.' || cell[mark] == ',') && mark > first && mark <= first + 3 &&
         cell[first] != '0' && cell.size() == mark + 4 && cell.find_first_not_of(digits, mark + 1) == std::string::npos;
}

std::optional<std::string> without_groups(const std::string& cell, char decimal_mark) {
  const auto end_of_digits = [&](std::size_t from) {
    return std::min(cell.find_first_not_of(digits, from), cell.size());
  };
  const std::size_t first = after_sign(cell);
  std::size_t at = end_of_digits(first);
  std::string plain = cell.substr(0, at);
  const bool may_have_groups = at > first && at <= first + 3 && cell[first] != '0';
  while (const std::size_t length = group_mark(std::string_view(cell).substr(at), decimal_mark)) {
    if (!may_have_groups || end_of_digits(at + length) != at + length + 3) return std::nullopt;
    plain += cell.substr(at + length, 3);
    at += length + 3;
  }
  return plain + cell.substr(at);
}

} // namespace text_table
