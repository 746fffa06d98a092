#include "backends/plan/blocks/family.h"

#include "backends/kernel/contraction.h"
#include "backends/kernel/kernel.h"
#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

using ir::Node;
using ir::NodePtr;

std::vector<Expr> reads_of(const Node& reader, const NodePtr& tensor) {
  std::vector<Expr> reads = ir::postorder(reader.expressions());
  std::erase_if(reads, [&](const Expr& e) { return e->tensor != tensor; });
  return reads;
}

/// Where the axes that are at `in_tensor` in a read's tensor are in the reader's domain.
std::vector<int> in_reader(const Expr& read, const std::vector<int>& in_tensor) {
  std::vector<int> found;
  for (const int axis : in_tensor) {
    const bool is_plain = axis >= 0 && axis < std::ssize(read->args) && read->args[axis]->op == ir::Op::Index &&
                          read->args[axis]->dim == read->tensor->shape[axis] &&
                          std::ranges::count(read->args, read->args[axis].get(), &Expr::get) == 1;
    found.push_back(is_plain ? static_cast<int>(read->args[axis]->value.integer) : -1);
  }
  return found;
}

/// The converse.
std::vector<int> in_operand(const Node& reader, const Expr& read, const std::vector<int>& in_domain) {
  std::vector<int> found;
  for (const int axis : in_domain) {
    const int position = axis < 0 ? -1 : ir::position_of(read->args, ir::make_index(axis, reader.domain[axis]));
    found.push_back(position < std::ssize(read->args) ? position : -1);
  }
  return found;
}

/// Whether `reader` takes only its own rows of a small node, which is complete as soon as its block is.
bool reads_own_rows(const Family& family, const Node& reader, const std::vector<int>& reader_axes,
                    const NodePtr& operand) {
  const std::vector<Expr> reads = reads_of(reader, operand);
  return !reads.empty() && std::ranges::all_of(reads, [&](const Expr& read) {
    const std::vector<int> axes = in_reader(read, family.axes.at(operand.get()));
    return std::ranges::all_of(family.rows, [&](int row) { return axes[row] >= 0 && axes[row] == reader_axes[row]; });
  });
}

class Finder {
public:
  Finder(const NodePtr& seed, const Units& units, const ir::NodeSet& pinned)
      : units_(units), pinned_(pinned), elements_(element_count(seed->shape)), family_{seed} {}

  std::optional<Family> run() {
    add_wide(family_.seed, iota_vector(0, std::ssize(family_.seed->shape)));
    for (std::size_t i = 0; i < open_.size(); ++i) {
      if (!grow_from(NodePtr(open_[i]))) return {};
    }
    sort_nodes();
    add_private_maps();
    if (!choose_axes()) return {};
    add_row_maps();
    sort_nodes();
    return std::move(family_);
  }

private:
  bool is_free(const NodePtr& node) const {
    return node->kind == Node::Kind::Compute && units_.unit_of(units_.number_of(*node)) < 0;
  }

  bool is_as_large(const NodePtr& node) const { return element_count(node->shape) == elements_; }

  /// Whether maps lead to the node from a wide product.
  bool stems_from_product(const NodePtr& node) {
    if (!is_free(node) || !is_as_large(node)) return false;
    if (!node->is_map()) return is_wide_product(*node);
    if (const auto known = stems_.find(node.get()); known != stems_.end()) return known->second;
    if (std::ssize(stems_) > most_nodes) return false;
    stems_[node.get()] = false;
    return stems_[node.get()] =
               std::ranges::any_of(ir::operands(*node), [&](const NodePtr& one) { return stems_from_product(one); });
  }

  /// An axis that two reads place differently cannot be followed.
  void add(const NodePtr& node, const std::vector<int>& axes) {
    const auto [known, is_new] = family_.axes.emplace(node.get(), axes);
    if (is_new) family_.nodes.push_back(node);
    for (std::size_t i = 0; i < axes.size(); ++i) known->second[i] = known->second[i] == axes[i] ? axes[i] : -1;
  }

  void add_wide(const NodePtr& node, const std::vector<int>& axes) {
    add(node, axes);
    if (family_.wide.insert(node.get()).second) open_.push_back(node);
  }

  bool grow_from(const NodePtr& wide) {
    if (pinned_.contains(wide.get()) || !is_free(wide) || std::ssize(family_.nodes) > most_nodes) return false;
    const std::vector<int> axes = family_.axes.at(wide.get());
    for (const int number : units_.readers(units_.number_of(*wide))) {
      const NodePtr& reader = units_.node(number);
      if (!is_free(reader) || element_count(reader->shape) > elements_) return false;
      for (const Expr& read : reads_of(*reader, wide))
        reader->is_map() && is_as_large(reader) ? add_wide(reader, in_reader(read, axes))
                                                : add(reader, in_reader(read, axes));
    }
    for (const Expr& e : ir::postorder({wide->body})) {
      if (!e->tensor) continue;
      if (!wide->is_map() && family_.wide.contains(e->tensor.get())) return false;
      if (wide->is_map() && stems_from_product(e->tensor)) add_wide(e->tensor, in_operand(*wide, e, axes));
    }
    return true;
  }

  void sort_nodes() {
    std::ranges::sort(family_.nodes, {}, [&](const NodePtr& node) { return units_.number_of(*node); });
  }

  /// Takes in the wide maps that need no product, such as a dropout's mask, if only the family reads them.
  void add_private_maps() {
    for (std::size_t i = 0; i < family_.nodes.size(); ++i) {
      for (const NodePtr& operand : ir::operands(*NodePtr(family_.nodes[i]))) {
        if (family_.has(operand) || !operand->is_map() || !is_free(operand) || !is_as_large(operand) ||
            pinned_.contains(operand.get()))
          continue;
        const std::vector<int>& readers = units_.readers(units_.number_of(*operand));
        if (!std::ranges::all_of(readers, [&](int reader) { return family_.has(units_.node(reader)); })) continue;
        std::set<std::vector<int>> placings;
        for (const int number : readers) {
          const Node& reader = *units_.node(number);
          for (const Expr& read : reads_of(reader, operand)) {
            const std::vector<int> axes = in_operand(reader, read, family_.axes.at(&reader));
            placings.insert(in_reader(read, axes) == family_.axes.at(&reader) ? axes : std::vector<int>());
          }
        }
        if (placings.size() == 1 && !placings.begin()->empty()) add_wide(operand, *placings.begin());
      }
    }
  }

  bool choose_axes() {
    const Shape& shape = family_.seed->shape;
    for (const NodePtr& node : family_.nodes) {
      if (family_.column >= 0 || family_.wide.contains(node.get())) continue;
      for (int axis = 0; axis < std::ssize(shape); ++axis)
        family_.column = family_.is_reduced(*node, axis) ? axis : family_.column;
    }
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      const auto has_it = [&](const NodePtr& node) { return family_.axes.at(node.get())[axis] >= 0; };
      if (axis != family_.column && shape[axis].capacity() > 1 && std::ranges::all_of(family_.nodes, has_it))
        family_.rows.push_back(axis);
    }
    return family_.column >= 0 && !family_.rows.empty();
  }

  /// Takes in the maps of one value for each row, such as the reciprocal of a softmax's sum.
  void add_row_maps() {
    std::int64_t rows = 1;
    for (const int row : family_.rows) rows *= family_.seed->shape[row].capacity();
    for (std::size_t i = 0; i < family_.nodes.size(); ++i) {
      const NodePtr node = family_.nodes[i];
      if (element_count(node->shape) != rows) continue;
      for (const int number : units_.readers(units_.number_of(*node))) {
        const NodePtr& reader = units_.node(number);
        if (family_.has(reader) || !reader->is_map() || !is_free(reader) || element_count(reader->shape) != rows)
          continue;
        const std::vector<Expr> reads = reads_of(*reader, node);
        if (reads.empty() || pinned_.contains(reader.get())) continue;
        const std::vector<int> axes = in_reader(reads[0], family_.axes.at(node.get()));
        if (reads_own_rows(family_, *reader, axes, node)) add(reader, axes);
      }
    }
  }

  /// Bounds the search. A larger family is a chain of layers, which a block could not compute again cheaply.
  static constexpr int most_nodes = 96;

  const Units& units_;
  const ir::NodeSet& pinned_;
  std::int64_t elements_;
  Family family_;
  std::vector<NodePtr> open_;
  ir::NodeMap<bool> stems_;
};

} // namespace

double widening(const Node& node) {
  const std::vector<Expr> factors =
      node.kind == Node::Kind::Compute ? ReducedTerm(node.reducer, node.body).factors : Indices();
  std::int64_t largest = 0;
  for (const Expr& e : ir::postorder(factors)) {
    if (e->tensor && !e->tensor->variable) {
      // A slice of a larger tensor, as the queries are of a joint projection, counts for its own size.
      largest = std::max(largest,
                         std::min(element_count(e->tensor->shape), element_count(ir::domain_of(ir::indices_in({e})))));
    }
  }
  return largest > 0 ? static_cast<double>(element_count(node.shape)) / static_cast<double>(largest) : 0;
}

std::optional<Family> family_of(const NodePtr& seed, const Units& units, const ir::NodeSet& pinned) {
  return Finder(seed, units, pinned).run();
}

std::vector<std::vector<NodePtr>> passes_of(const Family& family, const Units& units) {
  std::vector<bool> is_member(units.size());
  for (const NodePtr& node : family.nodes) is_member[units.number_of(*node)] = true;
  std::vector<int> earliest(units.size());
  for (const int number : units.order()) {
    const Node& node = *units.node(number);
    for (const int source : units.sources(number)) {
      const NodePtr& operand = units.node(source);
      const bool waits = is_member[source] && !family.wide.contains(operand.get()) &&
                         !(is_member[number] && reads_own_rows(family, node, family.axes.at(&node), operand));
      earliest[number] = std::max(earliest[number], earliest[source] + (waits ? 1 : 0));
    }
  }
  std::map<int, ir::NodeSet> members;
  for (auto node = family.nodes.rbegin(); node != family.nodes.rend(); ++node) {
    if (!family.wide.contains(node->get())) members[earliest[units.number_of(**node)]].insert(node->get());
    for (auto& [pass, own] : members) {
      for (const NodePtr& operand : own.contains(node->get()) ? ir::operands(**node) : std::vector<NodePtr>()) {
        if (family.wide.contains(operand.get())) own.insert(operand.get());
      }
    }
  }
  std::vector<std::vector<NodePtr>> passes;
  for (const auto& [pass, own] : members) {
    std::vector<NodePtr> nodes = family.nodes;
    std::erase_if(nodes, [&, &own = own](const NodePtr& node) { return !own.contains(node.get()); });
    const auto is_wide = [&](const NodePtr& node) { return family.wide.contains(node.get()); };
    if (std::ranges::any_of(nodes, is_wide)) passes.push_back(std::move(nodes));
  }
  return passes;
}

} // namespace halograd::backend
