#pragma once

// Which columns of a table are its index and its target, where no flag and no earlier table says so.

#include "autotuner/data/binding.h"

namespace halograd::data {

/// Whether the first column names or numbers the rows. With `is_strict`, rising or shuffled numbers do not show that.
bool starts_with_index(const Table& table, bool is_strict);

/// Whether the column is the "y" in "x,y,z".
bool is_coordinate(const Table& table, std::size_t column);
/// Those that surely have a target's name, or else those that may have.
Columns named_as_targets(const Table& table, const Columns& among);

/// The `width` columns that their names or their words mark as the target, or none. If others could be meant as well,
/// that is an error. `target` is null unless there is just one.
Columns marked_targets(const Table& table, const Columns& among, std::int64_t width, const Need* target);
/// The last columns, except that labels are just as often first.
Columns unmarked_targets(const Table& table, const Columns& among, std::int64_t width, const Need* target);

} // namespace halograd::data
