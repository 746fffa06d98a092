// Sorting as a loop of plain maps, which every target runs.

#include <bit>
#include <cmath>

#include "dsl/ops/support.h"
#include "halograd/scan.h"

namespace halograd {
namespace {

/// Up to here, taking the best element again and again is quicker than sorting.
constexpr std::int64_t most_rounds = 32;

Expr is_nan(const Expr& x) { return is_float(x.type()) ? x != x : Expr(false); } // NOLINT(misc-redundant-expression)

Expr is_smaller(const Expr& a, const Expr& b) { return a < b || (is_nan(b) && !is_nan(a)); }

/// The keys with `axis` last.
Tensor keys_of(const Tensor& x, int axis) {
  return transpose(stop_gradient(size_of(x.type()) == 1 ? cast(x, i32) : x), axis, -1);
}

/// From positions that have `axis` last. They need no check.
Sorted taken(const Tensor& x, int axis, const Tensor& positions) {
  const Tensor indices = transpose(positions, axis, -1);
  return {Tensor(ir::make_map(indices.shape(), [&](const Indices& at) { return x(with(at, axis, indices(at))); })),
          indices};
}

/// Batcher's bitonic network: each pass compares every element with one partner.
Tensor sorted_positions(const Tensor& keys, bool descending) {
  const int last = keys.rank() - 1;
  const Dim length = keys.dim(last);
  if (length.capacity() == 1) return zeros(keys.shape(), i32);
  const auto padded = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(length.capacity())));
  std::vector<std::int32_t> passes; // the length of the runs that are being made, and the distance to the partner
  for (std::int64_t run = 2; run <= padded; run *= 2) {
    for (std::int64_t distance = run / 2; distance > 0; distance /= 2)
      passes.insert(passes.end(), {static_cast<std::int32_t>(run), static_cast<std::int32_t>(distance)});
  }
  const Shape shape = with(keys.shape(), last, padded);
  const auto map_of = [&](const std::function<Expr(Indices)>& element) { return Tensor(ir::make_map(shape, element)); };
  const auto exchange = [&](const std::vector<Tensor>& now, const std::vector<Tensor>& pass) {
    const auto partner = [&](const Indices& at) { return with(at, last, at[last] ^ pass[0](1)); };
    const auto is_before = [&](const Indices& a, const Indices& b) {
      const Expr sooner = is_smaller(now[0](descending ? b : a), now[0](descending ? a : b));
      const Expr later = is_smaller(now[0](descending ? a : b), now[0](descending ? b : a));
      const Expr are_live = now[1](a) < length && now[1](b) < length;
      return select(are_live && (sooner || later), sooner, now[1](a) < now[1](b));
    };
    const auto exchanged = [&](const Tensor& x) {
      return map_of([&](const Indices& at) {
        const Expr takes_first = ((at[last] & pass[0](0)) == 0) == ((at[last] & pass[0](1)) == 0);
        return select(is_before(partner(at), at) == takes_first, x(partner(at)), x(at));
      });
    };
    return Scanned{{exchanged(now[0]), exchanged(now[1])}, {}};
  };
  const Tensor order = scan({map_of([&](const Indices& at) { return select(at[last] < length, keys(at), 0); }),
                             map_of([&](const Indices& at) { return at[last]; })},
                            {constant({passes.size() / 2, 2}, i32, std::as_bytes(std::span(passes)))}, exchange)
                           .carries[1];
  return Tensor(ir::make_map(keys.shape(), [&](const Indices& at) { return order(at); }));
}

Tensor best_positions(Tensor keys, std::int64_t k, bool largest) {
  if (!largest)
    keys = is_float(keys.type()) ? select(keys == keys, -keys, -INFINITY) : ~keys; // NOLINT(misc-redundant-expression)
  const Expr lowest = ir::make_const(keys.type(), ir::identity(ir::Reducer::Max, keys.type()));
  const Dim length = keys.dim(-1);
  const auto take_best = [&](const std::vector<Tensor>& is_left, const std::vector<Tensor>&) {
    const Tensor best = max(select(is_left[0], keys, full({}, lowest)), -1);
    const Tensor position = compute(best.shape(), [&](const Indices& at) {
      return min(length, [&](const Index& i) {
        const Indices own = joined(at, {i});
        return select(is_left[0](own) && (keys(own) == best(at) || is_nan(keys(own))), i, INT32_MAX);
      });
    });
    return Scanned{{is_left[0] && arange(length) != unsqueeze(position, -1)}, {position}};
  };
  return scan({full(keys.shape(), true)}, k, take_best, {.axis = -1}).outputs[0];
}

} // namespace

Sorted sort(const Tensor& x, int axis, bool descending, Location where) {
  const OperatorScope scope("sort", where);
  return taken(x, x.axis(axis), sorted_positions(keys_of(x, axis), descending));
}

Sorted topk(const Tensor& x, std::int64_t k, int axis, bool largest, Location where) {
  const OperatorScope scope("topk", where);
  const Dim length = x.dim(axis);
  if (k < 1 || k > length.capacity())
    fail(fmt::format("k is {}, and axis {} of shape {} has {} elements", k, axis, to_string(x.shape()),
                     length.capacity()));
  Tensor positions =
      k <= most_rounds ? best_positions(keys_of(x, axis), k, largest) : sorted_positions(keys_of(x, axis), largest);
  positions =
      Tensor(ir::make_map(with(positions.shape(), x.rank() - 1, k), [&](const Indices& at) { return positions(at); }));
  if (length.is_counted())
    positions = with_check(positions, ir::length_check(fmt::format("the length of an axis whose top {} are taken", k),
                                                       length, k, max_extent));
  return taken(x, x.axis(axis), positions);
}

} // namespace halograd
