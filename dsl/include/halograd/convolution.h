#pragma once

// Sliding windows, in PyTorch's layouts: images are [batch, channels, spatial axes...].

#include "halograd/tensor.h"

namespace halograd {

/// A number for each spatial axis, or one for all of them.
struct Window {
  Window() = default;
  template <std::integral T> Window(T all) : values{static_cast<std::int64_t>(all)} {}
  Window(std::initializer_list<std::int64_t> each) : values(each) {}

  /// The numbers for this many axes, which must be at least `least`.
  std::vector<std::int64_t> for_axes(int axes, std::string_view name, std::int64_t least) const;

  std::vector<std::int64_t> values;
};

struct ConvOptions {
  Window stride = 1;
  Window padding = 0;
  Window dilation = 1;
  std::int64_t groups = 1;   ///< the number of input channels makes it depthwise
  Window output_padding = 0; ///< of a transposed convolution
};

/// `weight` is [out, in / groups, window...] and `bias`, if defined, is [out].
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {},
              Location where = Location::here());
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {},
              Location where = Location::here());
/// `weight` is [in, out / groups, window...].
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {},
                        Location where = Location::here());
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {},
                        Location where = Location::here());

struct PoolOptions {
  Window stride; ///< left out, the window's size
  Window padding = 0;
  bool count_padding = true; ///< whether an average divides by the padded positions too
};

/// The whole gradient goes to the first maximum in each window.
Tensor max_pool1d(const Tensor& x, const Window& size, const PoolOptions& options = {},
                  Location where = Location::here());
Tensor max_pool2d(const Tensor& x, const Window& size, const PoolOptions& options = {},
                  Location where = Location::here());
Tensor avg_pool1d(const Tensor& x, const Window& size, const PoolOptions& options = {},
                  Location where = Location::here());
Tensor avg_pool2d(const Tensor& x, const Window& size, const PoolOptions& options = {},
                  Location where = Location::here());

} // namespace halograd
