#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "apps/data/cells.h"
#include "apps/data/columns.h"
#include "apps/data/names.h"

namespace halograd::data {
namespace {

bool names_an_index(const std::string& name) {
  static const std::set<std::string> words = {"id", "index", "idx", "row", "rowid", "rowname", "rownames", "no", "key"};
  const std::string lower = text_table::lower_case(name);
  return words.contains(folded(name)) || words.contains(lower.substr(lower.find_last_of("_-. ") + 1)) ||
         name.ends_with("Id") || name.ends_with("ID");
}

bool is_surely_target(const Table& table, std::size_t column) {
  return surely_names_a_target(table.columns[column].name) && !is_coordinate(table, column);
}

/// Whether the columns hold labels that are not all equal, or rows of probabilities that add up to 1.
bool holds_classes(const Table& table, const Columns& columns, const InputSpec& spec) {
  if (std::ranges::any_of(columns, [&](std::size_t i) { return !table.columns[i].fault.empty(); })) return false;
  const bool are_labels =
      std::ssize(columns) == (is_float(spec.type) ? spec.elements() / spec.classes : spec.elements());
  const std::vector<double>& leading = table.columns[columns[0]].values;
  for (std::size_t row = 0; row < leading.size(); ++row) {
    double total = 0;
    for (const std::size_t i : columns) {
      const double value = table.columns[i].values[row];
      if (value < 0 || (are_labels && (value != std::floor(value) || value >= static_cast<double>(spec.classes))))
        return false;
      total += value;
    }
    if (!are_labels && std::abs(total - 1) > 1e-3) return false;
  }
  return !are_labels || std::ranges::min(leading) != std::ranges::max(leading);
}

bool has_classes(const InputSpec* target) { return target != nullptr && target->classes > 1; }

Error two_targets(const Table& table, const Columns& one, const Columns& other, const InputSpec* target) {
  return Error(fmt::format("{}: both {} and {} could be the {}; choose with --target-column", table.file,
                           described(table, one), described(table, other), has_classes(target) ? "labels" : "target"));
}

} // namespace

bool starts_with_index(const Table& table, bool is_strict) {
  const Table::Column& column = table.columns[0];
  if (names_an_index(column.name)) return true;
  constexpr std::size_t fewest_to_tell = 3;
  const std::vector<double>& values = column.values;
  if (values.size() < fewest_to_tell || surely_names_a_target(column.name)) return false;
  if (!column.words.empty()) return column.words.size() == values.size();
  if (!column.fault.empty() || std::ranges::any_of(values, [](double value) { return value != std::floor(value); }))
    return false;
  std::vector<double> sorted = values;
  std::ranges::sort(sorted);
  if (std::ranges::adjacent_find(sorted) != sorted.end()) return false;
  const bool counts = sorted.back() - sorted[0] + 1 == static_cast<double>(sorted.size());
  if (is_strict || !table.has_header) return counts && sorted == values && (sorted[0] == 0 || sorted[0] == 1);
  return counts || sorted == values;
}

bool is_coordinate(const Table& table, std::size_t column) {
  return column > 0 && column + 1 < table.columns.size() && folded(table.columns[column].name) == "y" &&
         folded(table.columns[column - 1].name) == "x";
}

Columns named_as_targets(const Table& table, const Columns& among) {
  const Columns sure = those_of(among, [&](std::size_t i) { return is_surely_target(table, i); });
  return sure.empty() ? those_of(among, [&](std::size_t i) { return names_a_target(table.columns[i].name); }) : sure;
}

Columns marked_targets(const Table& table, const Columns& among, std::int64_t width, const InputSpec* target) {
  Columns last(among.end() - width, among.end());
  Columns named = named_as_targets(table, among);
  const bool is_sure = !named.empty() && is_surely_target(table, named[0]);
  if (is_sure && std::ssize(named) == width) return named;

  const auto could_be_labels = [&](const Columns& columns) {
    return has_classes(target) && holds_classes(table, columns, *target);
  };
  if (Columns text = those_of(among, [&](std::size_t i) { return table.columns[i].has_text(); });
      std::ssize(text) == width) {
    if (text != last && text != named && could_be_labels(last)) throw two_targets(table, text, last, target);
    return text;
  }
  if (has_classes(target) && width == 1) {
    const Columns fitting = those_of(named, [&](std::size_t i) { return could_be_labels({i}); });
    if (!fitting.empty() || !is_sure) named = fitting;
    if (named.size() == 1 && (is_sure || !could_be_labels(last))) return named;
  }
  if (named.empty()) return {};
  if (named[0] >= last[0]) return last;
  throw two_targets(table, {named[0]}, std::ssize(named) > width ? Columns{named.back()} : last, target);
}

Columns unmarked_targets(const Table& table, const Columns& among, std::int64_t width, const InputSpec* target) {
  Columns last(among.end() - width, among.end());
  Columns first(among.begin(), among.begin() + width);
  if (target == nullptr || first == last) return last;
  if (!has_classes(target)) {
    // A float target may be a label of 0 or 1, and nothing here tells that from a quantity.
    const InputSpec label{.type = i32, .classes = 2};
    const auto is_share = [](double value) { return value >= 0 && value <= 1; };
    if (width == 1 && holds_classes(table, first, label) &&
        !std::ranges::all_of(table.columns[last[0]].values, is_share))
      throw two_targets(table, first, last, target);
    return last;
  }
  const bool may_be_last = holds_classes(table, last, *target);
  if (holds_classes(table, first, *target)) {
    if (may_be_last) throw two_targets(table, first, last, target);
    return first;
  }
  Columns answers = those_of(among, [&](std::size_t i) { return table.columns[i].has_answers(); });
  return !may_be_last && std::ssize(answers) == width ? answers : last;
}

} // namespace halograd::data
