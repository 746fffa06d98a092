#include "costmodel/batch.h"

#include <algorithm>

namespace halograd::cost {

using network::bag;

void Batch::resize(std::size_t tokens) {
  rows.resize(tokens * places * bag);
  weights.resize(tokens * places * bag);
  is_last.resize(tokens * places);
  next_class.resize(tokens * places);
  next_weight.resize(tokens * places);
}

void Batch::clear() {
  resize(0);
  importance.fill(0);
}

void Batch::set_prefix(int group, const std::array<Token, network::prefix_tokens>& tokens) {
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    const std::size_t first = (group * tokens.size() + i) * bag;
    std::ranges::copy(tokens[i].rows, &prefix_rows[first]);
    std::ranges::copy(tokens[i].weights, &prefix_weights[first]);
  }
}

void Batch::set_suffix(std::size_t place, std::span<const Token> tokens, double imitation) {
  if (tokens.size() * places > is_last.size()) resize(tokens.size());
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    const std::size_t at = i * places + place;
    std::ranges::copy(tokens[i].rows, &rows[at * bag]);
    std::ranges::copy(tokens[i].weights, &weights[at * bag]);
    is_last[at] = i + 1 == tokens.size() ? 1 : 0;
    next_class[at] = std::max(tokens[i].next_class, 0);
    next_weight[at] = tokens[i].next_class >= 0 ? static_cast<float>(imitation) : 0;
  }
}

} // namespace halograd::cost
