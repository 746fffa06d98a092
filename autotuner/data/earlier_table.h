#pragma once

// Reads a table as an earlier one was read, so that each column and each class means the same to the weights.

#include "autotuner/data/binding.h"
#include "halograd/error.h"

namespace halograd::data {

/// The earlier table's columns among these, by their names. Empty if one is lacking.
Columns find_by_name(const Table& table, const Columns& among, const Headings& earlier);
/// The same by their places, if the table is as wide as that one, or lacks just its targets.
Columns find_by_place(const Table& table, const Columns& among, const Headings& earlier, const Preparation& all);
/// The error for a table that lacks one of them.
Error lacking(const Table& table, const Columns& among, const Headings& earlier);

/// Puts columns that were chosen in another way in the earlier order, or fails if they may not differ so.
Columns aligned(const Table& table, const Columns& columns, const Headings& earlier, const Sources& sources);

/// The name of each class, for a target of words. `earlier` is null if there are none to follow.
std::vector<std::string> classes_of(const Table& table, const Columns& columns, const Need& need,
                                    const Headings* earlier);

} // namespace halograd::data
