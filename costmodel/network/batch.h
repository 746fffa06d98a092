#pragma once

// Tokens as the arrays that the network takes.

#include "costmodel/tokens/sentence.h"

namespace halograd::cost {

struct Prefixes {
  explicit Prefixes(std::size_t count);

  void set(std::size_t group, std::span<const Token> tokens);

  std::vector<std::int32_t> rows;
  std::vector<float> weights;
  std::vector<float> mask;
};

/// The arrays grow with the longest suffix.
struct Suffixes {
  /// Keeps its memory.
  void clear() { resize(0); }
  /// The heads answer at the last token. `imitation` is how much the next-decision head should learn from this one.
  void set(std::size_t place, std::span<const Token> tokens, double imitation = 0);
  void resize(std::size_t tokens);

  std::size_t places;
  std::vector<std::int32_t> rows;
  std::vector<float> weights;
  std::vector<float> is_last;
  std::vector<std::int32_t> next_class;
  std::vector<float> next_weight;
};

/// One step of training. A suffix's place is `group * members + member`.
struct Batch {
  static constexpr std::size_t places = std::size_t{network::groups} * network::members;

  void clear();

  Prefixes prefixes{network::groups};
  Suffixes suffixes{places};
  std::array<float, places> target{};     ///< the logarithm of each time over the model's baseline
  std::array<float, places> importance{}; ///< its weight in the losses
  std::array<float, places> reference{};  ///< its share in the time that its group's spreads are relative to
};

} // namespace halograd::cost
