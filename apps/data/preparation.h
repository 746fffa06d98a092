#pragma once

// How the data of a training run was read. A checkpoint keeps it, so that later runs give the weights the same inputs.

#include <map>

#include "apps/data/table.h"

namespace halograd::data {

/// The columns that the first table gave an input. Later tables must match them.
struct ColumnLayout {
  /// How a later table may differ, as it does when weights are trained further on another task.
  enum class Change : std::uint8_t {
    None,
    Whole, ///< it may have other columns or classes if none is the same as before
    Part   ///< some may be the same as before, and those keep their positions
  };

  std::vector<std::string> names; ///< of the columns, in the input's order. Empty without a header
  Columns places;
  std::size_t width = 0;            ///< of that table
  std::vector<std::string> classes; ///< by their numbers, if the table had words for them
  bool is_target = false;

  std::string origin; ///< the table or the checkpoint, for messages
  Change change = Change::None;
};

struct Preparation {
  float divisor = 1;
  std::vector<std::string> target_columns;
  std::vector<std::string> skipped_columns;
  std::optional<bool> has_header;
  std::optional<char> decimal_mark;
  std::map<std::string, ColumnLayout> inputs;

  /// The key of a checkpoint's metadata. docs/reference/formats.md describes the value.
  static constexpr const char* note_name = "halograd.data";
  std::string to_note() const;
  /// `file` has that note.
  static Preparation from_note(const std::string& note, const std::string& file);
};

} // namespace halograd::data
