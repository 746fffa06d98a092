// The nodes of a stream's loop. Its running sums follow Milakov and Gimelshein's online softmax.

#include <limits>

#include "backends/plan/blocks/streams.h"
#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

using ir::NodePtr;

/// As a shift, a finite number gives the right weights also where the scores so far are all infinite.
Expr finite_shift(const Expr& top) {
  const double most = top->type == f64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
  return minimum(maximum(top, ir::make_number(top->type, -most)), ir::make_number(top->type, most));
}

Expr read_at(const NodePtr& node, Indices at) {
  for (Expr& index : at) index = ir::is_unit(index->dim) ? ir::make_number(i32, 0) : index;
  return ir::make_read(node, at);
}

class StreamBuilder {
public:
  explicit StreamBuilder(const Stream& stream) : stream_(stream), family_(*stream.family), terms_(*stream.terms) {}

  /// What takes the place of one of the stream's results.
  NodePtr result_for(const NodePtr& old, const ir::NewNodeOf& current) {
    current_ = current;
    if (blocks.cuts.empty()) {
      const Dim dim =
          ir::with_operands({.kind = ir::Node::Kind::Input, .shape = {family_.seed->shape[stream_.axis]}}, current)
              .shape[0];
      blocks = {.cuts = {{dim, stream_.size}}, .is_stream = true, .subject = stream_.subject};
    }
    if (old == stream_.maximum) return add_maximum(*old);
    if (stream_.running.contains(old.get())) return add_running_sum(*old, stream_.running.at(old.get()));
    return add(*old, {.cuts = {cut_in(*old)}, .accumulates = true});
  }

  Blocks blocks;

private:
  int cut_in(const ir::Node& old) const { return family_.axes.at(&old)[stream_.axis]; }
  Indices rows_of(const ir::Node& old) { return first(terms_.position_in(old), std::ssize(old.shape)); }
  Indices reduced_in(const ir::Node& old) { return part(terms_.position_in(old), std::ssize(old.shape)); }

  /// The node may read both old nodes and the stream's own.
  NodePtr renewed(const ir::Node& node) {
    return ir::make_node(ir::with_operands(node, [&](const NodePtr& operand) {
      if (blocks.members.contains(operand.get()) || blocks.earlier.contains(operand.get())) return operand;
      if (!family_.wide.contains(operand.get())) return current_(operand);
      if (!copies_.contains(operand.get()))
        copies_[operand.get()] = add(*operand, {.cuts = {cut_in(*operand)}, .is_local = true});
      return copies_.at(operand.get());
    }));
  }

  NodePtr add(const ir::Node& node, const Blocks::Member& member) {
    NodePtr made = kept_.emplace_back(renewed(node));
    blocks.members[made.get()] = member;
    return made;
  }

  NodePtr add_wide(const Expr& value) {
    return add(ir::compute_node(terms_.indices(), value), {.cuts = {stream_.axis}, .is_local = true});
  }

  /// One block's share of a result, and a leaf for the total of the blocks before it.
  std::pair<Expr, Expr> add_share(const ir::Node& old, const Expr& term) {
    const NodePtr share =
        add(ir::compute_node(rows_of(old), term, old.reducer, reduced_in(old)), {.cuts = {cut_in(old)}});
    const NodePtr earlier = kept_.emplace_back(ir::make_input("", share->type, share->shape));
    blocks.earlier[earlier.get()] = nullptr;
    return {read_at(share, rows_of(old)), read_at(earlier, rows_of(old))};
  }

  NodePtr add_total(const ir::Node& old, const Expr& earlier, const Expr& value) {
    const NodePtr total = add(ir::compute_node(rows_of(old), value), {.cuts = {-1}, .runs_as = old.reducer});
    return blocks.earlier[earlier->tensor.get()] = total;
  }

  NodePtr add_maximum(const ir::Node& old) {
    const Expr score = read_at(add_wide(terms_.of(old)), terms_.indices());
    const auto [share, earlier] = add_share(old, score);
    NodePtr top = add_total(old, earlier, maximum(earlier, share));
    shift_ = finite_shift(read_at(top, rows_of(old)));
    decay_ =
        read_at(add(ir::compute_node(rows_of(old), exp(finite_shift(earlier) - shift_)), {.cuts = {-1}}), rows_of(old));
    weight_ = read_at(add_wide(exp(score - shift_)), terms_.indices());
    return top;
  }

  NodePtr add_running_sum(const ir::Node& old, const SoftmaxTerm& term) {
    const auto [share, earlier] =
        add_share(old, ir::rewrite_one(term.inner, [&](const Expr& e, std::vector<Expr> args) {
                    return ir::same(e, term.weight) ? weight_ : ir::with_args(e, std::move(args));
                  }));
    const Expr total = read_at(add_total(old, earlier, earlier * decay_ + share), rows_of(old));
    return renewed(ir::compute_node(rows_of(old), total * (exp(shift_ - term.shift) * term.scale)));
  }

  const Stream& stream_;
  const Family& family_;
  SeedTerms& terms_;
  ir::NewNodeOf current_;
  ir::NodeMap<NodePtr> copies_; ///< of the wide nodes
  std::vector<NodePtr> kept_;   ///< so that no address in `blocks` is used again
  Expr shift_;                  ///< what is subtracted from this block's scores
  Expr decay_;                  ///< takes earlier sums from the shift before to this one
  Expr weight_;
};

} // namespace

BlockedEntry with_streams(const ir::EntryPoint& entry, const std::vector<Stream>& streams) {
  std::vector<StreamBuilder> builders(streams.begin(), streams.end());
  ir::NodeMap<std::size_t> stream_of;
  ir::NodeSet wide;
  for (std::size_t i = 0; i < streams.size(); ++i) {
    for (const NodePtr& node : streams[i].results) stream_of[node.get()] = i;
    wide.insert(streams[i].family->wide.begin(), streams[i].family->wide.end());
  }
  BlockedEntry result{ir::rebuilt(entry, [&](const NodePtr& old, const ir::NewNodeOf& current) {
    if (stream_of.contains(old.get())) return builders[stream_of.at(old.get())].result_for(old, current);
    return wide.contains(old.get()) ? old : ir::make_node(ir::with_operands(*old, current));
  })};
  ir::NodeSet used;
  for (const NodePtr& node : ir::topological_order(result.entry.roots())) used.insert(node.get());
  for (StreamBuilder& builder : builders) {
    std::erase_if(builder.blocks.members, [&](const auto& member) { return !used.contains(member.first); });
    std::erase_if(builder.blocks.earlier, [&](const auto& leaf) { return !used.contains(leaf.first); });
    if (!builder.blocks.members.empty()) result.blocks.push_back(std::move(builder.blocks));
  }
  return result;
}

} // namespace halograd::backend
