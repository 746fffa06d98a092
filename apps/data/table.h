#pragma once

#include <optional>
#include <string>
#include <vector>

namespace halograd::data {

/// The cells of a CSV file.
struct Table {
  struct Column {
    std::string name;               ///< empty without a header
    std::vector<std::string> words; ///< sorted. If it has text, the values are positions in this
    std::vector<double> values;
    bool is_exact = true; ///< false if it has an integer beyond 2^53
    std::string fault;    ///< its first bad cell, which matters only if the column is needed
    std::string doubt;    ///< an ambiguous decimal mark, which is a fault unless another column settles it
    bool settles_mark = false;

    /// Whether its words are all such as "yes" and "no", which stand for 1 and 0.
    bool has_answers() const;
    /// Whether it has other words, which only a target can take.
    bool has_text() const { return !words.empty() && !has_answers(); }
  };

  std::string file;
  bool has_header = false;
  std::vector<Column> columns;
  std::vector<std::string> notes; ///< of the lines that were left out
};

/// Positions in a table, from 0.
using Columns = std::vector<std::size_t>;

/// Such as "column 3 ('age')", for a message.
std::string described(const Table& table, const Columns& columns);

inline constexpr std::size_t most_columns = 1 << 20;

/// What is known of a file beforehand. The file itself must tell the rest.
struct TableFormat {
  std::optional<bool> has_header;
  std::optional<char> decimal_mark;
  std::vector<std::vector<std::string>> headings; ///< earlier tables' headers, to recognise one of numbers
};

/// `text` is UTF-8.
Table parse_table(std::string_view text, const std::string& file, const TableFormat& format);

} // namespace halograd::data
