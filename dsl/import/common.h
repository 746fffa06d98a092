#pragma once

// What the readers of all model formats share, besides the operators.

#include "halograd/model_file.h"

#include <span>

namespace halograd::detail {

/// Text from a file as valid UTF-8 without control characters, and not too long for a name.
std::string printable(std::string_view text);
/// Fails if the bytes are those that git leaves in place of a large file.
void refuse_lfs_pointer(std::string_view bytes);

/// What a model needs and halograd lacks. One error names all of it.
struct Unsupported {
  std::map<std::string, int> operators;                  ///< with the number of uses
  std::map<std::string, std::vector<std::string>> kinds; ///< other faults, each with the tensors that have it

  void require_none() const;
};

/// What the values of a float constant look like.
struct Contents {
  Contents() = default;
  /// `width` is the length of the last axis.
  Contents(const std::vector<float>& values, std::int64_t width);

  std::int64_t count = 0;
  float least = 0;
  float most = 0;
  bool is_mask = false;     ///< zeros and ones, or with numbers so low that a softmax ignores their places
  bool is_sinusoid = false; ///< each row holds pairs of a sine and a cosine, as fixed positions do

  bool is_uniform() const { return least == most; }
  bool is_all(float value) const { return least == value && most == value; }
};

/// Adds an input for what each output should be, and returns the loss that `settings` name, by onert's formulas.
Tensor loss_of(ModelStep& result, const AppliedModel& applied, const TrainingSettings& settings, bool with_accuracy);
/// The optimizer of the settings, with their rate.
Optimizer optimizer_of(const TrainingSettings& settings);

} // namespace halograd::detail
