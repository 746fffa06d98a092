#pragma once

// What the names of files, members and columns say about the inputs that they are for. The order of files
// decides only where their names say nothing.

#include "apps/data/binding.h"

namespace halograd::data {

/// Such as "y", "labels" and "y_train".
bool names_a_target(const std::string& name);
/// A stricter test, which leaves out names that a feature may have, such as "output_voltage" and "y_position".
bool surely_names_a_target(const std::string& name);

/// In lower case, and without what programs put between words, so that "Sepal.Length" is "sepal length".
std::string folded(const std::string& name);
/// Without what TensorFlow's converter adds: "input_ids" for "serving_default_input_ids:0".
std::string undecorated(const std::string& input);

/// An array or a table that is not yet bound to an input.
struct Candidate {
  std::string name;  ///< the member's, or the file's without its folder and extension
  std::string label; ///< for messages
};

/// Whether this candidate's shape suits this input, by their positions.
using Fits = std::function<bool(std::size_t spec, std::size_t candidate)>;

/// For each input, the candidate that is named for it, if there is one. That is the candidate with its name but for a
/// converter's additions, or else the one that fits and whose name is most like it, and more like no other input's.
std::vector<std::optional<std::size_t>> match_by_name(const std::vector<InputSpec>& specs,
                                                      const std::vector<Candidate>& candidates, const Fits& fits);

/// Fails if a candidate that is about to go to `spec` for its shape or its place has a name more like that of another
/// input.
void check_not_named_for(const Candidate& candidate, const InputSpec& spec, const std::vector<InputSpec>& rivals);

} // namespace halograd::data
