#pragma once

// Text of values separated by tabs, semicolons, commas or spaces, as rows of fields.

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace text_table {

using Row = std::vector<std::string>;

/// Tabs if most of these lines have one. Otherwise whichever of a semicolon and a comma divides more lines in a row,
/// and a space only if neither divides most of them. The later lines count, since a title may come first.
char separator_of(std::span<const std::string_view> lines, bool may_be_space);
/// The fields of one line. It is a single field if a quote is out of place or stays open.
Row fields_of(std::string_view line, char separator);
void drop_empty_end(Row& row);

using NumberedVisit = std::function<void(const Row&, std::size_t line)>;
/// Visits the rows of UTF-8 text from the file `path`, without the empty fields at their ends. Blank rows are left out,
/// and no row may be longer than the first. A failure, also one that `visit` throws as std::invalid_argument, names the
/// file and the line.
void parse(std::string_view text, const std::filesystem::path& path, char separator, const NumberedVisit& visit);

} // namespace text_table
