#pragma once

// Which numbers of the user's files go to which input. docs/data.md has the rules.

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "autotuner/data/array.h"
#include "autotuner/data/preparation.h"

namespace halograd::data {

/// An input of an entry point.
struct Need {
  std::string name;
  DType type;
  Extents example; ///< its shape without the batch axis
  bool is_batched = true;
  bool is_target = false;   ///< only the loss needs it
  std::int64_t classes = 0; ///< if known: the limit of an integer, or the last axis of one-hot floats
  bool recodes = false;     ///< it takes both labels and one-hot rows

  std::int64_t elements() const;
};

enum class Coding : std::uint8_t { Plain, LabelsToOneHot, OneHotToLabels };

struct Binding {
  FileArray array; ///< for a batched input, its first axis is the examples
  Coding coding = Coding::Plain;
  std::uint64_t index = 0; ///< a digest of its table's index, if it has one
};

struct Sources {
  std::vector<std::string> files; ///< each [INPUT=]FILE[:MEMBER]
  std::string raw_inputs;         ///< with `raw_targets`, in place of those
  std::string raw_targets;
  std::vector<std::string> target_columns; ///< of a table, by name or from 1
  std::vector<std::string> skipped_columns;
  std::optional<bool> has_header;
  std::optional<char> decimal_mark;
  /// What earlier tables were like. Tables follow it, and add to it.
  std::shared_ptr<Preparation> preparation = std::make_shared<Preparation>();
  std::shared_ptr<FileOpener> opener = std::make_shared<FileOpener>();
  std::set<std::string> other_inputs; ///< of the step, which a file may be given for in vain
  bool trusts_names = true;           ///< false if the inputs' names are a converter's, and not the user's
  std::function<void(const std::string&)> note = [](const std::string&) {}; ///< tells of a choice that was made
};

/// One for each need.
std::vector<Binding> bind(const std::vector<Need>& needs, const Sources& sources);

/// How an array of this shape can serve.
std::optional<Coding> coding_for(const Extents& shape, const Need& need);

/// All samples of the first input, then all of the second. `examples` is known for a file of targets.
std::vector<Binding> split_raw(const Bytes& bytes, const std::string& file, const std::vector<Need>& needs,
                               const Sources& sources, std::optional<std::int64_t> examples = {});
/// One for each need, from `raw_inputs` and `raw_targets`.
std::vector<Binding> bind_raw(const std::vector<Need>& needs, const Sources& sources);
/// Deals the columns of one table out to these inputs.
std::vector<Binding> split_table(const Table& table, const std::vector<Need>& needs, const Sources& sources);

} // namespace halograd::data
