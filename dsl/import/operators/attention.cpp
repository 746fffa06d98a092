#include "dsl/import/operators/table.h"
#include "halograd/scan.h"

#include <cmath>

namespace halograd::operators {
namespace {

/// From [batch, time, heads * width] to [batch, time, heads, width].
Tensor by_head(const Call& call, const Tensor& x, std::int64_t heads) {
  require_rank(x, 3, 3);
  return reshaped(call.folder, x, {x.dim(0), x.dim(1), positive(heads, "number of heads"), -1});
}

Tensor heads_joined(const Call& call, const Tensor& x) { return reshaped(call.folder, x, {x.dim(0), x.dim(1), -1}); }

/// Repeats each head, so that there are so many.
Tensor with_heads(const Tensor& x, int axis, const Dim& heads) {
  const std::int64_t copies = heads.capacity() / x.dim(axis).capacity();
  if (copies * x.dim(axis).capacity() != heads.capacity())
    fail(fmt::format("{} heads cannot share {}", heads.capacity(), x.dim(axis).capacity()));
  return copies == 1 ? x : compute(with(x.shape(), axis, heads), [&](const Indices& at) {
    return x(with(at, axis, at[axis] / copies));
  });
}

/// `scores` [batch, heads, queries, keys] with the mask added, and minus infinity where a query may not look.
Tensor masked_scores(const Call& call, Tensor scores) {
  const Tensor keys = arange(scores.dim(3));
  if (Tensor mask = call.optional(3); mask.defined()) {
    const bool is_added = mask.type() != boolean;
    require_rank(mask, 1, 4);
    if (const std::int64_t missing = scores.dim(3).capacity() - mask.dim(-1).capacity();
        missing > 0 && (call.opset >= 24 || mask.dim(-1) != 1))
      mask = is_added ? pad(cast(mask, f32), {{0, missing}}, -INFINITY) : pad(mask, {{0, missing}}, false);
    scores = is_added ? scores + mask : select(mask, scores, -INFINITY);
  }
  Tensor position = unsqueeze(arange(scores.dim(2)), 1);
  if (call.optional(4).defined()) position = position + length(call.input(4).dim(2));
  if (call.has(6)) {
    const Tensor lengths = cast(unsqueeze(unsqueeze(unsqueeze(call.input(6), 1), 1), 1), i32);
    if (!call.optional(4).defined()) position = position + lengths - length(scores.dim(2));
    scores = select(keys < lengths, scores, -INFINITY);
  }
  const std::int64_t left = std::min(call.integer("left_window_size", -1), max_extent / 2);
  const std::int64_t right =
      call.flag("is_causal") ? 0 : std::min(call.integer("right_window_size", -1), max_extent / 2);
  if (left >= 0) scores = select(keys >= position - left, scores, -INFINITY);
  return right >= 0 ? select(keys <= position + right, scores, -INFINITY) : scores;
}

Results attending(const Call& call) {
  const bool is_packed = call.input(0).rank() == 3;
  const auto operand = [&](int input, const char* heads) {
    const Tensor x =
        is_packed ? transpose(by_head(call, call.input(input), call.integer(heads)), 1, 2) : call.input(input);
    require_rank(x, 4, 4);
    return input > 0 && call.optional(input + 3).defined() ? concat({call.input(input + 3), x}, 2) : x;
  };
  const Tensor q = operand(0, "q_num_heads");
  const Tensor k = operand(1, "kv_num_heads");
  const Tensor v = operand(2, "kv_num_heads");
  const double cap = call.real("softcap", 0);
  Tensors stages = {matmul(q, transpose(with_heads(k, 1, q.dim(1)))) *
                    call.real("scale", 1 / std::sqrt(static_cast<double>(q.dim(3).capacity())))};
  stages.push_back(cap > 0 ? cap * tanh(stages[0] / cap) : stages[0]);
  stages.push_back(masked_scores(call, stages[1]));
  const bool may_mask_rows = call.has(3) || call.has(6) || call.integer("left_window_size", -1) >= 0;
  stages.push_back(may_mask_rows ? softmax_or_zeros(stages[2]) : softmax(stages[2]));
  const Tensor y = matmul(stages[3], with_heads(v, 1, q.dim(1)));
  return Tensors{is_packed ? heads_joined(call, transpose(y, 1, 2)) : y, k, v,
                 stages[axis_among(call.integer("qk_matmul_output_mode", 0), 4)]};
}

Results rotating(const Call& call) {
  const bool is_packed = call.input(0).rank() == 3;
  const Tensor x = is_packed ? transpose(by_head(call, call.input(0), call.integer("num_heads")), 1, 2) : call.input(0);
  require_rank(x, 4, 4);
  const std::int64_t width = x.dim(3).capacity();
  const std::int64_t turned =
      call.integer("rotary_embedding_dim", 0) > 0 ? std::min(call.integer("rotary_embedding_dim"), width) : width;
  const auto table = [&](int input) {
    const Tensor rows = call.has(3) ? embedding(call.input(3), call.input(input)) : call.input(input);
    return unsqueeze(slice(rows, -1, 0, turned / 2), 1);
  };
  const int side = call.flag("interleaved") ? -1 : -2;
  const Shape outer = first(x.shape(), 3);
  const Tensor pairs =
      reshape(slice(x, 3, 0, turned), joined(outer, side == -1 ? Shape{turned / 2, 2} : Shape{2, turned / 2}));
  const Tensor a = pick(pairs, side, 0);
  const Tensor b = pick(pairs, side, 1);
  const Tensor cosine = table(1);
  const Tensor sine = table(2);
  Tensor y = reshape(stack({a * cosine - b * sine, b * cosine + a * sine}, side), joined(outer, {turned}));
  if (turned < width) y = concat({y, slice(x, 3, turned, width)}, 3);
  return is_packed ? heads_joined(call, transpose(y, 1, 2)) : y;
}

/// Each head's state is a matrix that remembers values by their keys.
Results linear_attention(const Call& call) {
  const std::string rule = call.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const std::int64_t heads =
      call.integer("v_num_heads", 0) > 0 ? call.integer("v_num_heads") : call.integer("kv_num_heads");
  const Tensor v = by_head(call, call.input(2), heads);
  const Tensor k = with_heads(by_head(call, call.input(1), call.integer("kv_num_heads")), 2, heads);
  Tensor q = by_head(call, call.input(0), call.integer("q_num_heads"));
  if (q.dim(2).capacity() < heads) q = with_heads(q, 2, heads);
  const Tensor kept = rule.starts_with("gated") ? exp(by_head(call, call.input(4), heads)) : ones(k.shape());
  const Tensor rate = rule.ends_with("delta") ? unsqueeze(call.input(5), -1) : ones(v.shape());
  const Shape shape = {v.dim(0), heads, k.dim(3), v.dim(3)};
  const auto advance = [&](const Tensors& before, const Tensors& now) {
    const Tensor state = before[0] * unsqueeze(now[2], -1);
    const Tensor value =
        rule.ends_with("delta") ? now[3] * (now[1] - einsum("bhkv,bhk->bhv", {state, now[0]})) : now[1];
    const Tensor next = state + unsqueeze(now[0], -1) * unsqueeze(value, -2);
    return Scanned{{next}, {next}};
  };
  const Scanned all =
      scan({call.has(3) ? broadcast_to(call.input(3), shape) : zeros(shape)}, {k, v, kept, rate}, advance, {.axis = 1});
  const double scale =
      call.real("scale", 0) != 0 ? call.real("scale", 0) : 1 / std::sqrt(static_cast<double>(q.dim(3).capacity()));
  const Tensor y = einsum("bthk,bthkv->bthv", {q, with_heads(all.outputs[0], 2, q.dim(2))}) * scale;
  return Tensors{heads_joined(call, y), all.carries[0], all.outputs[0]};
}

} // namespace

Rules attention_rules() {
  return {{"Attention", attending}, {"RotaryEmbedding", rotating}, {"LinearAttention", linear_attention}};
}

} // namespace halograd::operators
