#pragma once

// What the text of one cell of a table stands for.

#include <optional>
#include <string>

namespace text_table {

std::string lower_case(std::string text);

/// A point or a comma may be the decimal mark. "true" and "false" are 1 and 0.
std::optional<double> number_in(std::string cell);
/// Empty, or a mark such as "NA".
bool is_missing(const std::string& cell);
/// Digits with separators among them, such as "1.234,5".
bool looks_grouped(const std::string& cell);
/// Neither a number nor missing.
bool is_word(const std::string& cell);
/// The truth value of a cell that is "yes", "no", "Y", "N", "T" or "F", in upper or lower case.
std::optional<bool> answer_in(const std::string& cell);

/// Such as "5.100" and "5,100", which are 5.1 in some countries and 5100 in others.
bool has_doubtful_mark(const std::string& cell);
/// The cell without its separators between thousands. Nothing if one is out of place, as in "0.5" for a decimal comma.
std::optional<std::string> without_groups(const std::string& cell, char decimal_mark);

} // namespace text_table
