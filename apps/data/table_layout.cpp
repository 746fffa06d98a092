// Finds the table in a text file.

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include <fmt/core.h>

#include "apps/data/cells.h"
#include "apps/data/text_table.h"
#include "halograd/error.h"
#include "support/files.h"
#include "support/text_file.h"

namespace text_table {
namespace {

/// The layout is inferred from this many lines, or from fewer if they are long.
constexpr std::size_t lines_looked_at = 200;
constexpr std::size_t fewest_lines_looked_at = 8;
constexpr std::size_t bytes_looked_at = 1 << 20;

bool is_numeric(const std::string& cell) { return !is_missing(cell) && !is_word(cell); }

struct Line {
  std::size_t number = 0;
  Row cells;               ///< without the empty ones at the end
  std::size_t written = 0; ///< the number of cells, counting those

  Line() = default;
  Line(std::size_t at, std::string_view text, char separator)
      : number(at), cells(fields_of(text, separator)), written(cells.size()) {
    drop_empty_end(cells);
  }
  std::size_t filled() const { return cells.size() - std::ranges::count(cells, ""); }
  bool has_only_words() const {
    return std::ranges::all_of(cells, [](const std::string& cell) { return cell.empty() || is_word(cell); });
  }
};

class Finder {
public:
  Finder(std::string_view text, const std::string& file, Content content)
      : text_(text), file_(file), has_numbers_(content == Content::Numbers) {
    const std::map<std::size_t, std::string_view> leading = leading_lines();
    last_looked_at_ = leading.empty() ? 0 : leading.rbegin()->first;
    std::vector<std::string_view> plain;
    for (const auto& [number, line] : leading) {
      if (!has_numbers_ || !line.starts_with('#')) plain.push_back(line);
    }
    // Excel reads and writes a first line that states the separator.
    const bool is_stated = !plain.empty() && plain[0].size() == 5 && plain[0].starts_with("sep=");
    separator_ = is_stated ? plain[0].back() : separator_of(plain, has_numbers_);
    typical_ = typical_of(plain);
    for (const auto& [number, line] : leading) {
      if (is_stated && line.data() <= plain[0].data()) continue;
      if (Line row(number, line, separator_); !row.cells.empty() && !is_comment(line)) head_.push_back(std::move(row));
    }
  }

  Layout run(bool may_have_header) const {
    const std::optional<std::size_t> header = has_numbers_ && may_have_header ? header_row() : std::nullopt;
    const std::size_t top = header ? *header : after_titles();
    const std::size_t first_line = head_.empty() ? last_looked_at_ + 1 : head_[top].number;
    Layout layout{"", separator_};
    if (top > 0)
      layout.notes = {
          fmt::format("{}: the table starts at line {}, and the text above is left out", file_, first_line)};
    std::size_t commented_header = 0;
    std::size_t commented_rows = 0;
    halograd::for_each_line(text_, [&](std::string_view line, std::size_t number) {
      if (number < first_line && may_have_header && !header && is_commented_header(line)) commented_header = number;
    });
    halograd::for_each_line(text_, [&](std::string_view line, std::size_t number) {
      if (number == first_line && header && lacks_heading_of_row_names(top)) layout.rows.append("\"\"") += separator_;
      if (number == commented_header) layout.rows += line.substr(1);
      if (number >= first_line && is_comment(line)) ++commented_rows;
      if (number >= first_line && !is_comment(line)) layout.rows += line;
      layout.rows += '\n';
    });
    if (commented_rows > 0)
      layout.notes.push_back(
          fmt::format("{}: {} lines among the rows start with #, and are left out", file_, commented_rows));
    return layout;
  }

private:
  std::map<std::size_t, std::string_view> leading_lines() const {
    std::map<std::size_t, std::string_view> lines;
    std::size_t count = 0;
    std::size_t bytes = 0;
    halograd::for_each_line(text_, [&](std::string_view line, std::size_t number) {
      if (count >= (bytes > bytes_looked_at ? fewest_lines_looked_at : lines_looked_at) || is_blank(line)) return;
      if (has_numbers_ && (line == "#" || line.starts_with("# "))) return;
      lines.emplace_hint(lines.end(), number, line);
      count += has_numbers_ && line.starts_with('#') ? 0 : 1;
      bytes += line.size();
    });
    return lines;
  }

  /// A row of the most common length among the later ones.
  Line typical_of(std::span<const std::string_view> lines) const {
    std::vector<Line> rows;
    for (const std::string_view line : lines) rows.emplace_back(0, line, separator_);
    std::erase_if(rows, [](const Line& row) { return row.cells.empty(); });
    std::map<std::size_t, std::size_t> counts;
    std::pair<std::size_t, std::size_t> best;
    Line typical;
    for (const Line& row : std::span(rows).subspan(rows.size() / 2)) {
      const std::pair own(++counts[row.cells.size()], row.cells.size());
      if (own > best) std::tie(best, typical) = std::pair(own, row);
    }
    return typical;
  }

  std::size_t width() const { return typical_.cells.size(); }

  /// A line that starts like "#N/A," and has all its fields is a row.
  bool is_comment(std::string_view line) const {
    return has_numbers_ && line.starts_with('#') &&
           (line == "#" || line[1] == ' ' || fields_of(line, separator_).size() != typical_.written);
  }

  bool is_commented_header(std::string_view line) const {
    if (!is_comment(line) || width() < 2) return false;
    const Line row(0, line.substr(1), separator_);
    return row.cells.size() == width() && row.has_only_words();
  }

  /// The first row that is as long as most, and has a number if any such row does.
  std::size_t first_values() const {
    const auto is_full = [&](const Line& row) { return row.cells.size() >= width(); };
    auto found = std::ranges::find_if(
        head_, [&](const Line& row) { return is_full(row) && std::ranges::any_of(row.cells, is_numeric); });
    if (found == head_.end()) found = std::ranges::find_if(head_, is_full);
    return found == head_.end() ? 0 : found - head_.begin();
  }

  /// The last row of words above the values that has a word for about every column.
  std::optional<std::size_t> header_row() const {
    for (std::size_t i = first_values(); i-- > 0;) {
      const Line& row = head_[i];
      if (!row.has_only_words() || row.cells.size() + 1 < width() || row.filled() < std::min<std::size_t>(width(), 2))
        continue;
      const Line& above = head_[i > 0 ? i - 1 : 0];
      // Between spaces, each word of a title is a field, so only what looks like units raises a doubt.
      const bool has_units = std::set(row.cells.begin(), row.cells.end()).size() < row.cells.size() ||
                             row.cells.back().find_first_of("([") == 0;
      if (i > 0 && width() > 1 && (separator_ != ' ' || has_units) && above.has_only_words() &&
          above.cells.size() >= width() && above.filled() >= row.filled()) {
        throw halograd::Error(fmt::format("{}: both line {} and line {} could be the header; remove the one that has "
                                          "units or a title",
                                          file_, above.number, row.number));
      }
      return i;
    }
    return std::nullopt;
  }

  /// Without a header to go by, a short row that has a number may be a damaged row of values, and stays.
  std::size_t after_titles() const {
    const auto is_title = [&](const Line& row) {
      return has_numbers_ ? row.cells.size() < width() && row.has_only_words() : row.filled() < 2 && width() > 1;
    };
    const auto found = std::ranges::find_if_not(head_, is_title);
    return found == head_.end() ? 0 : found - head_.begin();
  }

  /// R's write.table starts each row but the header with a name, and no two are the same.
  bool lacks_heading_of_row_names(std::size_t header) const {
    if (head_[header].written + 1 != typical_.written || head_[header].cells.size() + 1 != width()) return false;
    std::set<std::string> names;
    return std::ranges::all_of(std::span(head_).subspan(header + 1), [&](const Line& row) {
      const std::string& name = row.cells[0];
      return names.insert(name).second && (is_word(name) || name.find_first_of(".,") == std::string::npos);
    });
  }

  std::string_view text_;
  const std::string& file_;
  bool has_numbers_;
  char separator_ = ',';
  std::size_t last_looked_at_ = 0;
  Line typical_;
  std::vector<Line> head_; ///< the first rows, titles among them
};

} // namespace

Layout find_table(std::string_view text, const std::string& file, Content content, bool may_have_header) {
  return Finder(text, file, content).run(may_have_header);
}

void read(const std::filesystem::path& path, Content content, const std::function<void(const Row&)>& visit) {
  const std::string text = halograd::decode_text(halograd::read_file(path));
  if (text.starts_with("PK\x03\x04") || text.starts_with("\x1F\x8B"))
    throw halograd::Error(path.string() + ": this is an archive; unpack it first");
  const Layout layout = find_table(text, path.string(), content);
  for (const std::string& note : layout.notes) fmt::print(stderr, "{}\n", note);
  parse(layout.rows, path, layout.separator, [&](const Row& row, std::size_t) { visit(row); });
}

} // namespace text_table
