#include "autotuner/data/text_table.h"

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <utility>

#include <csv.h>
#include <fmt/core.h>

#include "halograd/error.h"
#include "halograd/files.h"

namespace text_table {
namespace {

class Parser {
public:
  explicit Parser(char separator) {
    csv_init(&parser_, CSV_STRICT | CSV_STRICT_FINI);
    csv_set_delim(&parser_, separator);
  }
  Parser(const Parser&) = delete;
  Parser& operator=(const Parser&) = delete;
  ~Parser() { csv_free(&parser_); }

  /// False at a quote that is out of place.
  bool add_line(std::string_view line) {
    const std::string ended = std::string(line) + '\n';
    return csv_parse(&parser_, ended.data(), ended.size(), end_field, end_row, this) == ended.size();
  }
  /// False if a quote is still open.
  bool finish() { return csv_fini(&parser_, end_field, end_row, this) == 0; }
  std::optional<Row> take_row() {
    return std::exchange(ended_, false) ? std::optional(std::exchange(row_, {})) : std::nullopt;
  }

private:
  static void end_field(void* text, std::size_t size, void* self) {
    static_cast<Parser*>(self)->row_.push_back(size > 0 ? std::string(static_cast<const char*>(text), size) : "");
  }
  static void end_row(int, void* self) { static_cast<Parser*>(self)->ended_ = true; }

  csv_parser parser_{};
  Row row_;
  bool ended_ = false;
};

/// Spreadsheets quote the fields of tab-separated files, and other writers leave quotes in them as text.
Row tab_separated(std::string_view line) {
  if (Parser parser('\t'); line.find('"') != std::string_view::npos && parser.add_line(line)) {
    if (std::optional<Row> row = parser.take_row()) return *row;
  }
  Row row(1);
  for (const char c : line) c == '\t' ? static_cast<void>(row.emplace_back()) : row.back().push_back(c);
  for (std::string& field : row) {
    field.erase(field.find_last_not_of(' ') + 1);
    field.erase(0, field.find_first_not_of(' '));
  }
  return row;
}

Row space_separated(std::string_view line) {
  std::string fields;
  bool is_quoted = false;
  for (const char c : line) {
    is_quoted ^= c == '"';
    if (c != ' ' || is_quoted)
      fields += c;
    else if (!fields.empty() && fields.back() != '\t')
      fields += '\t';
  }
  if (fields.ends_with('\t')) fields.pop_back();
  return tab_separated(fields);
}

/// How well a separator suits some lines.
struct Suitability {
  bool divides_most = false; ///< of the later half
  std::size_t longest_run = 0;

  Suitability(std::span<const std::string_view> lines, char separator) {
    std::size_t later = 0;
    for (std::size_t i = 0, run = 0; i < lines.size(); ++i) {
      const bool divides =
          lines[i].find(separator) != std::string_view::npos && fields_of(lines[i], separator).size() > 1;
      run = divides ? run + 1 : 0;
      longest_run = std::max(longest_run, run);
      later += divides && i >= lines.size() / 2 ? 1 : 0;
    }
    divides_most = 2 * later > lines.size() - lines.size() / 2;
  }
  bool is_below(const Suitability& other) const {
    return std::pair(divides_most, longest_run) < std::pair(other.divides_most, other.longest_run);
  }
};

class RowReader {
public:
  RowReader(char separator, const NumberedVisit& visit) : visit_(visit), parser_(separator), separator_(separator) {}

  void add_line(std::string_view line, std::size_t number) {
    if (!is_in_row_) {
      if (line.find_first_not_of(" \t") == std::string_view::npos) return;
      first_line = number;
    }
    if (line.find('\0') != std::string_view::npos) throw std::invalid_argument("this is not text; save it as UTF-8");
    if (separator_ == '\t' || separator_ == ' ') return add_row(fields_of(line, separator_));
    if (!parser_.add_line(line)) throw std::invalid_argument("a quote is out of place");
    const std::optional<Row> row = parser_.take_row();
    is_in_row_ = !row;
    if (row) add_row(*row);
  }

  void finish() {
    if (!parser_.finish()) throw std::invalid_argument("a quote is never closed");
  }

  std::size_t first_line = 1; ///< of the current row

private:
  void add_row(Row row) {
    const std::size_t written = row.size();
    drop_empty_end(row);
    if (row.empty()) return;
    if (columns_ == 0) columns_ = written;
    if (row.size() > columns_)
      throw std::invalid_argument(fmt::format("it has {} fields, and the first row has {}", row.size(), columns_));
    visit_(row, first_line);
  }

  const NumberedVisit& visit_;
  Parser parser_;
  char separator_;
  bool is_in_row_ = false;
  std::size_t columns_ = 0;
};

} // namespace

char separator_of(std::span<const std::string_view> lines, bool may_be_space) {
  const Suitability tab(lines, '\t');
  if (tab.divides_most) return '\t';
  const Suitability semicolon(lines, ';');
  const Suitability comma(lines, ',');
  if (may_be_space && !semicolon.divides_most && !comma.divides_most && Suitability(lines, ' ').divides_most)
    return ' ';
  if (semicolon.is_below(tab) && comma.is_below(tab)) return '\t';
  return semicolon.longest_run == 0 || semicolon.is_below(comma) ? ',' : ';';
}

Row fields_of(std::string_view line, char separator) {
  if (separator == '\t') return tab_separated(line);
  if (separator == ' ') return space_separated(line);
  Parser parser(separator);
  const std::optional<Row> row = parser.add_line(line) ? parser.take_row() : std::nullopt;
  return row.value_or(Row{std::string(line)});
}

void drop_empty_end(Row& row) {
  while (!row.empty() && row.back().empty()) row.pop_back();
}

void parse(std::string_view text, const std::filesystem::path& path, char separator, const NumberedVisit& visit) {
  RowReader reader(separator, visit);
  try {
    halograd::for_each_line(text, [&](std::string_view line, std::size_t number) { reader.add_line(line, number); });
    reader.finish();
  } catch (const std::invalid_argument& error) {
    throw halograd::Error(fmt::format("{}: line {}: {}", path.string(), reader.first_line, error.what()));
  }
}

} // namespace text_table
