#include "apps/data/table.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include <fmt/core.h>

#include "apps/data/cells.h"
#include "apps/data/text_table.h"
#include "halograd/error.h"

namespace halograd::data {
namespace {

using text_table::answer_in;
using text_table::is_word;
using text_table::number_in;
using text_table::Row;

/// pandas writes the columns' numbers as their names.
bool counts_up(const Row& row) {
  for (std::size_t i = 0; i < row.size(); ++i) {
    if (row[i] != std::to_string(i)) return false;
  }
  return true;
}

/// Numbers that head columns, such as years or wavelengths, are in order. A few decimals may be so by chance.
bool has_numbers_like_headings(const Row& row) {
  std::vector<double> numbers;
  for (const std::string& cell : row) {
    if (const std::optional<double> number = number_in(cell); number && std::isfinite(*number))
      numbers.push_back(*number);
  }
  const bool is_in_order = std::ranges::adjacent_find(numbers, std::greater_equal()) == numbers.end() ||
                           std::ranges::adjacent_find(numbers, std::less_equal()) == numbers.end();
  return is_in_order && (numbers.size() > 3 ||
                         std::ranges::all_of(numbers, [](double number) { return number == std::floor(number); }));
}

/// Such as "400,500,600,700" above small values.
bool has_only_headings_of_numbers(const Row& first, const Row& second) {
  const auto size_of = [](const std::string& cell) { return std::abs(number_in(cell).value_or(0)); };
  return first.size() > 3 && !second.empty() && has_numbers_like_headings(first) &&
         size_of(std::ranges::min(first, {}, size_of)) > 10 * size_of(std::ranges::max(second, {}, size_of));
}

/// Whether the first row is a header. Empty if it may as well be a row of values.
std::optional<bool> is_header(const Row& first, const Row& second) {
  if (first.size() > 1 && first[0].empty() && counts_up({first.begin() + 1, first.end()})) return true;
  bool has_like_cells = false;
  for (std::size_t i = 0; i < std::min(first.size(), second.size()); ++i) {
    if (!is_word(first[i]) || text_table::is_missing(second[i])) continue;
    if (!is_word(second[i])) return has_numbers_like_headings(first) ? std::optional(true) : std::nullopt;
    // "y" heads a column of "yes" and "no", but is one of a column of "y" and "n".
    has_like_cells = has_like_cells || first[i] == second[i] ||
                     (answer_in(first[i]) && answer_in(second[i]) && (first[i].size() > 1) == (second[i].size() > 1));
  }
  if (std::ranges::all_of(first, is_word))
    return !has_like_cells && (first.size() > 1 || second.empty() || !is_word(second[0]) || answer_in(second[0]));
  const auto has_mark = [](const std::string& cell) { return cell.find_first_of(".,") != std::string::npos; };
  if (has_only_headings_of_numbers(first, second)) return std::nullopt;
  if (!counts_up(first) || second.empty()) return false;
  const bool differs = std::ranges::any_of(second, has_mark) || std::ranges::any_of(second, is_word);
  if (first.size() >= 8 || (first.size() >= 2 && differs)) return true;
  if (first.size() <= 2 && !differs) return false; // as files of labels often start
  return std::nullopt;
}

/// Watches a file's numbers for marks that may separate thousands, since "5.100" is 5100 in many countries.
class DecimalMarks {
public:
  DecimalMarks(std::size_t columns, char separator) : columns_(columns), separator_(separator) {}

  /// Returns what is wrong with this number.
  std::string add(std::size_t column, const std::string& cell, std::size_t line) {
    const std::size_t at = cell.find_first_of(".,");
    if (at == std::string::npos) {
      columns_[column].has_integer = true;
      return "";
    }
    if (first_.empty()) first_ = cell;
    if (first_.find(cell[at]) == std::string::npos) {
      return fmt::format("'{:.40}' has another decimal mark than '{:.40}', so one may separate thousands; {}", cell,
                         first_, advice);
    }
    Seen& seen = columns_[column];
    seen.is_certain = seen.is_certain || !text_table::has_doubtful_mark(cell);
    if (!seen.is_certain && (seen.cell.empty() || (cell.ends_with('0') && !seen.cell.ends_with('0'))))
      std::tie(seen.cell, seen.line) = std::pair(cell, line);
    return "";
  }

  bool settles(std::size_t column) const { return columns_[column].is_certain; }

  /// The line and the cause, if no number of this column settles what its marks are.
  std::optional<std::pair<std::size_t, std::string>> doubt(std::size_t column) const {
    const Seen& seen = columns_[column];
    if (seen.is_certain || seen.cell.empty()) return std::nullopt;
    const bool is_point = seen.cell.find('.') != std::string::npos;
    // Programs that write 5100 as 5.100 separate cells with semicolons or tabs. With other separators, the point is
    // ambiguous only if the column mixes forms such as 950 and 5.100, since decimals would be 950.000 or 5.1.
    if (is_point && separator_ != ';' && separator_ != '\t' && !(seen.has_integer && seen.cell.ends_with('0')))
      return std::nullopt;
    return std::pair(seen.line, fmt::format("the {} in '{}' may be a decimal one, or separate thousands; {}",
                                            is_point ? "point" : "comma", seen.cell, advice));
  }

  static constexpr const char* advice = "say which mark is the decimal one with --decimal point or --decimal comma";

private:
  struct Seen {
    std::string cell;
    std::size_t line = 0;
    bool has_integer = false;
    bool is_certain = false;
  };

  std::vector<Seen> columns_;
  char separator_;
  std::string first_; ///< the first number with a mark
};

class TableReader {
public:
  TableReader(const std::string& file, const TableFormat& format, char separator)
      : table_{file}, format_(format), separator_(separator) {}

  /// Whether the first row is a header shows only beside the second.
  void add(const Row& row, std::size_t line) {
    if (row.size() > most_columns)
      throw std::invalid_argument(fmt::format("it has {} fields, and the limit is {}", row.size(), most_columns));
    if (first_.empty()) {
      first_ = row;
      first_line_ = line;
      return;
    }
    if (table_.columns.empty()) start(row);
    if (!totals_.empty()) add_cells(std::exchange(totals_, {}), totals_line_);
    if (may_be_totals(row))
      std::tie(totals_, totals_line_) = std::pair(row, line);
    else
      add_cells(row, line);
  }

  Table finish() {
    if (table_.columns.empty() && !first_.empty()) start({});
    if (rows_ == 0) throw Error(fmt::format("{}: it has no rows of values", table_.file));
    if (!totals_.empty())
      table_.notes.push_back(fmt::format("{}: line {} has totals, and is left out", table_.file, totals_line_));
    for (std::size_t i = 0; i < words_.size(); ++i) {
      Table::Column& column = table_.columns[i];
      if (const auto doubt = marks_.doubt(i)) column.doubt = placed(i, doubt->first, doubt->second);
      column.settles_mark = marks_.settles(i);
      std::vector<double> places(words_[i].size());
      for (const auto& [word, arrival] : words_[i]) {
        places[arrival] = static_cast<double>(column.words.size());
        column.words.push_back(word);
      }
      for (std::size_t row = 0; row < column.values.size() && !places.empty(); ++row)
        column.values[row] = places[static_cast<std::size_t>(column.values[row])];
    }
    return std::move(table_);
  }

private:
  void start(const Row& second) {
    table_.columns.resize(std::max(first_.size(), second.size()));
    words_.resize(filled_ = table_.columns.size());
    marks_ = DecimalMarks(filled_, separator_);
    const std::optional<bool> has_header = format_.has_header     ? format_.has_header
                                           : has_known_headings() ? true
                                                                  : is_header(first_, second);
    if (!has_header) {
      throw Error(fmt::format("{}: line {} may be values, or the columns' names; say which with --header no or "
                              "--header yes",
                              table_.file, first_line_));
    }
    table_.has_header = *has_header;
    if (!table_.has_header) return add_cells(first_, first_line_);
    for (std::size_t i = 0; i < first_.size(); ++i) table_.columns[i].name = first_[i];
  }

  /// A row of values may have small numbers such as 0, 1 and 2 by chance, so those count only in their order.
  bool has_known_headings() const {
    const std::set<std::string> cells(first_.begin(), first_.end());
    return std::ranges::any_of(format_.headings, [&](const Row& names) {
      if (names.size() < 2) return !names.empty() && is_word(names[0]) && first_ == names;
      const auto start = std::ranges::find(first_, names[0]);
      return (first_.end() - start >= std::ssize(names) && std::equal(names.begin(), names.end(), start)) ||
             std::ranges::all_of(names,
                                 [&](const std::string& name) { return name.size() > 2 && cells.contains(name); });
    });
  }

  /// Such a row holds totals if no other row follows it.
  bool may_be_totals(const Row& row) const {
    static const std::set<std::string> titles = {"total", "totals",  "grand total", "subtotal", "sum",    "all",
                                                 "mean",  "average", "avg",         "median",   "overall"};
    if (rows_ < 2 || row.size() < 2 || std::isalpha(static_cast<unsigned char>(row[0][0])) == 0) return false;
    // Under a column of numbers, a first word such as "Sum" marks totals. Under names, "Sum Yi" is an ordinary row.
    const std::string title = text_table::lower_case(row[0]);
    const auto is_title_up_to = [&](const char* ends) {
      return titles.contains(title.substr(0, title.find_first_of(ends)));
    };
    return !words_[0].contains(row[0]) && (is_title_up_to(":") || (words_[0].empty() && is_title_up_to(" :")));
  }

  void add_cells(const Row& row, std::size_t line) {
    if (row.size() > table_.columns.size())
      throw std::invalid_argument(fmt::format("it has {} values, and the first row has {}", row.size(), first_.size()));
    if (rows_ == 0) first_values_line_ = line;
    // Only the columns that the last row had can still be free of faults, so short rows under a long one cost little.
    for (std::size_t i = 0; i < filled_; ++i) {
      if (!table_.columns[i].fault.empty()) continue;
      const std::string cause = i < row.size() ? add_cell(i, row[i], line) : "the row ends before it";
      if (!cause.empty()) table_.columns[i].fault = placed(i, line, cause);
    }
    filled_ = std::min(filled_, row.size());
    ++rows_;
  }

  std::string placed(std::size_t i, std::size_t line, const std::string& cause) const {
    return fmt::format("{}: line {}, {}: {}", table_.file, line, described(table_, {i}), cause);
  }

  /// Returns what is wrong with the cell. The first cell says whether a column has numbers or words.
  std::string add_cell(std::size_t i, const std::string& cell, std::size_t line) {
    Table::Column& column = table_.columns[i];
    const std::optional<double> number =
        number_in(format_.decimal_mark ? text_table::without_groups(cell, *format_.decimal_mark).value_or("") : cell);
    if (number ? std::isnan(*number) : text_table::is_missing(cell)) return "the value is missing";
    if (!words_[i].empty() || (!number && column.values.empty() && is_word(cell))) {
      if (number) {
        return fmt::format("it is a number, but '{:.40}' in line {} is not",
                           std::ranges::find(words_[i], 0U, [](const auto& word) { return word.second; })->first,
                           first_values_line_);
      }
      column.values.push_back(static_cast<double>(words_[i].try_emplace(cell, words_[i].size()).first->second));
      return "";
    }
    if (!number) return fmt::format("'{:.40}' is not a number{}", cell, advice_on(cell));
    if (std::isinf(*number)) return fmt::format("'{:.40}' is not finite", cell);
    if (std::string cause = format_.decimal_mark ? "" : marks_.add(i, cell, line); !cause.empty()) return cause;
    column.is_exact = column.is_exact && std::abs(*number) < 0x1p53;
    column.values.push_back(*number);
    return "";
  }

  std::string advice_on(const std::string& cell) const {
    if (is_word(cell)) return "";
    if (format_.decimal_mark) return *format_.decimal_mark == '.' ? " with a decimal point" : " with a decimal comma";
    return fmt::format("; if it has separators between thousands, {}", DecimalMarks::advice);
  }

  Table table_;
  const TableFormat& format_;
  char separator_;
  DecimalMarks marks_{0, ','};
  Row first_;
  std::size_t first_line_ = 0;
  std::size_t first_values_line_ = 0;
  Row totals_;
  std::size_t totals_line_ = 0;
  std::size_t rows_ = 0;
  std::size_t filled_ = 0;                                ///< the length of the shortest row
  std::vector<std::map<std::string, std::size_t>> words_; ///< of each column, numbered as they came
};

} // namespace

bool Table::Column::has_answers() const {
  // A column of letters such as the DNA bases N and T does not mean "no" and "true".
  const auto are_among = [&](const std::set<std::string>& pair) {
    return std::ranges::all_of(words,
                               [&](const std::string& word) { return pair.contains(text_table::lower_case(word)); });
  };
  return !words.empty() && answer_in(words[0]) && (are_among({"yes", "no", "y", "n"}) || are_among({"t", "f"}));
}

std::string described(const Table& table, const Columns& columns) {
  const auto [least, most] = std::ranges::minmax(columns);
  if (columns.size() > 1) return fmt::format("columns {} to {}", least + 1, most + 1);
  const std::string& name = table.columns[least].name;
  return fmt::format("column {}{}", least + 1, name.empty() ? "" : fmt::format(" ('{}')", name));
}

Table parse_table(std::string_view text, const std::string& file, const TableFormat& format) {
  const text_table::Layout layout =
      text_table::find_table(text, file, text_table::Content::Numbers, format.has_header.value_or(true));
  TableReader reader(file, format, layout.separator);
  text_table::parse(layout.rows, file, layout.separator,
                    [&](const Row& row, std::size_t line) { reader.add(row, line); });
  Table table = reader.finish();
  table.notes.insert(table.notes.begin(), layout.notes.begin(), layout.notes.end());
  if (table.has_header && number_in(table.columns.back().name))
    table.notes.push_back(fmt::format("{}: its first row is taken for the columns' names", file));
  return table;
}

} // namespace halograd::data
