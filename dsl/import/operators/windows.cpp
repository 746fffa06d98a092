// Convolutions and pooling. Images are [batch, channels, spatial axes...]. With the attribute "channels_last", which is
// not ONNX's, they are [any axes..., spatial axes..., channels], and a filter is [out, window..., in].

#include "dsl/import/operators/table.h"
#include "halograd/grad.h"

#include <cmath>

namespace halograd::operators {
namespace {

Numbers for_each_spatial_axis(const Call& call, const char* name, std::size_t count, std::int64_t otherwise) {
  const Numbers all = call.integers(name, Numbers(count, otherwise));
  if (all.size() != count) fail(fmt::format("its {} has {} numbers, and needs {}", name, all.size(), count));
  for (const std::int64_t number : all) {
    if (number != 0 || otherwise != 0) positive(number, name);
  }
  return all;
}

/// Where the windows lie on an image.
struct Windows {
  Windows(const Call& call, const Shape& image, Numbers window)
      : is_channels_last(call.flag("channels_last")), size(std::move(window)),
        stride(for_each_spatial_axis(call, "strides", size.size(), 1)),
        dilation(for_each_spatial_axis(call, "dilations", size.size(), 1)),
        first_axis(static_cast<int>(std::ssize(image) - std::ssize(size)) - (is_channels_last ? 1 : 0)) {
    if (size.empty() || (is_channels_last ? first_axis < 1 : first_axis != 2))
      fail(fmt::format("a window of {} axes does not fit shape {}", size.size(), to_string(image)));
    for (const std::int64_t extent : size) positive(extent, "window");
  }

  int channel_axis() const { return is_channels_last ? first_axis + axes() : 1; }
  int axes() const { return static_cast<int>(size.size()); }
  std::int64_t reach(int i) const { return positive((size[i] - 1) * dilation[i] + 1, "dilated window"); }
  Shape taps() const { return {size.begin(), size.end()}; }

  /// Sets the borders and the positions. Returns the image, at its capacity where the borders depend on its length.
  Tensor place_on(const Call& call, Tensor x) {
    const std::string mode = call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
    const Numbers pads = for_each_spatial_axis(call, "pads", 2 * size.size(), 0);
    for (int i = 0; i < axes(); ++i) {
      const bool is_same = mode.starts_with("SAME");
      x = is_same && stride[i] > 1 ? with_full_axis(x, first_axis + i) : with_named_or_full_axis(x, first_axis + i);
      const Dim dim = x.dim(first_axis + i);
      const std::int64_t total =
          std::max<std::int64_t>((dim.capacity() - 1) / stride[i] * stride[i] + reach(i) - dim.capacity(), 0);
      const std::int64_t before = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
      const Border border = is_same           ? Border{before, total - before}
                            : mode == "VALID" ? Border()
                                              : Border{pads[i], pads[axes() + i]};
      const std::int64_t spare = border.before + border.after - reach(i);
      const bool rounds_up = call.flag("ceil_mode") && mode == "NOTSET";
      // No window starts in the border after the end.
      const std::int64_t added = rounds_up ? std::min(spare + stride[i] - 1, border.before - 1) : spare;
      if (dim.capacity() + added < 0)
        fail(fmt::format("a window of {} does not fit an image of {}", reach(i), dim.capacity()));
      positions.push_back((dim + added) / stride[i] + 1);
      borders.push_back(border);
      overhang.push_back(rounds_up ? stride[i] - 1 : 0);
    }
    return x;
  }

  Tensor padded(const Tensor& x, const Expr& value, const Expr& beyond) const {
    const std::vector<Border> channels(is_channels_last ? 1 : 0);
    std::vector<Border> more;
    for (const std::int64_t extra : overhang) more.push_back({0, extra});
    const Tensor inner = pad(x, joined(borders, channels), value);
    return std::ranges::max(overhang) > 0 ? pad(inner, joined(more, channels), beyond) : inner;
  }

  Shape result_shape(const Tensor& x, const Dim& channels) const {
    Shape shape = with(x.shape(), channel_axis(), channels);
    std::ranges::copy(positions, shape.begin() + first_axis);
    return shape;
  }

  /// The position in the padded image of one tap of the window at `at`.
  Indices under(Indices at, const Indices& tap) const {
    for (int i = 0; i < axes(); ++i) at[first_axis + i] = at[first_axis + i] * stride[i] + tap[i] * dilation[i];
    return at;
  }

  Tensor sums(const Tensor& padded, const Shape& shape) const {
    return compute(shape, [&](const Indices& at) {
      return sum(taps(), [&](const Indices& tap) { return padded(under(at, tap)); });
    });
  }

  bool is_channels_last;
  Numbers size;
  Numbers stride;
  Numbers dilation;
  int first_axis;
  Shape positions;
  std::vector<Border> borders;
  Numbers overhang; ///< beyond the border, for a last window that is only partly inside
};

Numbers window_of(const Call& call, const Tensor& filter) {
  require_rank(filter, 3);
  return capacities(call.flag("channels_last") ? part(filter.shape(), 1, -1) : part(filter.shape(), 2));
}

Tensor convolved(const Tensor& x, const Tensor& filter, const Windows& windows, std::int64_t groups) {
  const int in_axis = windows.is_channels_last ? filter.rank() - 2 : 0; // among the filter's axes after the first
  const std::int64_t inputs = filter.dim(1 + in_axis).capacity();
  if (x.dim(windows.channel_axis()).capacity() != inputs * groups || filter.dim(0).capacity() % groups != 0)
    fail_shapes(x, filter, fmt::format("the filter does not have the image's channels, in {} groups", groups));
  const Tensor source = windows.padded(x, 0, 0);
  return compute(windows.result_shape(x, filter.dim(0)), [&](const Indices& at) {
    const Expr& out = at[windows.channel_axis()];
    const Expr group = groups == 1 ? Expr(0) : out / (filter.dim(0).capacity() / groups) * inputs;
    return sum(part(filter.shape(), 1), [&](const Indices& k) {
      return source(with(windows.under(at, without(k, in_axis)), windows.channel_axis(), group + k[in_axis])) *
             filter(joined({out}, k));
    });
  });
}

Tensor with_channel_bias(const Call& call, const Tensor& y, int channel_axis) {
  if (!call.optional(2).defined()) return y;
  const Tensor bias = reshape(call.input(2), {y.dim(channel_axis)});
  return compute(y.shape(), [&](const Indices& at) { return y(at) + bias(at[channel_axis]); });
}

Results convolution(const Call& call) {
  const Tensor filter = call.input(1);
  Windows windows(call, call.input(0).shape(), window_of(call, filter));
  const Tensor x = windows.place_on(call, call.input(0));
  return with_channel_bias(call, convolved(x, filter, windows, positive(call.integer("group", 1), "number of groups")),
                           windows.channel_axis());
}

/// The gradient of a convolution with respect to its image.
Results transposed_convolution(const Call& call) {
  const Tensor x = call.input(0);
  const Tensor filter = call.input(1);
  Windows windows(call, x.shape(), window_of(call, filter));
  const std::size_t axes = windows.axes();
  const std::string mode = call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  const Numbers pads = for_each_spatial_axis(call, "pads", 2 * axes, 0);
  const Numbers extra = for_each_spatial_axis(call, "output_padding", axes, 0);
  const Numbers wanted = call.integers("output_shape");
  if (!wanted.empty() && wanted.size() < axes) fail("its output_shape has too few numbers");
  const std::int64_t groups = positive(call.integer("group", 1), "number of groups");
  Shape shape = with(x.shape(), windows.channel_axis(), filter.dim(windows.is_channels_last ? -1 : 1).times(groups));
  for (int i = 0; i < windows.axes(); ++i) {
    const Dim dim = ir::named_or_full(x.dim(windows.first_axis + i));
    const std::int64_t grown = windows.reach(i) - windows.stride[i] + extra[i]; // beyond the stride for each position
    Border border = mode == "NOTSET" ? Border{pads[i], pads[axes + i]} : Border();
    if (!wanted.empty() || mode.starts_with("SAME")) {
      const std::int64_t total = wanted.empty() ? grown
                                                : dim.capacity() * windows.stride[i] + grown -
                                                      positive(wanted[wanted.size() - axes + i], "output_shape");
      border.before = total < 0 ? 0 : mode == "SAME_UPPER" ? total / 2 : total - total / 2;
      border.after = total - border.before;
    }
    shape[windows.first_axis + i] = dim * windows.stride[i] + (grown - border.before - border.after);
    windows.positions.push_back(dim);
    windows.borders.push_back({border.before, std::max<std::int64_t>(border.after, 0)});
    windows.overhang.push_back(0);
  }
  const Tensor image = zeros(shape);
  const Tensor forward = convolved(image, filter, windows, groups);
  if (capacities(forward.shape()) != capacities(x.shape()))
    fail_shapes(x, filter, "the filter's first axis is for the image's channels");
  return with_channel_bias(call, grad(forward * x, image), windows.channel_axis());
}

/// The row-major position of each window's first maximum in the whole image.
Tensor winners(const Call& call, const Windows& windows, const Tensor& x, const Tensor& source, const Tensor& top) {
  const Tensor taps = compute(top.shape(), [&](const Indices& at) {
    return min(windows.taps(), [&](const Indices& tap) {
      Expr wins = source(windows.under(at, tap)) == top(at);
      for (int i = 0; i < windows.axes(); ++i)
        wins = wins && windows.under(at, tap)[2 + i] >= windows.borders[i].before;
      return select(wins, ir::row_major_position(tap, windows.taps()), INT32_MAX);
    });
  });
  return compute(top.shape(), [&](const Indices& at) {
    Indices place = windows.under(at, ir::row_major_indices(taps(at), windows.taps()));
    Shape shape = x.shape();
    for (int i = 0; i < windows.axes(); ++i) place[2 + i] -= windows.borders[i].before;
    if (call.flag("storage_order")) {
      std::reverse(place.begin() + 2, place.end());
      std::reverse(shape.begin() + 2, shape.end());
    }
    Expr position = ir::make_number(i64, 0);
    for (std::size_t i = 0; i < place.size(); ++i) position = position * Expr(shape[i]) + place[i];
    return position;
  });
}

Results max_pooling(const Call& call) {
  Windows windows(call, call.input(0).shape(), call.integers("kernel_shape"));
  const Tensor x = cast(windows.place_on(call, call.input(0)), f32);
  const Tensor source = windows.padded(x, -INFINITY, -INFINITY);
  const Tensor top =
      window_maxima(windows.result_shape(x, x.dim(windows.channel_axis())), windows.taps(),
                    [&](const Indices& at, const Indices& tap) { return source(windows.under(at, tap)); });
  return Tensors{cast(top, call.input(0).type()), call.outputs > 1 ? winners(call, windows, x, source, top) : Tensor()};
}

Results average_pooling(const Call& call) {
  Windows windows(call, call.input(0).shape(), call.integers("kernel_shape"));
  const Tensor x = windows.place_on(call, call.input(0));
  // ONNX's own tests count the cells past the border here, and onnxruntime does not.
  if (call.flag("count_include_pad") && call.flag("ceil_mode") && std::ranges::max(windows.dilation) > 1)
    fail("runtimes disagree on what dilations mean together with ceil_mode and count_include_pad");
  const Tensor sums = windows.sums(windows.padded(x, 0, 0), windows.result_shape(x, x.dim(windows.channel_axis())));
  Shape plane(x.rank(), 1);
  std::copy_n(x.shape().begin() + windows.first_axis, windows.axes(), plane.begin() + windows.first_axis);
  const Tensor cells = ones(plane);
  return sums /
         windows.sums(windows.padded(cells, call.flag("count_include_pad") ? 1 : 0, 0), windows.result_shape(cells, 1));
}

Results norm_pooling(const Call& call) {
  Windows windows(call, call.input(0).shape(), call.integers("kernel_shape"));
  const Tensor x = windows.place_on(call, call.input(0));
  const auto p = static_cast<double>(positive(call.integer("p", 2), "order"));
  const Tensor sums = windows.sums(windows.padded(pow(abs(x), p), 0, 0), windows.result_shape(x, x.dim(1)));
  return select(sums == 0, 0.0, pow(sums, 1 / p));
}

Rule global_pooling(std::string_view name,
                    const std::function<Tensor(const Call&, const Tensor&, const Axes&)>& reduce) {
  return {name, [reduce](const Call& call) {
            require_rank(call.input(0), 3);
            return reduce(call, call.input(0), axes_from(2, call.input(0).rank()));
          }};
}

/// The gradient of taking an image's windows apart.
Results columns_to_image(const Call& call) {
  const Tensor columns = call.input(0);
  require_rank(columns, 3, 3);
  const Numbers block = call.numbers(2);
  const Shape taps(block.begin(), block.end());
  check_shape(taps);
  const Tensor image = zeros(joined({columns.dim(0), columns.dim(1).capacity() / element_count(taps)}, call.shape(1)));
  Windows windows(call, image.shape(), block);
  const Tensor source = windows.padded(windows.place_on(call, image), 0, 0);
  const Tensor parts =
      compute(joined(joined(first(image.shape(), 2), taps), windows.positions), [&](const Indices& at) {
        return source(windows.under(joined(first(at, 2), part(at, 2 + windows.axes())), part(at, 2)));
      });
  return grad(parts * reshape(columns, parts.shape()), image);
}

Results causal_convolution(const Call& call) {
  const Tensor x = call.input(0);
  const Tensor filter = call.input(1);
  require_rank(x, 3, 3);
  require_rank(filter, 3, 3);
  const std::int64_t dilation = positive(call.integer("dilation", 1), "dilation");
  const std::int64_t history = (filter.dim(2).capacity() - 1) * dilation;
  const Tensor all = call.optional(3).defined() ? concat({call.input(3), x}, 2) : pad(x, {{history, 0}});
  const Call inner{call.step,
                   call.folder,
                   {all, filter, call.optional(2)},
                   {{"group", x.dim(1).capacity()}, {"dilations", dilation}}};
  const Tensor y = convolution(inner).values[0].tensor;
  const bool is_plain = call.choice("activation", {"none", "silu", "swish"}) == "none";
  return std::vector<Value>{is_plain ? y : silu(y),
                            sliced(call.folder, all, 2, call.folder.formula(x.dim(2)), max_extent)};
}

} // namespace

Rules window_rules() {
  using X = const Tensor&;
  return {
      {"Conv", convolution, {1, 2}},
      {"ConvTranspose", transposed_convolution, {1, 2}},
      {"CausalConvWithState", causal_convolution, {1, 2}},
      {"MaxPool", max_pooling},
      {"AveragePool", average_pooling},
      {"LpPool", norm_pooling},
      {"Col2Im", columns_to_image},
      global_pooling("GlobalAveragePool", [](const Call&, X x, const Axes& axes) { return mean(x, axes, keep_dims); }),
      global_pooling("GlobalMaxPool", [](const Call&, X x, const Axes& axes) { return max(x, axes, keep_dims); }),
      global_pooling("GlobalLpPool", [](const Call& c, X x, const Axes& axes) {
        return vector_norm(x, static_cast<double>(c.integer("p", 2)), axes, keep_dims);
      })};
}

} // namespace halograd::operators
