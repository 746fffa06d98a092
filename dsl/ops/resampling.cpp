// Operators that change the lengths of an image's axes, one axis at a time.

#include <cmath>

#include "dsl/ops/support.h"
#include "halograd/convolution.h"
#include "halograd/grad.h"

namespace halograd {
namespace {

Tensor apply_taps(const Tensor& x, int axis, const Taps& taps) {
  constexpr std::int64_t most_unrolled = 8;
  const std::int64_t width = std::max<std::int64_t>(std::ssize(std::ranges::max(taps, {}, &Taps::value_type::size)), 1);
  std::vector<std::int32_t> sources;
  std::vector<float> weights;
  for (const auto& row : taps) {
    for (std::int64_t k = 0; k < width; ++k) {
      sources.push_back(k < std::ssize(row) ? row[k].first : 0);
      weights.push_back(k < std::ssize(row) ? row[k].second : 0);
    }
  }
  const Tensor source = constant({taps.size(), width}, i32, std::as_bytes(std::span(sources)));
  const Tensor weight = constant({taps.size(), width}, weights);
  const Indices at = ir::open_indices(with(x.shape(), axis, taps.size()));
  const auto term = [&](const Expr& k) {
    return multiply_no_nan(weight(at[axis], k), x(with(at, axis, source(at[axis], k))));
  };
  if (const Expr k = ir::open_index(width); width > most_unrolled)
    return Tensor(ir::make_node(ir::compute_node(at, term(k), ir::Reducer::Sum, {k})));
  Expr total = 0.0;
  for (std::int64_t k = 0; k < width; ++k) total += term(k);
  return Tensor(ir::make_node(ir::compute_node(at, total)));
}

} // namespace

// Its gradient applies the transposed matrix, so each input gathers its share and nothing is scattered.
Tensor resample(Tensor x, int axis, const Taps& taps) {
  x = to_real(with_full_axis(x, axis));
  Taps transposed(x.dim(axis).capacity());
  for (std::int32_t i = 0; i < std::ssize(taps); ++i) {
    for (const auto& [source, weight] : taps[i]) transposed[source].emplace_back(i, weight);
  }
  return custom_gradient(apply_taps(x, axis, taps), {x},
                         [&](const Tensor& g) { return std::vector{apply_taps(g, axis, transposed)}; });
}

namespace {

/// Keys's kernel with a = -0.75, at a distance of up to 2.
float cubic_weight(float distance) {
  constexpr float a = -0.75F;
  return distance <= 1 ? ((a + 2) * distance - (a + 3)) * distance * distance + 1
                       : ((distance - 5) * distance + 8) * distance * a - 4 * a;
}

/// Positions are worked out in f32, so that they round as PyTorch's do.
Taps interpolation_taps(std::int64_t inputs, std::int64_t outputs, const InterpolateOptions& options) {
  const float corner_stride = outputs > 1 ? static_cast<float>(inputs - 1) / static_cast<float>(outputs - 1) : 0;
  const float stride = options.scale > 0 ? static_cast<float>(1 / options.scale)
                                         : static_cast<float>(inputs) / static_cast<float>(outputs);
  Taps taps(outputs);
  for (std::int64_t i = 0; i < outputs; ++i) {
    const auto add = [&](float source, float weight) {
      taps[i].emplace_back(std::clamp<std::int64_t>(static_cast<std::int64_t>(source), 0, inputs - 1), weight);
    };
    const auto output = static_cast<float>(i);
    const float position = options.align_corners ? corner_stride * output : stride * (output + 0.5F) - 0.5F;
    const float below = std::floor(position);
    const float past = position - below;
    switch (options.mode) {
    case Interpolation::Nearest: add(std::floor(output * stride), 1); break;
    case Interpolation::NearestExact: add(std::floor((output + 0.5F) * stride), 1); break;
    case Interpolation::Linear:
      add(below, 1 - past);
      add(below + 1, past);
      break;
    case Interpolation::Cubic:
      for (const float tap : {-1.0F, 0.0F, 1.0F, 2.0F}) add(below + tap, cubic_weight(std::abs(past - tap)));
    }
  }
  return taps;
}

int spatial_axes(const Tensor& x) {
  if (x.rank() < 3) fail(fmt::format("shape {} is not [batch, channels] and further axes", to_string(x.shape())));
  return x.rank() - 2;
}

std::pair<std::int64_t, std::int64_t> adaptive_window(std::int64_t i, std::int64_t inputs, std::int64_t outputs) {
  return {i * inputs / outputs, ir::ceil_div((i + 1) * inputs, outputs)};
}

} // namespace

Tensor interpolate(const Tensor& x, const InterpolateOptions& options, Location where) {
  const OperatorScope scope("interpolate", where);
  const int axes = spatial_axes(x);
  if (options.size.values.empty() == (options.scale == 0) || !(options.scale >= 0 && options.scale <= max_extent))
    fail("give either a size or a positive scale");
  const bool is_nearest = options.mode <= Interpolation::NearestExact;
  if (is_nearest && options.align_corners) fail("align_corners is for Linear and Cubic");
  Tensor y = x;
  for (int axis = x.rank() - 1; axis >= 2; --axis) {
    const std::int64_t inputs = x.dim(axis).capacity();
    const std::int64_t outputs = options.scale > 0
                                     ? static_cast<std::int64_t>(static_cast<double>(inputs) * options.scale)
                                     : options.size.for_axes(axes, "the size", 1)[axis - 2];
    check_shape(with(y.shape(), axis, outputs));
    const std::int64_t factor = outputs / inputs;
    if (is_nearest && (options.scale > 0 ? options.scale == static_cast<double>(factor)
                                         : outputs % inputs == 0 && !x.dim(axis).is_counted())) {
      y = compute(with(y.shape(), axis, y.dim(axis) * factor),
                  [&](const Indices& at) { return y(with(at, axis, at[axis] / factor)); });
    } else {
      y = resample(y, axis, interpolation_taps(inputs, outputs, options));
    }
  }
  return y;
}

Tensor adaptive_avg_pool(const Tensor& x, const Window& size, Location where) {
  const OperatorScope scope("adaptive_avg_pool", where);
  const std::vector<std::int64_t> sizes = size.for_axes(spatial_axes(x), "the size", 1);
  Tensor y = x;
  for (int axis = 2; axis < x.rank(); ++axis) {
    const std::int64_t inputs = x.dim(axis).capacity();
    const std::int64_t outputs = sizes[axis - 2];
    if (outputs == 1) {
      y = mean(y, axis, keep_dims);
      continue;
    }
    Taps taps(outputs);
    for (std::int64_t i = 0; i < outputs; ++i) {
      const auto [begin, end] = adaptive_window(i, inputs, outputs);
      for (std::int64_t source = begin; source < end; ++source)
        taps[i].emplace_back(source, 1 / static_cast<float>(end - begin));
    }
    y = resample(y, axis, taps);
  }
  return y;
}

Tensor adaptive_max_pool(const Tensor& x, const Window& size, Location where) {
  const OperatorScope scope("adaptive_max_pool", where);
  const std::vector<std::int64_t> sizes = size.for_axes(spatial_axes(x), "the size", 1);
  // The last axis goes first, so that the gradient reaches the first maximum of a window in row-major order.
  Tensor y = x;
  for (int axis = x.rank() - 1; axis >= 2; --axis) {
    const std::int64_t inputs = x.dim(axis).capacity();
    const std::int64_t outputs = sizes[axis - 2];
    std::int64_t widest = 1;
    for (std::int64_t i = 0; i < outputs; ++i) {
      const auto [begin, end] = adaptive_window(i, inputs, outputs);
      widest = std::max(widest, end - begin);
    }
    const Tensor source = outputs > 1 ? with_full_axis(y, axis) : y;
    y = window_maxima(with(y.shape(), axis, outputs), {outputs > 1 ? widest : y.dim(axis)},
                      [&](const Indices& at, const Indices& tap) {
                        const Expr begin =
                            inputs % outputs == 0 ? at[axis] * widest : cast(at[axis], i64) * inputs / outputs;
                        const Expr last = ((cast(at[axis], i64) + 1) * inputs - 1) / outputs;
                        return source(with(at, axis,
                                           outputs == 1            ? tap[0]
                                           : inputs % outputs == 0 ? begin + tap[0]
                                                                   : minimum(begin + tap[0], last)));
                      });
  }
  return y;
}

} // namespace halograd
