#pragma once

#include "costmodel/sentence.h"

namespace halograd::cost {

/// The arrays of one call of the network.
struct Batch {
  static constexpr std::size_t places = std::size_t{network::groups} * network::members;

  /// Empties it, and keeps its memory.
  void clear();
  void set_prefix(int group, const std::array<Token, network::prefix_tokens>& tokens);
  /// `place` is `group * members + member`. The heads answer at the last token. `imitation` is how much the
  /// next-decision head should learn from this schedule.
  void set_suffix(std::size_t place, std::span<const Token> tokens, double imitation = 0);

  std::vector<std::int32_t> prefix_rows = std::vector<std::int32_t>(prefix_size);
  std::vector<float> prefix_weights = std::vector<float>(prefix_size);
  // These grow with the longest suffix.
  std::vector<std::int32_t> rows;
  std::vector<float> weights;
  std::vector<float> is_last;
  std::vector<std::int32_t> next_class;
  std::vector<float> next_weight;
  // For training: the logarithm of each time over the model's baseline, and its weight in the rank loss.
  std::array<float, places> target{};
  std::array<float, places> importance{};

private:
  static constexpr std::size_t prefix_size = std::size_t{network::groups} * network::prefix_tokens * network::bag;

  void resize(std::size_t tokens);
};

} // namespace halograd::cost
