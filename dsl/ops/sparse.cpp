#include "halograd/sparse.h"

#include <cmath>

#include "dsl/ops/distinct.h"
#include "dsl/ops/support.h"
#include "halograd/ir/node.h"

namespace halograd {
namespace {

/// Reads a table by the ids at some position.
class Rows {
public:
  Rows(const Tensor& ids, const Tensor& table, const EmbeddingOptions& options)
      : ids_(ids), table_(table), padding_(options.padding_id) {
    require_integers(ids, "ids");
    if (table.rank() == 0) fail_shapes(ids, table, "the table must have rows");
    if (options.hashed && table.dim(0).is_counted()) fail("ids cannot be hashed into a run-time number of rows");
    rows_ = options.hashed ? hash_ids(ids, table.dim(0).capacity()) : ids;
  }

  Shape row_shape() const { return part(table_.shape(), 1); }
  Expr is_used(const Indices& at) const { return padding_ ? ids_(at) != *padding_ : Expr(true); }
  Expr element(const Indices& at, const Indices& in_row) const { return table_(joined({rows_(at)}, in_row)); }

private:
  Tensor ids_;
  Tensor table_;
  Tensor rows_;
  std::optional<std::int64_t> padding_;
};

/// `result`, named after the layer whose weight is `table`.
Tensor as_layer_of(const Tensor& table, const Tensor& result) {
  const std::string& name = table.node()->variable->name;
  return named(result, name.substr(0, name.rfind('.')));
}

Tensor new_table(Step& step, std::string_view name, std::int64_t rows, std::int64_t width) {
  const Scope scope = step.scope(name);
  return step.parameter("weight", {rows, width}, init::normal());
}

} // namespace

Tensor hash_ids(const Tensor& ids, std::int64_t rows, Location where) {
  const OperatorScope scope("hash_ids", where);
  require_integers(ids, "ids");
  check_shape({rows});
  return compute(ids.shape(), [&](const Indices& at) {
    return cast((mix64(cast(ids(at), i64) + golden_gamma) & INT64_MAX) % rows, i32);
  });
}

Tensor embedding(const Tensor& ids, const Tensor& table, const EmbeddingOptions& options, Location where) {
  const OperatorScope scope("embedding", where);
  const Rows rows(ids, table, options);
  return compute(joined(ids.shape(), rows.row_shape()), [&](const Indices& at) {
    const Indices id = first(at, ids.rank());
    return select(rows.is_used(id), rows.element(id, part(at, ids.rank())), cast(Expr(0), table.type()));
  });
}

Tensor embedding(const Tensor& ids, const Tensor& table, Location where) {
  return embedding(ids, table, EmbeddingOptions(), where);
}

Tensor embedding_bag(const Tensor& ids, const Tensor& table, const BagOptions& options, Location where) {
  const OperatorScope scope("embedding_bag", where);
  const Rows rows(ids, table, {options.padding_id, options.hashed});
  if (ids.rank() == 0) fail("the ids need a last axis, which holds each bag");
  if (!is_float(table.type())) fail(fmt::format("the table is {}, but must hold floats", to_string(table.type())));
  const Tensor& weights = options.weights;
  if (weights.defined() && options.mode == BagMode::Max) fail("a maximum takes no weights");
  if (weights.defined() && capacities(weights.shape()) != capacities(ids.shape()))
    fail_shapes(ids, weights, "each id needs one weight");

  const int bag_rank = ids.rank() - 1;
  const Shape bags = first(ids.shape(), bag_rank);
  const auto weight = [&](const Indices& id) {
    return cast(weights.defined() ? weights(id) : Expr(1.0), real_type(table.type()));
  };
  const Tensor sizes = compute(bags, [&](const Indices& bag) {
    return sum(ids.dim(-1),
               [&](Index i) { return select(rows.is_used(joined(bag, {i})), weight(joined(bag, {i})), 0.0); });
  });
  return compute(joined(bags, rows.row_shape()), [&](const Indices& at) {
    const Indices bag = first(at, bag_rank);
    const auto term = [&](double absent) {
      return [&, absent](Index i) {
        const Indices id = joined(bag, {i});
        return select(rows.is_used(id), weight(id) * rows.element(id, part(at, bag_rank)), absent);
      };
    };
    if (options.mode == BagMode::Sum) return sum(ids.dim(-1), term(0));
    const Expr pooled = options.mode == BagMode::Max ? max(ids.dim(-1), term(-INFINITY))
                                                     : sum(ids.dim(-1), term(0)) * (1.0 / sizes(bag));
    return select(sizes(bag) == 0, 0.0, pooled);
  });
}

Unique unique(const Tensor& x, const UniqueOptions& options, Location where) {
  const OperatorScope scope("unique", where);
  require_integers(x, "the elements");
  const Indices at = ir::open_indices(x.shape());
  const IdSet set{at, options.limit ? checked_ids(x, *options.limit)(at) : x(at), true};
  Distinct found =
      options.limit ? distinct_below({set}, *options.limit, options.capacity) : distinct(set, options.capacity);
  if (found.values.type() != x.type()) { // one node, so that a lookup can still tell that its ids are distinct
    const ir::Node& narrow = *found.values.node();
    found.values =
        Tensor(ir::make_node(ir::compute_node(ir::bound_indices(narrow.shape), cast(narrow.body, x.type()))));
  }
  return {found.values, Tensor(ir::make_node(ir::compute_node(at, found.places.front()))), found.counts};
}

Tensor nn::embedding(Step& step, std::string_view name, const Tensor& ids, std::int64_t rows, std::int64_t width,
                     const EmbeddingOptions& options, Location where) {
  const OperatorScope scope("nn::embedding", where);
  const Tensor table = new_table(step, name, rows, width);
  return as_layer_of(table, halograd::embedding(ids, table, options));
}

Tensor nn::embedding_bag(Step& step, std::string_view name, const Tensor& ids, std::int64_t rows, std::int64_t width,
                         const BagOptions& options, Location where) {
  const OperatorScope scope("nn::embedding_bag", where);
  const Tensor table = new_table(step, name, rows, width);
  return as_layer_of(table, halograd::embedding_bag(ids, table, options));
}

} // namespace halograd
