#pragma once

#include "halograd/dsl.h"

namespace translation {

/// A small decoder: the state at each position, from the mean of the source's words and from the previous word.
inline halograd::Tensor decode(halograd::Step& step, const halograd::Tensor& source, const halograd::Tensor& previous,
                               std::int64_t words, std::int64_t width, std::optional<std::int64_t> padding_id = {}) {
  using namespace halograd;
  const Tensor context = nn::embedding_bag(step, "source", source, words, width, {.padding_id = padding_id});
  const Tensor last = nn::embedding(step, "target", previous, words, width, {.padding_id = padding_id});
  const Tensor both = concat({broadcast_to(unsqueeze(context, 1), last.shape()), last}, 2);
  return tanh(nn::linear(step, "mix", both, width));
}

} // namespace translation
