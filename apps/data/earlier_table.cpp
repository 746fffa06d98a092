#include <algorithm>

#include <fmt/format.h>

#include "apps/data/columns.h"
#include "apps/data/names.h"

namespace halograd::data {
namespace {

using Names = std::vector<std::string>;
using Change = ColumnLayout::Change;

constexpr std::size_t nowhere = SIZE_MAX;

Names headings_of(const Table& table, const Columns& columns) {
  Names names;
  for (const std::size_t i : columns) names.push_back(table.columns[i].name);
  return names;
}

/// For each wanted name, where it is among `names`, or nowhere. Repeated names pair up in order.
std::vector<std::size_t> positions_of(const Names& wanted, const Names& names, bool may_fold) {
  std::vector<std::size_t> positions(wanted.size(), nowhere);
  std::vector<bool> is_taken(names.size());
  for (const bool folds : {false, may_fold}) {
    const auto key = [&](const std::string& name) { return folds ? folded(name) : name; };
    std::multimap<std::string, std::size_t> free;
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (!is_taken[i]) free.emplace(key(names[i]), i);
    }
    for (std::size_t n = 0; n < wanted.size(); ++n) {
      const auto found = free.lower_bound(key(wanted[n]));
      if (positions[n] != nowhere || found == free.end() || found->first != key(wanted[n])) continue;
      positions[n] = free.extract(found).mapped();
      is_taken[positions[n]] = true;
    }
  }
  return positions;
}

bool shares_none(const std::vector<std::size_t>& positions) {
  return std::ranges::count(positions, nowhere) == std::ssize(positions);
}

bool may_differ(const std::vector<std::size_t>& positions, const ColumnLayout& earlier) {
  return earlier.change == Change::Part || (earlier.change == Change::Whole && shares_none(positions));
}

/// Reorders the items by `positions`. Items that have no position fill the gaps, in order.
template <class T> std::vector<T> placed(const std::vector<T>& items, const std::vector<std::size_t>& positions) {
  const std::set<std::size_t> known(positions.begin(), positions.end());
  std::vector<T> all;
  std::size_t next_new = 0;
  for (const std::size_t position : positions) {
    while (position == nowhere && known.contains(next_new)) ++next_new;
    all.push_back(items[position == nowhere ? next_new++ : position]);
  }
  return all;
}

std::string listed(const Names& names) { return fmt::format("{:.200}", fmt::format("{}", fmt::join(names, ", "))); }

/// A file of labels alone may use any header. In other files, one usual name of a target may replace another.
bool is_renamed_target(const Table& table, const Columns& columns, const ColumnLayout& earlier) {
  Names all;
  for (const Table::Column& column : table.columns) all.push_back(column.name);
  return earlier.is_target && shares_none(positions_of(earlier.names, all, true)) &&
         (columns.size() == all.size() || std::ranges::all_of(headings_of(table, columns), names_a_target));
}

} // namespace

Columns find_by_name(const Table& table, const Columns& among, const ColumnLayout& earlier) {
  Columns found;
  for (const std::size_t position : positions_of(earlier.names, headings_of(table, among), true)) {
    if (position == nowhere) return {};
    found.push_back(among[position]);
  }
  const Names taken = headings_of(table, found);
  const std::set<std::string> names(taken.begin(), taken.end());
  const std::set<std::size_t> places(found.begin(), found.end());
  for (const std::size_t i : among) {
    if (const std::string& name = table.columns[i].name; !places.contains(i) && names.contains(name))
      throw Error(fmt::format("{}: more than one column is '{}'; --skip-column leaves one out", table.file, name));
  }
  return found;
}

Columns find_by_place(const Table& table, const Columns& among, const ColumnLayout& earlier, const Preparation& all) {
  Columns gone;
  for (const auto& [name, other] : all.inputs) {
    if (other.is_target && other.width == earlier.width && table.columns.size() != earlier.width)
      gone.insert(gone.end(), other.places.begin(), other.places.end());
  }
  if (table.columns.size() + gone.size() != earlier.width || (earlier.is_target && !gone.empty())) return {};
  std::ranges::sort(gone);
  Columns found;
  for (const std::size_t place : earlier.places) {
    const std::size_t column = place - (std::ranges::lower_bound(gone, place) - gone.begin());
    if (!std::ranges::binary_search(among, column) || std::ranges::binary_search(gone, place)) return {};
    found.push_back(column);
  }
  return found;
}

Error lacking(const Table& table, const Columns& among, const ColumnLayout& earlier) {
  const std::vector<std::size_t> positions = positions_of(earlier.names, headings_of(table, among), true);
  const std::string& name = earlier.names.at(std::ranges::find(positions, nowhere) - positions.begin());
  const bool is_there = std::ranges::count(table.columns, name, &Table::Column::name) > 0;
  return Error(fmt::format("{}: {} the column '{}' of {}, whose {} {}{}", table.file,
                           is_there ? "the flags leave out" : "it lacks", name, earlier.origin,
                           earlier.is_target ? "target is" : "columns are", listed(earlier.names),
                           earlier.change == Change::Whole ? ". With --partial, another column takes its place" : ""));
}

Columns aligned(const Table& table, const Columns& columns, const ColumnLayout& earlier, const Sources& sources) {
  if (!table.has_header || earlier.names.empty()) {
    if (table.has_header || table.columns.size() != earlier.width || columns == earlier.places ||
        earlier.change != Change::None)
      return columns;
    throw Error(fmt::format("{}: the flags choose other columns than {}, which took {}", table.file, earlier.origin,
                            described(table, earlier.places)));
  }
  const Names names = headings_of(table, columns);
  const std::vector<std::size_t> positions = positions_of(earlier.names, names, true);
  if (std::ranges::count(positions, nowhere) > 0) {
    if (!may_differ(positions, earlier) && !is_renamed_target(table, columns, earlier))
      throw lacking(table, columns, earlier);
    sources.note(fmt::format("{}: {} in place of {} of {}", table.file, listed(placed(names, positions)),
                             listed(earlier.names), earlier.origin));
  }
  return placed(columns, positions);
}

Names classes_of(const Table& table, const Columns& columns, const InputSpec& spec, const ColumnLayout* earlier) {
  std::set<std::string> distinct;
  for (const std::size_t i : columns) distinct.insert(table.columns[i].words.begin(), table.columns[i].words.end());
  Names words(distinct.begin(), distinct.end());
  Names known = earlier != nullptr ? earlier->classes : Names();
  if (words.empty()) return known;
  const std::vector<std::size_t> positions = positions_of(known, words, false);
  if (!known.empty()) {
    const std::vector<std::size_t> numbers = positions_of(words, known, false);
    const auto stranger = std::ranges::find(numbers, nowhere);
    if (stranger == numbers.end()) return known;
    if (!may_differ(positions, *earlier)) {
      throw Error(fmt::format(
          "{}: '{:.40}' in {} is no class of {}, whose classes are {}{}", table.file, words[stranger - numbers.begin()],
          described(table, columns), earlier->origin, listed(known),
          earlier->change == Change::Whole ? ". With --partial, it takes the number of one that this file lacks" : ""));
    }
  }
  if (shares_none(positions) &&
      std::ranges::none_of(columns, [&](std::size_t i) { return table.columns[i].has_text(); }))
    return {};
  if (std::ssize(words) != spec.classes) {
    throw Error(fmt::format("{}: {} has {} different words for {} classes ({}); each class must occur, in one spelling",
                            table.file, described(table, columns), words.size(), spec.classes, listed(words)));
  }
  return known.empty() ? words : placed(words, positions);
}

} // namespace halograd::data
