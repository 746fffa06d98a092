
#include "backends/plan/passes.h"
#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

using ir::Node;
using ir::NodePtr;
using ir::Range;

class Cropper {
public:
  explicit Cropper(const ir::EntryPoint& entry) {
    const std::vector<NodePtr> order = ir::topological_order(entry.roots());
    for (const NodePtr& root : entry.roots()) keep_whole(*root);
    // Readers are cropped first, since a smaller reader reaches less of its operands.
    std::for_each(order.rbegin(), order.rend(), [&](const NodePtr& node) { shrink(*node); });
  }

  NodePtr rebuild(const Node& old, const ir::NewNodeOf& current) const {
    Node node = shrunk_.at(&old);
    const std::vector<Expr> expressions = ir::rewrite(node.expressions(), [&](const Expr& e, std::vector<Expr> args) {
      for (std::size_t axis = 0; e->op == ir::Op::Read && axis < args.size(); ++axis) {
        if (const std::int64_t low = boxes_.at(e->tensor.get())[axis].low; low > 0)
          args[axis] = ir::normalize(args[axis] - low);
      }
      return ir::with_args(e, std::move(args));
    });
    ir::set_expressions(node, expressions);
    return ir::make_node(ir::with_operands(node, current));
  }

private:
  void reach(const Node& node, std::size_t axis, Range range) {
    std::vector<Range>& box = boxes_.try_emplace(&node, node.shape.size(), Range{INT64_MAX, INT64_MIN}).first->second;
    // A read that is out of range is behind a guard.
    const std::int64_t last = node.shape[axis].capacity() - 1;
    if (node.kind != Node::Kind::Compute || node.shape[axis].is_counted()) range = {0, last};
    box[axis] = {std::min(box[axis].low, std::clamp<std::int64_t>(range.low, 0, last)),
                 std::max(box[axis].high, std::clamp<std::int64_t>(range.high, 0, last))};
  }

  void keep_whole(const Node& node) {
    for (std::size_t axis = 0; axis < node.shape.size(); ++axis) reach(node, axis, {0, INT64_MAX});
  }

  /// The cropped node, whose reads still use the positions from before cropping.
  void shrink(const Node& old) {
    if (old.is_leaf()) return;
    Node node = old;
    if (!boxes_.contains(&old)) keep_whole(old); // simplifying its readers has dropped all reads of it
    const Indices before = ir::bound_indices(old.domain);
    Indices after = before;
    for (std::size_t axis = 0; axis < old.shape.size(); ++axis) {
      const Range kept = boxes_.at(&old)[axis];
      if (kept.high - kept.low + 1 == old.shape[axis].capacity()) continue;
      node.shape[axis] = node.domain[axis] = kept.high - kept.low + 1;
      after[axis] = ir::make_index(static_cast<std::int64_t>(axis), node.shape[axis]) + kept.low;
    }
    if (node.shape != old.shape) node.body = ir::normalize(ir::substitute(old.body, before, after));
    if (old.base) keep_whole(*old.base);
    for (const Expr& e : ir::postorder(node.expressions())) {
      for (std::size_t axis = 0; e->op == ir::Op::Read && axis < e->args.size(); ++axis)
        reach(*e->tensor, axis, e->args[axis]->range);
    }
    shrunk_[&old] = std::move(node);
  }

  ir::NodeMap<std::vector<Range>> boxes_;
  ir::NodeMap<Node> shrunk_;
};

} // namespace

ir::EntryPoint crop_unread(const ir::EntryPoint& entry) {
  const Cropper cropper(entry);
  return ir::rebuilt(entry, [&](const NodePtr& old, const auto& current) { return cropper.rebuild(*old, current); });
}

} // namespace halograd::backend
