#include "apps/data/text_table.h"

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <utility>

#include <csv.h>
#include <fmt/core.h>

#include "halograd/error.h"
#include "support/files.h"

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
  bool divides_most = false; ///< of the second half of the lines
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
  Parser parser(separator);
  std::optional<Row> row = Row(); // nothing while a quoted field goes on in the next line
  std::size_t first_line = 1;     // of the current row
  std::size_t columns = 0;
  const auto add_line = [&](std::string_view line, std::size_t number) {
    if (row && is_blank(line)) return;
    if (row) first_line = number;
    if (line.find('\0') != std::string_view::npos) throw std::invalid_argument("this is not text; save it as UTF-8");
    const bool is_one_line = separator == '\t' || separator == ' ';
    if (!is_one_line && !parser.add_line(line)) throw std::invalid_argument("a quote is out of place");
    row = is_one_line ? fields_of(line, separator) : parser.take_row();
    if (!row) return;
    const std::size_t written = row->size();
    drop_empty_end(*row);
    if (row->empty()) return;
    if (columns == 0) columns = written;
    if (row->size() > columns)
      throw std::invalid_argument(fmt::format("it has {} fields, and the first row has {}", row->size(), columns));
    visit(*row, first_line);
  };
  try {
    halograd::for_each_line(text, add_line);
    if (!parser.finish()) throw std::invalid_argument("a quote is never closed");
  } catch (const std::invalid_argument& error) {
    throw halograd::Error(fmt::format("{}: line {}: {}", path.string(), first_line, error.what()));
  }
}

} // namespace text_table
