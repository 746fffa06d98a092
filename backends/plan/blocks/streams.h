#pragma once

// A GPU's fusion groups over blocks. Each is a loop over blocks of the axis that its results reduce.

#include "backends/plan/blocks/blocks.h"
#include "backends/plan/blocks/family.h"

namespace halograd::backend {

/// A sum's term as `inner * scale`, in which `inner` has the factor exp(score - shift). Neither `scale` nor `shift`
/// varies within the sum, so it can be taken beside any other shift and be corrected afterwards.
struct SoftmaxTerm {
  Expr inner;
  Expr weight; ///< that factor
  Expr shift;
  Expr scale;
};

/// `is_early` says whether a value is known before the scores' maximum is, and `is_fixed` whether it stays the same
/// throughout the sum.
std::optional<SoftmaxTerm> softmax_term(const Expr& term, const Expr& score,
                                        const std::function<bool(const Expr&)>& is_early,
                                        const std::function<bool(const Expr&)>& is_fixed);

struct Stream {
  std::shared_ptr<const Family> family;
  std::shared_ptr<SeedTerms> terms;
  int axis; ///< of the seed
  std::int64_t size;
  std::string subject;
  std::vector<ir::NodePtr> results;
  /// The results that need a maximum among them, and so are rescaled as that grows.
  ir::NodePtr maximum;
  ir::NodeMap<SoftmaxTerm> running;
};

/// The entry point with each stream's own copies of the wide nodes, and with the nodes that its running sums need.
BlockedEntry with_streams(const ir::EntryPoint& entry, const std::vector<Stream>& streams);

} // namespace halograd::backend
