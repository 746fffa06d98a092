#include "costmodel/network/batch.h"

#include <algorithm>

namespace halograd::cost {

using network::bag;
using network::prefix_tokens;

Prefixes::Prefixes(std::size_t count)
    : rows(count * prefix_tokens * bag), weights(rows.size()), mask(count * prefix_tokens) {}

void Prefixes::set(std::size_t group, std::span<const Token> tokens) {
  constexpr float hidden = -1e9F;
  const Token none;
  for (std::size_t i = 0; i < prefix_tokens; ++i) {
    const std::size_t at = group * prefix_tokens + i;
    const Token& token = i < tokens.size() ? tokens[i] : none;
    std::ranges::copy(token.rows, &rows[at * bag]);
    std::ranges::copy(token.weights, &weights[at * bag]);
    mask[at] = i < tokens.size() ? 0 : hidden;
  }
}

void Suffixes::resize(std::size_t tokens) {
  rows.resize(tokens * places * bag);
  weights.resize(tokens * places * bag);
  is_last.resize(tokens * places);
  next_class.resize(tokens * places);
  next_weight.resize(tokens * places);
}

void Suffixes::set(std::size_t place, std::span<const Token> tokens, double imitation) {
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

void Batch::clear() {
  suffixes.clear();
  importance.fill(0);
  reference.fill(0);
}

} // namespace halograd::cost
