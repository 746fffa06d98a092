#pragma once

// What the names of files, members and columns say about the inputs that they are for.

#include <string>

namespace halograd::data {

/// Such as "y", "labels" and "y_train".
bool names_a_target(const std::string& name);
/// Those of them that hardly name anything else, as "output_voltage" or "y_position" may.
bool surely_names_a_target(const std::string& name);

/// In lower case, and without what programs put between words, so that "Sepal.Length" is "sepal length".
std::string folded(const std::string& name);
/// Without what TensorFlow's converter adds: "input_ids" for "serving_default_input_ids:0".
std::string undecorated(const std::string& input);

/// Whether they are the same but for decoration, spelling and words such as "train", as "train_X1" and "x_1:0" are.
bool is_same_name(const std::string& name, const std::string& input);

/// How far two names agree, in the words that tell one input from another.
struct Likeness {
  double shared = 0;         ///< the part of all their words that both have
  bool is_contained = false; ///< one has all the words of the other, as "train_mask" has of "mask"
};
Likeness likeness_of(const std::string& name, const std::string& input);

} // namespace halograd::data
