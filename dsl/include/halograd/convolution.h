#pragma once

// Convolutions and pooling, in PyTorch's layouts: an image is [batch, channels, spatial axes...], and the batch axis
// cannot be left out. The layers of the same names in `nn::` also declare the weights.

#include "halograd/tensor.h"

namespace halograd {

/// One number for all spatial axes, such as `3`, or one for each, such as `{3, 5}` for height and width.
struct Window {
  Window() = default;
  template <std::integral T> Window(T all) : values{static_cast<std::int64_t>(all)} {}
  Window(std::initializer_list<std::int64_t> each) : values(each) {}

  /// Internal: the numbers for this many axes, which must be at least `least`.
  std::vector<std::int64_t> for_axes(int axes, std::string_view name, std::int64_t least) const;

  std::vector<std::int64_t> values;
};

/// The options of a convolution, as in `{.stride = 2, .padding = 1}`. C++ needs the fields in this order.
struct ConvOptions {
  Window stride = 1;
  Window padding = 0;        ///< zeros on both sides. For "same", give (window - 1) / 2; for unequal sides, use `pad`
  Window dilation = 1;       ///< the distance between the window's taps
  std::int64_t groups = 1;   ///< must divide both numbers of channels; that of the input makes it depthwise
  Window output_padding = 0; ///< lengthens a transposed convolution's result; it must be less than the stride
};

/// As `F.conv1d`. `x` is [batch, in, length], `weight` is [out, in / groups, window], and `bias`, if it is defined, is
/// [out]. The result is [batch, out, length'], with a length as for `conv2d`.
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {},
              Location where = Location::here());
/// As `F.conv2d`. `x` is [batch, in, height, width], `weight` is [out, in / groups, window height, window width], and
/// `bias` is [out] or `{}`. The result is [batch, out, height', width'], where an axis of length n becomes (n + 2 *
/// padding - dilation * (window - 1) - 1) / stride + 1, rounded down. For example, `conv2d(x, weight, {}, {.stride = 2,
/// .padding = 1})` with a 3 x 3 window halves an image.
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {},
              Location where = Location::here());
/// The same for volumes [batch, in, depth, height, width].
Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {},
              Location where = Location::here());
/// As `F.conv_transpose1d` and its kin. `x` is [batch, in, spatial axes...], `weight` is [in, out /
/// groups, window...], and `bias` is [out] or `{}`. An axis of length n becomes (n - 1) * stride - 2 * padding +
/// dilation * (window - 1) + 1 + output_padding.
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {},
                        Location where = Location::here());
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {},
                        Location where = Location::here());
Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {},
                        Location where = Location::here());

/// The options of pooling. There is no dilation.
struct PoolOptions {
  Window stride;             ///< left out, the window's size
  Window padding = 0;        ///< on both sides, and at most half the window
  bool count_padding = true; ///< whether an average counts the padding, as PyTorch's `count_include_pad`
  bool ceil_mode = false;    ///< the number of windows is rounded up, so the last may reach past the end
};

/// The maximum of each window of `size`, in each channel of `x` [batch, channels, spatial axes...]. An axis of length n
/// becomes (n + 2 * padding - size) / stride + 1, rounded down, so `max_pool2d(x, 2)` halves an image. The whole
/// gradient goes to the first maximum in each window.
Tensor max_pool1d(const Tensor& x, const Window& size, const PoolOptions& options = {},
                  Location where = Location::here());
Tensor max_pool2d(const Tensor& x, const Window& size, const PoolOptions& options = {},
                  Location where = Location::here());
Tensor max_pool3d(const Tensor& x, const Window& size, const PoolOptions& options = {},
                  Location where = Location::here());
/// The mean of each window, with the shapes of max pooling. For global pooling, use `mean(x, {2, 3})`.
Tensor avg_pool1d(const Tensor& x, const Window& size, const PoolOptions& options = {},
                  Location where = Location::here());
Tensor avg_pool2d(const Tensor& x, const Window& size, const PoolOptions& options = {},
                  Location where = Location::here());
Tensor avg_pool3d(const Tensor& x, const Window& size, const PoolOptions& options = {},
                  Location where = Location::here());

/// Pools the spatial axes of `x` [batch, channels, spatial axes...] to `size`, like `F.adaptive_avg_pool2d` and its
/// kin. Output i of m covers the inputs from floor(i n / m) up to ceil((i + 1) n / m). A named axis can be pooled only
/// to 1, unless it is at its capacity.
Tensor adaptive_avg_pool(const Tensor& x, const Window& size, Location where = Location::here());
Tensor adaptive_max_pool(const Tensor& x, const Window& size, Location where = Location::here());

/// How `interpolate` finds the values between the inputs. Linear is bilinear for images and trilinear for volumes.
enum class Interpolation : std::uint8_t { Nearest, NearestExact, Linear, Cubic };

/// The options of `interpolate`. Give either `size` or `scale`.
struct InterpolateOptions {
  Window size;      ///< the new lengths
  double scale = 0; ///< multiplies each length, which is then rounded down
  Interpolation mode = Interpolation::Nearest;
  bool align_corners = false; ///< for Linear and Cubic: the first and last outputs lie on the first and last inputs
};

/// Resizes the spatial axes of `x` [batch, channels, spatial axes...], like `F.interpolate` without antialiasing. A
/// named axis must be at its capacity, except for the nearest value and a whole `scale`.
Tensor interpolate(const Tensor& x, const InterpolateOptions& options, Location where = Location::here());

} // namespace halograd
