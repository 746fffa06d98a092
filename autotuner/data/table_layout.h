#pragma once

// Finds the table in a text file, among the titles and comments that people and programs put around it.

#include <optional>

#include "autotuner/data/text_table.h"

namespace text_table {

enum class Content : std::uint8_t {
  Numbers,  ///< each row has one at least. Spaces may separate the fields, and "#" starts a comment
  Sentences ///< each row has two at least
};

struct Layout {
  std::string rows; ///< the text with all other lines emptied, so that each row keeps its line's number
  char separator = ',';
  std::vector<std::string> notes; ///< of the lines that were left out
};

/// `text` is UTF-8. A header that NumPy wrote as a comment becomes a row, and R's gets a heading for the rows' names.
Layout find_table(std::string_view text, const std::string& file, Content content, bool may_have_header = true);

/// Reads a file, finds its table and parses it. The note goes to standard error.
void read(const std::filesystem::path& path, Content content, const std::function<void(const Row&)>& visit);

} // namespace text_table
