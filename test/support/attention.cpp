#include "test/support/attention.h"

#include "dsl/ir/support.h"

namespace halograd::testing {

Step attending(const Dim& length, const Attend& attend, Step step) {
  const Tensor x = step.input("x", {2, 3, length, 2});
  const auto factor = [&](const char* name) { return x * step.parameter(name, {3, 1, 2}, init::uniform(-1, 1)) + 0.1; };
  const Tensor y = attend(step, factor("q"), factor("k"), factor("v"));
  step.output("y", y);
  step.minimize(sum(square(y - x)), Sgd{.learning_rate = 0.01});
  return step;
}

Tensor is_earlier(const Tensor& q) { return arange(q.dim(2)) <= unsqueeze(arange(q.dim(2)), 1); }

Tensor exported(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& allowed) {
  const Tensor weights = softmax(matmul(q * 0.7, transpose(k) * 0.7) + select(allowed, 0.0, -3.4028234e38));
  return matmul(select(weights != weights, 0.0, weights), v);
}

Tensor merged(const Tensor& q, const Tensor& k, const Tensor& v) {
  const auto flat = [](const Tensor& x) { return reshape(x, joined({x.dim(0).times(3)}, part(x.shape(), 2))); };
  const Tensor scores = reshape(matmul(flat(q), transpose(flat(k))), {q.dim(0), 3, q.dim(2), q.dim(2)});
  return reshape(matmul(flat(softmax(select(is_earlier(q), scores, -INFINITY))), flat(v)), q.shape());
}

const std::map<std::string, Attend>& spellings() {
  static const std::map<std::string, Attend> all = {
      {"causal", [](Step&, auto& q, auto& k, auto& v) { return attention(q, k, v, {.causal = true}); }},
      {"exported", [](Step&, auto& q, auto& k, auto& v) { return exported(q, k, v, is_earlier(q)); }},
      {"merged", [](Step&, auto& q, auto& k, auto& v) { return merged(q, k, v); }},
      {"dropout",
       [](Step& step, auto& q, auto& k, auto& v) {
         return attention(q, k, v,
                          {.causal = true, .on_weights = [&](const Tensor& w) { return nn::dropout(step, w, 0.3); }});
       }},
      {"mask from data", [](Step& step, auto& q, auto& k, auto& v) {
         return attention(q, k, v, {.causal = true, .mask = step.input("mask", {2, 1, 1, k.dim(2)}) > 0.0});
       }}};
  return all;
}

} // namespace halograd::testing
