#pragma once

// A record as the network reads it: hardware, task, the decisions one by one, then what follows from them.

#include <random>

#include "costmodel/tokens/dimensions.h"
#include "costmodel/tokens/vocabulary.h"

namespace halograd::cost {

/// A weighted sum of rows of the table.
struct Token {
  void add(int row, double weight = 1);

  std::array<std::int32_t, network::bag> rows{};
  std::array<float, network::bag> weights{};
  int size = 0;
  int next_class = -1; ///< of the decision that follows, if one does
};

/// The tokens for the hardware, the task and its structure. With `noise`, for training, some fields are left out, some
/// words are unknown and the hardware's numbers are a little off, so that the model leans on none of them alone.
std::vector<Token> prefix_of(const Vocabulary& vocabulary, const Context& context, std::mt19937_64* noise = nullptr);

/// A start token, one for each decision, and one for each group of derived fields. A token also names the decision
/// after it and that one's default, which the next-decision head answers.
std::vector<Token> suffix_of(const Vocabulary& vocabulary, const Trial& trial);

/// The answer of the next-decision head that stands for a value. The default is 0, and large values share classes.
int class_of(const Value& value, std::optional<double> preferred);

/// The same tokens for people, such as "[type=matmul] [vector=1]". What the model does not know is [UNKNOWN].
std::string tokens_text(const Vocabulary& vocabulary, Part part, const Fields& fields);

} // namespace halograd::cost
