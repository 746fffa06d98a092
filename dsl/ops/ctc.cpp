// Graves et al., "Connectionist temporal classification" (2006): the forward recursion, in logarithms.

#include <cmath>

#include "dsl/ops/support.h"
#include "halograd/losses.h"
#include "halograd/scan.h"

namespace halograd {
namespace {

/// Stands for the logarithm of 0. It is finite, so that differences of it are not NaN.
constexpr double impossible = -1e30;

Expr log_of_sum(const std::vector<Expr>& logarithms) {
  Expr top = logarithms[0];
  for (const Expr& one : part(logarithms, 1)) top = maximum(top, one);
  top = stop_gradient(top);
  Expr total = 0.0;
  for (const Expr& one : logarithms) total += exp(one - top);
  return log(total) + top;
}

} // namespace

Tensor ctc_loss(const Tensor& log_probabilities, const Tensor& targets, const CtcOptions& options, Location where) {
  const OperatorScope scope("ctc_loss", where);
  require_integers(targets, "targets");
  if (log_probabilities.rank() != 3 || targets.rank() != 2 ||
      targets.dim(0).capacity() != log_probabilities.dim(0).capacity())
    fail_shapes(log_probabilities, targets, "they must be [batch, time, classes] and [batch, labels]");
  if (options.blank < 0 || options.blank >= log_probabilities.dim(2).capacity())
    fail(fmt::format("the blank is {}, which is no class", options.blank));
  const Dim batch = shared_dim(log_probabilities.dim(0), targets.dim(0));
  const Dim time = log_probabilities.dim(1);
  const Tensor steps = checked_lengths(options.input_lengths, batch, time, 1);
  const Tensor labels = checked_lengths(options.target_lengths, batch, targets.dim(1), 0);

  // The states are the labels, with a blank before, between and after them.
  const Dim states = 2 * targets.dim(1).capacity() + 1;
  const Tensor classes = compute({batch, states}, [&](const Index& b, const Index& s) {
    return select(s % 2 == 1 && s / 2 < labels(b), targets(b, minimum(s / 2, targets.dim(1).capacity() - 1)),
                  options.blank);
  });
  const Tensor emitted = compute({batch, time, states}, [&](const Index& b, const Index& t, const Index& s) {
    return select(t < steps(b), maximum(log_probabilities(b, t, classes(b, s)), impossible), 0.0);
  });
  const auto advance = [&](const std::vector<Tensor>& before, const std::vector<Tensor>& now) {
    const Tensor& alpha = before[0];
    return Scanned{{compute({batch, states},
                            [&](const Index& b, const Index& s) {
                              const Expr may_skip = s >= 2 && classes(b, s) != classes(b, s - 2);
                              const Expr arrived = log_of_sum({alpha(b, s), select(s >= 1, alpha(b, s - 1), impossible),
                                                               select(may_skip, alpha(b, s - 2), impossible)});
                              return select(now[1](b), arrived + now[0](b, s), alpha(b, s));
                            })},
                   {}};
  };
  const Tensor start = compute({batch, states}, [&](const Index&, const Index& s) {
    return cast(select(s == 0, 0.0, impossible), emitted.type());
  });
  const Tensor alpha = scan({start}, {emitted, arange(time) < unsqueeze(steps, 1)}, advance, {.axis = 1}).carries[0];
  Tensor losses(ir::make_map({batch}, [&](const Indices& at) {
    const Expr end = 2 * labels(at);
    const Expr loss = -log_of_sum({alpha(at[0], end), select(end > 0, alpha(at[0], end - 1), impossible)});
    return select(loss > -impossible / 2, options.zero_infinity ? 0.0 : INFINITY, loss);
  }));
  if (options.reduction == Reduction::None) return losses;
  return options.reduction == Reduction::Sum ? sum(losses) : mean(losses / cast(maximum(labels, 1), f32));
}

} // namespace halograd
