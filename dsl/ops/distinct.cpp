#include "dsl/ops/distinct.h"

#include "dsl/ops/support.h"
#include "halograd/ir/affine.h"

namespace halograd {
namespace {

using ir::Node;
using ir::NodePtr;

constexpr std::int64_t most_ids = (max_extent - 1) / 3;

std::int64_t size_of(const IdSet& set) { return element_count(ir::domain_of(set.over)); }

void check_size(std::int64_t ids) {
  if (ids > most_ids) fail(fmt::format("{} ids in one call are more than the limit of {}", ids, most_ids));
}

Expr position_in(const IdSet& set) { return ir::row_major_position(set.over, ir::domain_of(set.over)); }

/// The same ids along one axis. Only a count on the first axis shortens it.
IdSet flattened(const IdSet& set) {
  const std::int64_t size = size_of(set);
  const Dim first = set.over.empty() ? Dim(1) : set.over[0]->dim;
  const Expr position = ir::open_index(first.is_counted() ? first.times(size / first.capacity()) : Dim(size));
  const Indices digits = ir::row_major_indices(position, ir::domain_of(set.over));
  Expr live = true;
  for (std::size_t i = digits.size(); i-- > 1;) {
    if (const Dim& dim = set.over[i]->dim; dim.is_counted()) live = live && digits[i] < Expr(dim);
  }
  const std::vector<Expr> moved = ir::substitute({set.id, set.used}, set.over, digits);
  return {{position}, moved[0], live && moved[1]};
}

/// Ids are checked elsewhere. The clamp tells the kernel their range, and keeps it safe until that check.
Expr clamped(const Expr& id, std::int64_t limit) { return cast(maximum(minimum(id, limit - 1), 0), i32); }

Dim counted_axis(const Expr& found, std::int64_t capacity, bool may_overflow) {

  Node count = ir::compute_node({}, cast(maximum(minimum(found, capacity), 0), i32));
  if (may_overflow)
    count.checks = {ir::length_check("the number of distinct values in a unique", found, INT32_MIN, capacity)};
  return Dim::with_count(ir::make_node(std::move(count)), capacity);
}

Expr without_cast(const Expr& e) { return e->op == ir::Op::Cast ? e->args[0] : e; }

} // namespace

Distinct distinct(const IdSet& set, std::optional<std::int64_t> capacity) {
  const std::int64_t size = size_of(set);
  check_size(size);
  const IdSet flat = flattened(set);
  const ir::Range range = flat.id->range;
  const bool narrow = range.within(ir::range_of(i32));
  const NodePtr node = ir::make_node(ir::unique_node(flat.over[0], cast(flat.id, narrow ? i32 : i64), flat.used));
  const ir::UniqueParts parts(size);
  const auto element = [&](const Expr& position, DType type) { return cast(ir::make_read(node, {position}), type); };

  const std::int64_t most = narrow ? std::min(size, range.high - range.low + 1) : size;
  const std::int64_t room = capacity.value_or(most);
  check_shape({room});
  const Expr i = ir::open_index(counted_axis(element(parts.count, i32), room, room < most));
  return {Tensor(ir::make_node(ir::compute_node({i}, element(i + parts.values, set.id.type())))),
          Tensor(ir::make_node(ir::compute_node({i}, element(i + parts.counts, i32)))),
          {element(position_in(set) + parts.inverse, i32)}};
}

Distinct distinct_below(const std::vector<IdSet>& sets, std::int64_t limit, std::optional<std::int64_t> capacity) {
  if (sets.size() == 1) return distinct({sets[0].over, clamped(sets[0].id, limit), sets[0].used}, capacity);
  std::vector<Expr> positions;
  std::int64_t total = 0;
  for (const IdSet& set : sets) {
    positions.push_back(position_in(set) + total);
    check_size(total += size_of(set));
  }
  // Each set adds its ids, plus 1, to its own part of one tensor. Elements that stay 0 are unused.
  NodePtr all;
  for (std::size_t i = 0; i < sets.size(); ++i) {
    const IdSet& set = sets[i];
    all = ir::make_node(
        ir::scatter_node({total}, set.over, {positions[i]}, select(set.used, clamped(set.id, limit) + 1, 0), all));
  }
  const Expr i = ir::open_index(total);
  const Expr stored = ir::make_read(all, {i});
  Distinct result = distinct({{i}, clamped(stored - 1, limit), stored > 0}, capacity);
  const Expr place = result.places.front();
  result.places.clear();
  for (const Expr& position : positions) result.places.push_back(ir::substitute(place, {i}, {position}));
  return result;
}

bool reads_distinct_values(const Expr& id) {
  const auto reads_along = [](const Expr& e) {
    return e->op == ir::Op::Read && e->args.size() == 1 && e->args[0]->op == ir::Op::Index;
  };
  const Expr read = without_cast(id);
  if (!reads_along(read) || !read->tensor->is_map() || read->args[0]->dim != read->tensor->shape[0]) return false;
  const Expr source = without_cast(read->tensor->body);
  return reads_along(source) && source->tensor->kind == Node::Kind::Unique;
}

Tensor checked_ids(const Tensor& ids, std::int64_t limit, std::optional<std::int64_t> padding) {
  require_integers(ids, "ids");
  const auto is_padding = [&](const Indices& at) { return padding ? ids(at) == *padding : Expr(false); };
  Node node =
      *compute(ids.shape(), [&](const Indices& at) { return select(is_padding(at), -1, cast(ids(at), i32)); }).node();
  // The checks are those of reading a table of that length.
  const Tensor table = arange(limit);
  node.checks = compute(ids.shape(), [&](const Indices& at) { return select(is_padding(at), -1, table(ids(at))); })
                    .node()
                    ->checks;
  return Tensor(ir::make_node(std::move(node)));
}

} // namespace halograd
