// Operators that interpolate.

#include "dsl/import/operators/table.h"

#include <cmath>

namespace halograd::operators {
namespace {

/// Keys's kernel, for numbers and for tensors.
template <class T> auto cubic_near(const T& distance, double a) {
  return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
}
template <class T> auto cubic_far(const T& distance, double a) {
  return (((distance - 5) * distance + 8) * distance - 4) * a;
}

/// How one axis is resized.
class Resizing {
public:
  /// `region` is the part of the axis that is taken, from 0 to 1.
  Resizing(const Call& call, std::int64_t inputs, std::int64_t outputs, double scale, std::pair<double, double> region)
      : call_(call), mode_(call.choice("mode", {"nearest", "linear", "cubic"})),
        coordinates_(call.choice("coordinate_transformation_mode",
                                 {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                  "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        inputs_(inputs), outputs_(outputs), scale_(scale), region_(region) {}

  /// An output that lies outside a cropped region has no taps.
  Taps taps() const {
    Taps all(outputs_);
    for (std::int64_t i = 0; i < outputs_; ++i) {
      const double place = source(static_cast<double>(i));
      if (!(std::abs(place) < max_extent)) fail("its scale or region is out of range");
      if (crops() && (place < 0 || place > static_cast<double>(inputs_ - 1))) continue;
      all[i] = mode_ == "nearest" ? Taps::value_type{{inside(nearest(place)), 1}} : around(place);
    }
    return all;
  }

  bool crops() const { return coordinates_ == "tf_crop_and_resize"; }

private:
  double source(double i) const {
    const auto in = static_cast<double>(inputs_);
    const auto out = static_cast<double>(outputs_);
    if (coordinates_ == "asymmetric") return i / scale_;
    if (coordinates_ == "tf_half_pixel_for_nn") return (i + 0.5) / scale_;
    if (coordinates_ == "align_corners") return outputs_ == 1 ? 0 : i * (in - 1) / (out - 1);
    if (crops()) return std::lerp(region_.first, region_.second, outputs_ == 1 ? 0.5 : i / (out - 1)) * (in - 1);
    if (coordinates_ == "pytorch_half_pixel" && outputs_ == 1) return 0;
    const double shift = coordinates_ == "half_pixel_symmetric" ? in / 2 * (1 - out / (scale_ * in)) : 0;
    return shift + (i + 0.5) / scale_ - 0.5;
  }

  double nearest(double place) const {
    const std::string rounding =
        call_.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
    place = static_cast<float>(place); // so that a tie is one, as it is in f32
    if (rounding == "floor" || rounding == "round_prefer_ceil")
      return std::floor(place + (rounding == "floor" ? 0 : 0.5));
    return std::ceil(place - (rounding == "ceil" ? 0 : 0.5));
  }

  std::int32_t inside(double place) const {
    return static_cast<std::int32_t>(std::clamp(place, 0.0, static_cast<double>(inputs_ - 1)));
  }

  Taps::value_type around(double place) const {
    const double a = call_.real("cubic_coeff_a", -0.75);
    const double squeeze = call_.flag("antialias") ? std::clamp(scale_, 0.5 / static_cast<double>(inputs_), 1.0) : 1;
    const double reach = (mode_ == "linear" ? 1 : 2) / squeeze;
    std::map<std::int32_t, double> weights;
    double total = 0;
    for (auto whole = static_cast<std::int64_t>(std::floor(place - reach)) + 1;
         static_cast<double>(whole) < place + reach; ++whole) {
      if (call_.flag("exclude_outside") && (whole < 0 || whole >= inputs_)) continue;
      const double distance = std::abs(static_cast<double>(whole) - place) * squeeze;
      const double weight = mode_ == "linear" ? 1 - distance
                            : distance <= 1   ? cubic_near(distance, a)
                                              : cubic_far(distance, a);
      weights[inside(static_cast<double>(whole))] += weight;
      total += weight;
    }
    Taps::value_type taps;
    for (const auto& [input, weight] : weights) taps.emplace_back(input, static_cast<float>(weight / total));
    return taps;
  }

  const Call& call_;
  std::string mode_;
  std::string coordinates_;
  std::int64_t inputs_;
  std::int64_t outputs_;
  double scale_;
  std::pair<double, double> region_;
};

/// Whether each input simply comes `factor` times, which needs no table and suits any run-time length.
bool repeats(const Taps& taps, std::int64_t factor) {
  for (std::int64_t i = 0; i < std::ssize(taps); ++i) {
    if (factor < 1 || taps[i] != Taps::value_type{{i / factor, 1}}) return false;
  }
  return true;
}

/// Each axis's new length and scale.
std::vector<std::pair<std::int64_t, double>> new_lengths(const Call& call, const Shape& old) {
  const std::vector<double> scales = call.reals(2);
  const Shape sizes = call.optional(3).defined() ? call.shape(3) : Shape();
  if ((sizes.empty() ? scales.size() : sizes.size()) != old.size())
    fail("it needs a scale or a size for each of its axes");
  std::vector<std::pair<std::int64_t, double>> all;
  for (std::size_t i = 0; i < old.size(); ++i) {
    const auto inputs = static_cast<double>(old[i].capacity());
    const double scale = sizes.empty() ? scales[i] : static_cast<double>(sizes[i].capacity()) / inputs;
    if (!(scale > 0 && scale * inputs < 1 << 20)) fail(fmt::format("its scale {} is out of range", scale));
    all.emplace_back(
        sizes.empty() ? static_cast<std::int64_t>(static_cast<float>(scale * inputs)) : sizes[i].capacity(), scale);
  }
  const std::string policy = call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (sizes.empty() || policy == "stretch") return all;
  const auto [least, most] = std::ranges::minmax(all, {}, [](const auto& axis) { return axis.second; });
  const double scale = policy == "not_larger" ? least.second : most.second;
  for (std::size_t i = 0; i < old.size(); ++i)
    all[i] = {std::llround(scale * static_cast<double>(old[i].capacity())), scale};
  return all;
}

Results resizing(const Call& call) {
  Tensor x = call.input(0);
  const DType type = x.type();
  const std::vector<int> axes = call.has("axes") ? axes_among(call.integers("axes"), x.rank()) : axes_from(0, x.rank());
  Shape old;
  for (const int axis : axes) old.push_back(x.dim(axis));
  const auto lengths = new_lengths(call, old);
  const Shape sizes = call.optional(3).defined() ? call.shape(3) : Shape();
  Tensor is_inside;
  for (std::size_t i = axes.size(); i-- > 0;) {
    const int axis = axes[i];
    const auto [outputs, scale] = lengths[i];
    check_shape(with(x.shape(), axis, positive(outputs, "size")));
    const bool crops = Resizing(call, 1, 1, 1, {}).crops();
    const std::vector<double> region = crops ? call.reals(1) : std::vector<double>(2 * axes.size());
    if (region.size() != 2 * axes.size()) fail("its region needs two numbers for each axis");
    const Taps taps = Resizing(call, old[i].capacity(), outputs, scale, {region[i], region[axes.size() + i]}).taps();
    const std::int64_t factor = outputs / old[i].capacity();
    const bool follows_length =
        sizes.empty() || call.folder.formula(old[i])->op == ir::Op::Const || sizes[i] == old[i].times(factor);
    if (repeats(taps, factor) && outputs == factor * old[i].capacity() && follows_length) {
      if (factor > 1)
        x = compute(with(x.shape(), axis, old[i].times(factor)),
                    [&](const Indices& at) { return x(with(at, axis, at[axis] / factor)); });
      continue;
    }
    x = resample(x, axis, taps);
    if (!sizes.empty() && sizes[i].is_counted())
      x = with_check(x, ir::equal_length_check("the new length of a resized axis", sizes[i], outputs));
    std::vector<float> covered;
    for (const auto& own : taps) covered.push_back(own.empty() ? 0 : 1);
    const Tensor own = along(constant({outputs}, covered), axis, x.rank()) > 0;
    if (crops) is_inside = is_inside.defined() ? is_inside && own : own;
  }
  return cast(is_inside.defined() ? select(is_inside, x, call.real("extrapolation_value", 0)) : x, type);
}

/// The places around each point of a grid on one axis, and their weights.
std::vector<std::pair<Tensor, Tensor>> grid_taps(const Call& call, const Tensor& unit, double length) {
  const std::string mode = call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string border = call.choice("padding_mode", {"zeros", "border", "reflection"});
  const double margin = call.flag("align_corners") ? 0 : 0.5;
  const double span = length - 1 + 2 * margin;
  const auto confined = [&](const Tensor& place) {
    if (border == "zeros") return place;
    const Tensor reflected = span - abs((place + margin) % std::max(2 * span, 1.0) - span) - margin;
    return clamp(border == "reflection" ? reflected : place, 0.0, length - 1);
  };
  const bool is_cubic = mode.ends_with("cubic");
  Tensor place = (unit + 1) * (span / 2) - margin;
  if (!is_cubic) place = confined(place);
  const Tensor below = stop_gradient(mode == "nearest" ? round(place) : floor(place));
  const Tensor past = place - below;
  std::map<int, Tensor> weights = {{0, mode == "nearest" ? ones(place.shape()) : 1 - past}};
  if (mode != "nearest") weights[1] = past;
  if (is_cubic)
    weights = {{-1, cubic_far(past + 1, -0.75)},
               {0, cubic_near(past, -0.75)},
               {1, cubic_near(1 - past, -0.75)},
               {2, cubic_far(2 - past, -0.75)}};
  std::vector<std::pair<Tensor, Tensor>> taps;
  for (const auto& [offset, weight] : weights) {
    const Tensor tap = is_cubic ? confined(below + offset) : below + offset;
    const Tensor is_inside = tap >= 0 && tap <= length - 1;
    taps.emplace_back(select(is_inside, cast(tap, i32), 0), select(is_inside, weight, 0.0));
  }
  return taps;
}

Results sample_grid(const Call& call) {
  Tensor x = call.input(0);
  const Tensor grid = call.input(1);
  require_rank(x, 3, 5);
  const int axes = x.rank() - 2;
  if (grid.rank() != x.rank() || grid.dim(-1) != axes)
    fail_shapes(x, grid, "the grid needs a coordinate for each spatial axis");
  Tensors places;
  Tensors weights;
  Shape taps;
  for (int i = 0; i < axes; ++i) { // the grid has the last axis's coordinate first
    x = with_full_axis(x, 2 + i);
    std::array<Tensors, 2> parts;
    for (const auto& [place, weight] :
         grid_taps(call, pick(grid, -1, axes - 1 - i), static_cast<double>(x.dim(2 + i).capacity()))) {
      parts[0].push_back(place);
      parts[1].push_back(weight);
    }
    places.push_back(stack(parts[0], -1));
    weights.push_back(stack(parts[1], -1));
    taps.emplace_back(parts[0].size());
  }
  return cast(compute(joined(first(x.shape(), 2), part(grid.shape(), 1, -1)),
                      [&](const Indices& at) {
                        return sum(taps, [&](const Indices& tap) {
                          Indices source = first(at, 2);
                          Expr weight = 1.0;
                          for (int i = 0; i < axes; ++i) {
                            source.push_back(places[i](joined(without(at, 1), {tap[i]})));
                            weight *= weights[i](joined(without(at, 1), {tap[i]}));
                          }
                          return weight * x(source);
                        });
                      }),
              x.type());
}

Results affine_grid(const Call& call) {
  const Tensor theta = call.input(0);
  const Shape size = call.shape(1);
  require_rank(theta, 3, 3);
  const std::int64_t axes = std::ssize(size) - 2;
  if (theta.dim(1) != axes || theta.dim(2) != axes + 1) fail("its matrices do not fit its size");
  return compute(joined(joined({theta.dim(0)}, part(size, 2)), {axes}), [&](const Indices& at) {
    Expr total = theta(at[0], at.back(), axes);
    for (std::int64_t i = 0; i < axes; ++i) {
      const Expr length = cast(size[2 + i], f32);
      const Expr unit = call.flag("align_corners") ? at[1 + i] * 2.0 / maximum(length - 1, 1) - 1
                                                   : (at[1 + i] * 2.0 + 1) / length - 1;
      total += theta(at[0], at.back(), axes - 1 - i) * unit;
    }
    return total;
  });
}

} // namespace

Rules resampling_rules() { return {{"Resize", resizing}, {"GridSample", sample_grid}, {"AffineGrid", affine_grid}}; }

} // namespace halograd::operators
