// Vocabulary reduction.

#include <cmath>

#include "dsl/ops/distinct.h"
#include "dsl/ops/support.h"
#include "halograd/ir/node.h"
#include "halograd/losses.h"
#include "halograd/sparse.h"

namespace halograd::nn {
namespace {

constexpr std::int64_t no_word = -1;

IdSet all_of(const Tensor& checked) {
  const Indices at = ir::open_indices(checked.shape());
  return {at, checked(at), checked(at) != no_word};
}

/// The lexicon's words for each source token.
Tensor translations(const Tensor& source, const Tensor& lexicon, std::int64_t vocabulary,
                    std::optional<std::int64_t> padding) {
  require_integers(lexicon, "the lexicon's words");
  if (lexicon.rank() != 2) fail(fmt::format("the lexicon is {}, not [source words, k]", to_string(lexicon.shape())));
  Tensor words = halograd::embedding(source, lexicon, EmbeddingOptions{padding});
  if (padding) words = select(unsqueeze(source == *padding, -1), *padding, words);
  ir::Node checked = *checked_ids(words, vocabulary, padding).node();
  for (ir::Check& check : checked.checks) check.subject = "the lexicon's word for a source token";
  return Tensor(ir::make_node(std::move(checked)));
}

/// With this length, rows of logits start on cache lines an odd number of lines apart, and so use all cache sets.
std::int64_t padded_capacity(std::int64_t words) { return words < 256 ? words : (ir::ceil_div(words, 16) | 1) * 16; }

Distinct candidates(const IdSet& targets, const Tensor& translated, std::int64_t vocabulary,
                    const ShortlistOptions& options) {
  std::vector<IdSet> sets = {targets, all_of(translated)};
  const std::int64_t padding = options.padding_id.value_or(no_word);
  const std::int64_t always = options.top + (padding >= options.top && padding < vocabulary ? 1 : 0);
  if (always > 0)
    sets.push_back(
        all_of(select(arange(always) < options.top, arange(always), std::clamp<std::int64_t>(padding, 0, vocabulary))));
  const std::int64_t most = element_count(ir::domain_of(targets.over)) + element_count(translated.shape()) + always;
  return distinct_below(sets, vocabulary, padded_capacity(std::min(most, vocabulary)));
}

} // namespace

Shortlist shortlist(Step& step, std::string_view name, const Tensor& hidden, std::int64_t vocabulary,
                    const Tensor& targets, const Tensor& source, const Tensor& lexicon, const ShortlistOptions& options,
                    Location where) {
  const OperatorScope operator_scope("nn::shortlist", where);
  const Scope scope = step.scope(name);
  if (hidden.rank() == 0 || capacities(targets.shape()) != capacities(part(hidden.shape(), 0, -1)))
    fail_shapes(hidden, targets, "states [..., width] take targets [...]");
  if (options.top < 0 || options.top > vocabulary)
    fail(fmt::format("top is {}, outside 0 to the vocabulary's {} words", options.top, vocabulary));
  const std::int64_t width = hidden.dim(-1).capacity();
  const double bound = 1 / std::sqrt(static_cast<double>(width));
  const Tensor weight =
      step.parameter("weight", {vocabulary, width}, init::uniform(-bound, bound), real_type(hidden.type()));
  const Tensor bias =
      options.bias ? step.parameter("bias", {vocabulary}, init::uniform(-bound, bound), weight.type()) : Tensor();

  const Tensor wanted = checked_ids(targets, vocabulary, options.padding_id);
  const IdSet own = all_of(wanted);
  const Distinct found =
      candidates(own, translations(source, lexicon, vocabulary, options.padding_id), vocabulary, options);

  Shortlist result{.words = found.values};
  result.targets = Tensor(ir::make_node(ir::compute_node(own.over, select(own.used, found.places[0], no_word))));
  result.logits = halograd::linear(hidden, halograd::embedding(result.words, weight),
                                   options.bias ? halograd::embedding(result.words, bias) : Tensor());
  result.full_logits = halograd::linear(hidden, weight, bias);
  const CrossEntropyOptions ignoring{.ignore_label = options.padding_id ? std::optional(no_word) : std::nullopt};
  result.loss = cross_entropy(result.logits, result.targets, ignoring);
  if (options.full_evaluation)
    result.loss = select(step.training(), result.loss, cross_entropy(result.full_logits, wanted, ignoring));
  return result;
}

} // namespace halograd::nn
