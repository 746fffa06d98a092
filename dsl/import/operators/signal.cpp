// Fourier transforms, as products with a table. That suits the frames of audio, and not long signals.

#include "dsl/import/operators/table.h"

#include <cmath>
#include <numbers>

namespace halograd::operators {
namespace {

constexpr std::int64_t longest_transform = 4096;

/// `x` is [..., positions, 1 or 2], for real or complex numbers. It is cut or filled with zeros to `length`.
Tensor transformed(const Tensor& x, std::int64_t length, bool is_inverse, bool is_one_sided) {
  if (length < 1 || length > longest_transform)
    fail(fmt::format("its length is {}, outside 1 to {}", length, longest_transform));
  if (x.dim(-1) != 1 && x.dim(-1) != 2) fail("its last axis must hold a real or a complex number");
  const bool gives_reals = is_inverse && is_one_sided;
  const std::int64_t inputs = std::min(x.dim(-2).capacity(), gives_reals ? length / 2 + 1 : length);
  const std::int64_t outputs = is_one_sided && !is_inverse ? length / 2 + 1 : length;
  const std::int64_t parts = gives_reals ? 1 : 2;
  std::vector<float> table;
  for (std::int64_t k = 0; k < outputs * parts; ++k) {
    for (std::int64_t n = 0; n < inputs; ++n) {
      const double angle = (is_inverse ? 2 : -2) * std::numbers::pi * static_cast<double>(k / parts * n % length) /
                           static_cast<double>(length);
      // The half of a real signal's spectrum that is left out mirrors the other.
      const double scale =
          (gives_reals && n > 0 && 2 * n != length ? 2 : 1) / (is_inverse ? static_cast<double>(length) : 1);
      table.push_back(static_cast<float>(scale * (k % parts == 0 ? std::cos(angle) : std::sin(angle))));
      if (x.dim(-1) == 2)
        table.push_back(static_cast<float>(scale * (k % parts == 0 ? -std::sin(angle) : std::cos(angle))));
    }
  }
  const Tensor y = linear(flatten(slice(with_full_axis(x, x.rank() - 2), -2, 0, inputs), -2),
                          constant({outputs * parts, x.dim(-1).times(inputs)}, table));
  return reshape(y, joined(part(x.shape(), 0, -2), {outputs, parts}));
}

Results fourier_transform(const Call& call) {
  const Tensor x = call.input(0);
  require_rank(x, 2);
  const int axis = axis_among(call.has(2) ? call.number(2) : call.integer("axis", call.opset < 20 ? 1 : -2), x.rank());
  const std::int64_t extent = x.dim(axis).capacity();
  const std::int64_t length = call.has(1)                                     ? call.number(1)
                              : call.flag("inverse") && call.flag("onesided") ? 2 * (extent - 1)
                                                                              : extent;
  return moved_axis(transformed(moved_axis(x, axis, -2), length, call.flag("inverse"), call.flag("onesided")), -2,
                    axis);
}

Results short_time_transform(const Call& call) {
  const Tensor x = call.input(0).rank() == 2 ? unsqueeze(call.input(0), 2) : call.input(0);
  require_rank(x, 3, 3);
  const std::int64_t hop = positive(call.number(1), "step");
  const Tensor window = call.optional(2);
  const std::int64_t length =
      positive(call.has(3) ? call.number(3) : (window.defined() ? window.dim(0) : x.dim(1)).capacity(), "frame length");
  const Tensor frames = compute({x.dim(0), (x.dim(1) - length) / hop + 1, length, x.dim(2)}, [&](const Indices& at) {
    return x(at[0], at[1] * hop + at[2], at[3]) * (window.defined() ? window(at[2]) : Expr(1.0));
  });
  return transformed(frames, length, false, call.flag("onesided", true));
}

Tensor cosine_window(const Call& call, double level, double first, double second) {
  const std::int64_t size = positive(call.number(0), "size");
  const Tensor angle = cast(arange(size), f32) *
                       (2 * std::numbers::pi / static_cast<double>(call.flag("periodic", true) ? size : size - 1));
  return cast(level - first * cos(angle) + second * cos(2 * angle), call.type("output_datatype").held);
}

Results hamming_window(const Call& call) {
  if (call.opset >= 29) return cosine_window(call, call.real("alpha", 0.54), call.real("beta", 0.46), 0);
  return cosine_window(call, 25.0 / 46, 21.0 / 46, 0);
}

} // namespace

Rules signal_rules() {
  return {{"DFT", fourier_transform},
          {"STFT", short_time_transform},
          {"HannWindow", [](const Call& c) { return cosine_window(c, 0.5, 0.5, 0); }},
          {"BlackmanWindow", [](const Call& c) { return cosine_window(c, 0.42, 0.5, 0.08); }},
          {"HammingWindow", hamming_window}};
}

} // namespace halograd::operators
