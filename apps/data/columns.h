#pragma once

// Which columns of a table are its index and its target, where no flag and no earlier table says so.

#include "apps/data/binding.h"
#include "halograd/error.h"

namespace halograd::data {

inline Columns those_of(Columns columns, const std::function<bool(std::size_t)>& holds) {
  std::erase_if(columns, std::not_fn(holds));
  return columns;
}

/// Whether the first column names or numbers the rows. With `is_strict`, rising or shuffled numbers do not show that.
bool starts_with_index(const Table& table, bool is_strict);

/// Whether the column is the "y" in "x,y,z".
bool is_coordinate(const Table& table, std::size_t column);
/// The columns whose names surely mark a target, or else those whose names may.
Columns named_as_targets(const Table& table, const Columns& among);

/// The `width` columns that their names or their words mark as the target, or none. If others could be meant as well,
/// that is an error. `target` is null unless there is just one.
Columns marked_targets(const Table& table, const Columns& among, std::int64_t width, const InputSpec* target);
/// The last columns, except that labels are just as often first.
Columns unmarked_targets(const Table& table, const Columns& among, std::int64_t width, const InputSpec* target);

// Reads a table as an earlier one was read, so that each column and each class means the same to the weights.

/// The earlier table's columns among these, by their names. Empty if one is lacking.
Columns find_by_name(const Table& table, const Columns& among, const ColumnLayout& earlier);
/// Finds the columns by their positions instead. The table must have the earlier table's columns, with or without its
/// targets.
Columns find_by_place(const Table& table, const Columns& among, const ColumnLayout& earlier, const Preparation& all);
/// The error for a table that lacks one of the earlier table's columns.
Error lacking(const Table& table, const Columns& among, const ColumnLayout& earlier);

/// Puts the chosen columns in the earlier order. Fails if they differ more than `ColumnLayout::change` allows.
Columns aligned(const Table& table, const Columns& columns, const ColumnLayout& earlier, const Sources& sources);

/// The name of each class, for a target of words. `earlier` is null if there are none to follow.
std::vector<std::string> classes_of(const Table& table, const Columns& columns, const InputSpec& spec,
                                    const ColumnLayout* earlier);

} // namespace halograd::data
