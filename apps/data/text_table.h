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
inline bool is_blank(std::string_view line) { return line.find_first_not_of(" \t") == std::string_view::npos; }

using NumberedVisit = std::function<void(const Row&, std::size_t line)>;
/// Visits the rows of UTF-8 text from the file `path`, without the empty fields at their ends. Blank rows are left out,
/// and no row may be longer than the first. A failure, also one that `visit` throws as std::invalid_argument, names the
/// file and the line.
void parse(std::string_view text, const std::filesystem::path& path, char separator, const NumberedVisit& visit);

enum class Content : std::uint8_t {
  Numbers,  ///< each row has one at least. Spaces may separate the fields, and "#" starts a comment
  Sentences ///< each row has two at least
};

struct Layout {
  std::string rows; ///< the text with all other lines emptied, so that each row keeps its line's number
  char separator = ',';
  std::vector<std::string> notes; ///< of the lines that were left out
};

/// Finds the table in UTF-8 text, among the titles and comments that people and programs put around it. A header that
/// NumPy wrote as a comment becomes a row, and R's gets a heading for the rows' names.
Layout find_table(std::string_view text, const std::string& file, Content content, bool may_have_header = true);

/// Reads a file, finds its table and parses it. The note goes to standard error.
void read(const std::filesystem::path& path, Content content, const std::function<void(const Row&)>& visit);

} // namespace text_table
