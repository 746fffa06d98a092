// Along one axis, the sum of data[position + tap] * taps[tap] * positions[position] over 4 positions and 3 taps is a
// sum of 6 products, each of three linear forms. Whichever of the last two is the result takes its forms transposed.

#include <array>
#include <cmath>

#include "backends/kernel/contraction.h"
#include "backends/plan/passes.h"
#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

using ir::Node;
using ir::NodePtr;
using Values = std::vector<Expr>;

constexpr std::int64_t taps = 3;
constexpr std::int64_t positions = 4;
constexpr std::int64_t points = taps + positions - 1;

// The polynomials are evaluated at 0, +-p, +-q and infinity. These two lose fewer bits than the usual 1 and 2.
constexpr double p = 0.625;
constexpr double q = 1.5;

/// What moving one transformed element through memory costs, in multiply-adds.
constexpr double transform_cost = 20;
/// The same for filters that are transformed in every call, and are too large for the caches.
constexpr double far_filter_cost = 60;
constexpr double far_filter_bytes = 4e6;
constexpr double near_filter_bytes = 1.2e6;

Values data_forms(const Values& d) {
  const auto outer = [&](int first) {
    return d[first + 4] + d[first] * (p * p * q * q) - d[first + 2] * (p * p + q * q);
  };
  Values forms{outer(0)};
  for (const auto& [own, other] : {std::pair(p, q), std::pair(q, p)}) {
    const Expr even = d[4] - d[2] * (other * other);
    const Expr odd = d[3] - d[1] * (other * other);
    forms.insert(forms.end(), {even + odd * own, even - odd * own});
  }
  forms.push_back(outer(1));
  return forms;
}

/// The polynomial with these 3 or 4 coefficients, at each point.
Values evaluated(const Values& c) {
  Values values{c.front()};
  for (const double at : {p, q}) {
    const Expr even = c[0] + c[2] * (at * at);
    const Expr odd = c.size() > 3 ? c[1] + c[3] * (at * at) : c[1];
    values.insert(values.end(), {even + odd * at, even - odd * at});
  }
  values.push_back(c.back());
  return values;
}

/// The transpose of `evaluated`.
Values combined(const Values& m, std::int64_t count) {
  Values results{m[0] + (m[1] + m[2]) + (m[3] + m[4])};
  for (int power = 1; power < count; ++power) {
    const auto pair = [&](int first) { return power % 2 == 0 ? m[first] + m[first + 1] : m[first] - m[first + 1]; };
    results.push_back(pair(1) * std::pow(p, power) + pair(3) * std::pow(q, power));
  }
  results.back() = results.back() + m[5];
  return results;
}

/// Divides by Lagrange's denominators. The taps take this step, since they have the fewest elements.
Values weighted(Values values) {
  const double gap = p * p - q * q;
  const std::array divisors{p * p * q * q, 2 * p * p * gap, 2 * p * p * gap, -2 * q * q * gap, -2 * q * q * gap};
  for (std::size_t i = 0; i < divisors.size(); ++i) values[i] = values[i] * (1 / divisors.at(i));
  return values;
}

/// `values[which]`. If a register tile spans the whole axis of `which`, these selects are resolved at compile time.
Expr one_of(const Values& values, const Expr& which) {
  Expr result = values.back();
  for (std::int64_t i = std::ssize(values) - 2; i >= 0; --i) result = select(which == i, values[i], result);
  return result;
}

/// Takes a square of `side` x `side` elements through `transform` along each axis, and gives the result at `at`.
Expr transformed(std::int64_t side, const std::function<Expr(std::int64_t, std::int64_t)>& element,
                 const std::function<Values(const Values&)>& transform, const Indices& at) {
  Values row;
  for (std::int64_t j = 0; j < side; ++j) {
    Values column;
    for (std::int64_t i = 0; i < side; ++i) column.push_back(element(i, j));
    row.push_back(one_of(transform(column), at[0]));
  }
  return ir::normalize(one_of(transform(row), at[1]));
}

Expr number(std::int64_t value) { return ir::make_number(i32, value); }

Indices concatenated(std::initializer_list<Indices> lists) {
  Indices all;
  for (const Indices& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

/// Two indices that `data` depends on only by their sum, or by their difference.
struct Window {
  Expr position;
  Expr tap;
  bool is_reversed;

  std::int64_t extent() const { return position->dim.capacity(); }
  std::int64_t tiles() const { return ir::ceil_div(extent(), positions); }
  Expr nth_tap(const Expr& n) const { return is_reversed ? taps - 1 - n : n; }
};

/// A sum of `data * other`, with two windows on `data`.
struct Correlation {
  Expr data;
  Expr other;
  std::vector<Window> windows;
  bool sums_taps = false; ///< or else it sums over positions and images, as the gradient of weights does
  Indices images;
  Expr channel;       ///< of `data`
  Expr other_channel; ///< which only `other` has
  ir::Op product = ir::Op::Mul;
  bool data_is_first = true;
};

std::optional<Window> window_on(const Expr& data, const Expr& position, const Expr& tap) {
  if (tap->dim != Dim(taps) || position->dim.is_counted() || position->dim.capacity() < positions) return {};
  const Expr reach = ir::open_index(position->dim.capacity() + taps - 1);
  for (const bool is_reversed : {false, true}) {
    Window window{position, tap, is_reversed};
    // Only the arithmetic is to be simplified, since these positions leave the range that the formula is for.
    const Expr moved = ir::substitute(data, {position}, {reach - window.nth_tap(tap)});
    if (ir::uses(data, tap) && !ir::uses(ir::normalize(moved), tap)) return window;
  }
  return {};
}

std::optional<Correlation> as_correlation(const Node& node, const Expr& data, const Expr& other) {
  const Indices all = ir::bound_indices(node.domain);
  const auto is_reduced = [&](const Expr& index) { return index->value.integer >= std::ssize(node.shape); };
  Correlation found{data, other};
  Indices rest = all;
  for (const Expr& position : all) {
    for (const Expr& tap : all) {
      if (is_reduced(position) == is_reduced(tap) || !ir::contains(rest, position) || !ir::contains(rest, tap))
        continue;
      const std::optional<Window> window = window_on(data, position, tap);
      if (!window || ir::uses(other, is_reduced(tap) ? position : tap)) continue;
      found.windows.push_back(*window);
      std::erase_if(rest, [&](const Expr& index) { return ir::same(index, position) || ir::same(index, tap); });
    }
  }
  if (found.windows.size() != 2 || is_reduced(found.windows[0].tap) != is_reduced(found.windows[1].tap)) return {};
  found.sums_taps = is_reduced(found.windows[0].tap);
  for (const Expr& index : rest) {
    const bool is_other_channel = !is_reduced(index) && ir::uses(other, index);
    const bool is_image = !is_other_channel && is_reduced(index) != found.sums_taps;
    if (is_image) {
      found.images.push_back(index);
      continue;
    }
    Expr& channel = is_other_channel ? found.other_channel : found.channel;
    if (channel.defined() || index->dim.is_counted() || ir::uses(data, index) == is_other_channel) return {};
    channel = index;
  }
  return found.channel.defined() && found.other_channel.defined() ? std::optional(found) : std::nullopt;
}

std::optional<Correlation> as_correlation(const Node& node) {
  if (node.kind != Node::Kind::Compute || node.type != f32) return {};
  const auto [guard, product, factors] = ReducedTerm(node.reducer, node.body);
  for (std::size_t side = 0; side < factors.size(); ++side) {
    const Expr data = guard.defined() ? select(guard, factors[side], 0.0) : factors[side];
    // Without the guard, the other factor might be read where it has no element.
    const Expr& other = factors[1 - side];
    const bool is_safe = other->op == ir::Op::Read && std::equal(other->args.begin(), other->args.end(),
                                                                 other->tensor->shape.begin(), ir::always_in_range);
    std::optional<Correlation> found = is_safe ? as_correlation(node, data, other) : std::nullopt;
    if (!found) continue;
    found->product = product->op;
    found->data_is_first = side == 0 || product->op == ir::Op::Mul;
    return found;
  }
  return {};
}

/// The method's estimated time, as a share of the direct sum's.
double time_share(const Node& node, const Correlation& c, bool is_trained) {
  const auto size = [](const Indices& indices) { return static_cast<double>(element_count(ir::domain_of(indices))); };
  const double tiles = size(c.images) * static_cast<double>(c.windows[0].tiles() * c.windows[1].tiles());
  const double pairs = size({c.channel, c.other_channel});
  const double moved = tiles * (size({c.channel}) + size({c.other_channel}));
  const double filter_cost =
      is_trained && 4 * points * points * pairs > far_filter_bytes ? far_filter_cost : transform_cost;
  return points * points * (tiles * pairs + transform_cost * moved + filter_cost * pairs) /
         static_cast<double>(element_count(node.domain));
}

/// Whether a value moves smoothly with some parameter. Others, such as masks and signs, may be meant exactly.
bool is_learned(const Expr& value, const std::unordered_set<const Node*>& learned) {
  ir::ExprMap<bool> moves;
  for (const Expr& e : ir::postorder({value})) {
    const bool is_smooth = e->type == f32 && e->op != ir::Op::Floor && e->op != ir::Op::Round;
    const auto does = [&](const Expr& arg) { return moves.at(arg.get()); };
    moves[e.get()] = is_smooth && (learned.contains(e->tensor.get()) || std::ranges::any_of(e->args, does));
  }
  return moves.at(value.get());
}

class Rewriter {
public:
  /// With `keeps_zeros`, a window of zeros gives exactly zero, whatever else its tile holds.
  Rewriter(const Correlation& correlation, bool keeps_zeros)
      : c_(correlation), keeps_zeros_(keeps_zeros), y_(c_.windows[0]), x_(c_.windows[1]) {}

  NodePtr rewrite(const Node& node) const {
    const Indices tiled = concatenated({c_.images, tile_, point_});
    const Indices kept = c_.sums_taps ? concatenated({tiled, {c_.other_channel}}) : pair_axes();
    const Indices summed = c_.sums_taps ? Indices{c_.channel} : concatenated({c_.images, tile_});
    const Expr data = stored(concatenated({tiled, {c_.channel}}), data_in_tiles());
    const Expr other = c_.sums_taps ? filter() : stored(concatenated({tiled, {c_.other_channel}}), other_in_tiles());
    const Expr product = apply(c_.product, c_.data_is_first ? Values{data, other} : Values{other, data});
    Node sums = ir::compute_node(kept, product, ir::Reducer::Sum, summed);
    sums.label = winograd_label;
    const NodePtr products = ir::make_node(std::move(sums));
    return result(node, ir::make_read(products, kept));
  }

private:
  /// With the points outermost, a transform would go through 36 places that are a large power of two apart.
  Indices pair_axes() const { return concatenated({{c_.channel}, point_, {c_.other_channel}}); }

  /// A filter that stays in the caches is read for each slice of the batch, so it is written in panels once.
  Expr filter() const {
    Node node = ir::compute_node(pair_axes(), other_over_taps());
    if (4 * static_cast<double>(element_count(node.shape)) <= near_filter_bytes) node.label = weights_label;
    return ir::make_read(ir::make_node(std::move(node)), pair_axes());
  }

  static Expr stored(const Indices& axes, const Expr& value) {
    return ir::make_read(ir::make_node(ir::compute_node(axes, value)), axes);
  }

  /// `value` at a tile's element (i, j), or 0 if that is further than `overhang` past the last position.
  Expr in_tile(const Expr& value, std::int64_t i, std::int64_t j, std::int64_t overhang) const {
    const Expr row = tile_[0] * positions + i;
    const Expr column = tile_[1] * positions + j;
    const Expr moved = ir::substitute(value, {y_.position, x_.position, y_.tap, x_.tap},
                                      {row, column, y_.nth_tap(number(0)), x_.nth_tap(number(0))});
    return select(row < y_.extent() + overhang && column < x_.extent() + overhang, moved, 0.0);
  }

  Expr data_in_tiles() const {
    const auto element = [&](std::int64_t i, std::int64_t j) { return in_tile(c_.data, i, j, taps - 1); };
    return transformed(points, element, data_forms, point_);
  }

  Expr other_in_tiles() const {
    const auto element = [&](std::int64_t i, std::int64_t j) { return in_tile(c_.other, i, j, 0); };
    return transformed(positions, element, evaluated, point_);
  }

  Expr other_over_taps() const {
    const auto element = [&](std::int64_t i, std::int64_t j) {
      return ir::substitute(c_.other, {y_.tap, x_.tap}, {y_.nth_tap(number(i)), x_.nth_tap(number(j))});
    };
    return transformed(
        taps, element, [](const Values& values) { return weighted(evaluated(values)); }, point_);
  }

  /// At each of the `whole` positions, 0 if its window has only zeros, and otherwise 1.
  Expr has_input(const Indices& whole) const {
    const Indices reach = ir::open_indices({whole[0]->dim.capacity() + taps - 1, whole[1]->dim.capacity() + taps - 1});
    const Expr element = ir::substitute(c_.data, {y_.position, x_.position, y_.tap, x_.tap},
                                        {reach[0], reach[1], y_.nth_tap(number(0)), x_.nth_tap(number(0))});
    const Expr inside = reach[0] < y_.extent() + taps - 1 && reach[1] < x_.extent() + taps - 1;
    const NodePtr sizes = ir::make_node(ir::compute_node(concatenated({c_.images, reach}),
                                                         ir::normalize(select(inside, abs(element), 0.0)),
                                                         ir::Reducer::Sum, {c_.channel}));
    Expr total = 0.0;
    for (std::int64_t i = 0; i < taps * taps; ++i)
      total = total + ir::make_read(sizes, concatenated({c_.images, {whole[0] + i / taps, whole[1] + i % taps}}));
    return stored(concatenated({c_.images, whole}), ir::normalize(cast(total != 0, f32)));
  }

  /// Whole tiles are computed, since a kernel can then take each apart. The result is a view of them.
  NodePtr result(const Node& node, const Expr& product) const {
    const auto element = [&](std::int64_t i, std::int64_t j) {
      return ir::substitute(product, point_, {number(i), number(j)});
    };
    const Indices axes = ir::bound_indices(node.shape);
    if (!c_.sums_taps) {
      const auto transform = [](const Values& values) { return combined(weighted(values), taps); };
      return ir::make_node(
          ir::compute_node(axes, transformed(points, element, transform, {y_.nth_tap(y_.tap), x_.nth_tap(x_.tap)})));
    }
    const Indices whole = ir::open_indices({y_.tiles() * positions, x_.tiles() * positions});
    const Expr value = transformed(points, element, [](const Values& values) { return combined(values, positions); },
                                   {whole[0] % positions, whole[1] % positions});
    Expr placed = ir::substitute(value, tile_, {whole[0] / positions, whole[1] / positions});
    if (keeps_zeros_) placed = placed * has_input(whole);
    const Indices whole_axes = ir::substitute(axes, {y_.position, x_.position}, whole);
    return ir::make_node(
        ir::compute_node(axes, ir::make_read(ir::make_node(ir::compute_node(whole_axes, placed)), axes)));
  }

  const Correlation& c_;
  bool keeps_zeros_;
  const Window& y_;
  const Window& x_;
  Indices tile_ = ir::open_indices({y_.tiles(), x_.tiles()});
  Indices point_ = ir::open_indices({points, points});
};

} // namespace

ir::EntryPoint apply_winograd(const ir::EntryPoint& entry, Winograd choice, const std::set<const ir::Variable*>& frozen,
                              PlanDecider& decider) {
  if (choice == Winograd::Never) return entry;
  const std::vector<NodePtr> order = ir::topological_order(entry.roots());
  std::unordered_set<const Node*> learned;
  for (const NodePtr& node : order) {
    if (node->is_leaf() ? node->variable && node->variable->role == ir::Variable::Role::Parameter
                        : is_learned(node->body, learned) || learned.contains(node->base.get()))
      learned.insert(node.get());
  }
  const ir::LoopNest nest(entry);
  bool changed = false;
  const ir::EntryPoint result = ir::rebuilt(entry, [&](const NodePtr& old, const ir::NewNodeOf& current) {
    NodePtr node = changed ? ir::make_node(ir::with_operands(*old, current)) : old;
    const std::optional<Correlation> found = as_correlation(*node);
    // In a loop, every tensor must keep its time axis.
    if (!found || nest.loop_of(*old) >= 0) return node;
    const auto is_chosen = [&] {
      const bool is_frozen = frozen.contains(found->other->tensor->variable.get());
      const double share = time_share(*node, *found, !is_frozen);
      return decider.ask_flag(subject_of(is_frozen ? "frozen convolution" : "convolution", {node}), "winograd",
                              share < 0.8, share < 1.5);
    };
    if (choice != Winograd::Always && !(learned.contains(old.get()) && is_chosen())) return node;
    changed = true;
    return Rewriter(*found, found->sums_taps && zeros_matter(old, order, entry)).rewrite(*node);
  });
  // A convolution and the gradient of its weights transform the same data.
  return changed ? ir::simplify(result) : entry;
}

} // namespace halograd::backend
