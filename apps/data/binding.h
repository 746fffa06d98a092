#pragma once

// Which numbers of the user's files go to which input. docs/reference/data.md has the rules.

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "apps/data/array.h"
#include "apps/data/preparation.h"
#include "backends/runtime/checkpoint/conversion.h"
#include "backends/runtime/tensor_info.h"

namespace halograd::data {

/// What an input of an entry point requires of its data.
struct InputSpec {
  std::string name;
  DType type;
  Extents example; ///< its shape without the batch axis
  bool is_batched = true;
  bool is_target = false;   ///< only the loss needs it
  std::int64_t classes = 0; ///< if known: the limit of an integer, or the last axis of one-hot floats
  bool recodes = false;     ///< it takes both labels and one-hot rows

  /// An axis of `example` that is a multiple of a named one.
  struct NamedAxis {
    int position;
    int number; ///< in the entry point's list
    std::string name;
    std::int64_t scale;
    std::int64_t capacity;
    bool is_open; ///< an array may have another length than `example` says
  };
  std::vector<NamedAxis> named;

  /// With the lengths that an array of this shape has on the open axes, where those can be told.
  InputSpec fitted_to(const Extents& shape) const;

  /// Its type as safetensors names it.
  std::string dtype() const { return runtime::dtype_of(static_cast<halograd_type>(type)); }
  /// Both are for one example.
  std::int64_t elements() const { return runtime::element_count(example); }
  std::int64_t bytes() const { return elements() * size_of(type); }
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
  /// How earlier tables were read. A new table is read in the same way, and is recorded here.
  std::shared_ptr<Preparation> preparation = std::make_shared<Preparation>();
  std::set<std::string> other_inputs; ///< of the step's other entry points. A file for one of them is no error
  bool trusts_names = true;           ///< false if the inputs' names are a converter's, and not the user's
  std::function<void(const std::string&)> note = [](const std::string&) {}; ///< tells the user of a guess
};

/// One for each input.
std::vector<Binding> bind(const std::vector<InputSpec>& specs, const Sources& sources);

/// How an array of this shape converts to the input. Empty if it cannot.
std::optional<Coding> coding_for(const Extents& shape, const InputSpec& spec);

/// All samples of the first input, then all of the second. `examples` is known for a file of targets.
std::vector<Binding> split_raw(const Bytes& bytes, const std::string& file, const std::vector<InputSpec>& specs,
                               const Sources& sources, std::optional<std::int64_t> examples = {});
/// One for each input, from `raw_inputs` and `raw_targets`.
std::vector<Binding> bind_raw(const std::vector<InputSpec>& specs, const Sources& sources);
/// Assigns the columns of one table to these inputs.
std::vector<Binding> split_table(const Table& table, const std::vector<InputSpec>& specs, const Sources& sources);

} // namespace halograd::data
