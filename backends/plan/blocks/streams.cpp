// Decides which families a GPU streams, and which of their results share a loop.

#include "backends/plan/blocks/streams.h"

#include <climits>

#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

using ir::NodePtr;

/// Streaming computes the scores again for each loop, so by default it starts where storing them takes real memory.
constexpr double least_streamed_bytes = 16e6;
constexpr std::int64_t usual_columns = 64;

/// For each node that reduces the family's wide tensors, the longest such axis. Empty if another node reads them.
ir::NodeMap<int> streamed_axes(const Family& family) {
  const auto is_wide = [&](const NodePtr& node) { return family.wide.contains(node.get()); };
  const Shape& shape = family.seed->shape;
  ir::NodeMap<int> found;
  for (const NodePtr& node : family.nodes) {
    if (is_wide(node) || std::ranges::none_of(ir::operands(*node), is_wide)) continue;
    int longest = -1;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      const auto has_it = [&](const ir::Node* wide) { return family.axes.at(wide)[axis] >= 0; };
      if (family.is_reduced(*node, axis) && std::ranges::all_of(family.wide, has_it) &&
          shape[axis].capacity() > (longest < 0 ? 1 : shape[longest].capacity()))
        longest = axis;
    }
    if (longest < 0) return {};
    found[node.get()] = longest;
  }
  return found;
}

class StreamPlanner {
public:
  StreamPlanner(const ir::EntryPoint& entry, const Target& target, PlanDecider& decider)
      : target_(target), decider_(decider), nest_(entry), units_(nest_), known_from_(units_.size()) {
    for (const NodePtr& root : entry.roots()) pinned_.insert(root.get());
    for (const ir::EntryPoint::Update& update : entry.updates) taken_.insert(update.value.get());
  }

  std::vector<Stream> run() {
    ir::NodeSet seen;
    for (const NodePtr& seed : nest_.order) {
      if (seen.contains(seed.get()) || !is_wide_product(*seed)) continue;
      if (std::optional<Family> found = family_of(seed, units_, pinned_)) {
        seen.insert(found->wide.begin(), found->wide.end());
        consider(std::make_shared<const Family>(std::move(*found)));
      }
    }
    const std::vector<int> order = units_.order();
    for (const int number : order) place(number);
    merge_into_later(order);
    std::vector<Stream> streams;
    for (auto& [key, stream] : streams_) {
      if (!stream.results.empty()) streams.push_back(std::move(stream));
    }
    return streams;
  }

private:
  /// A stream waits only for those of earlier rounds, so that streams cannot wait for each other in a circle.
  struct Key {
    std::size_t family;
    int axis;
    int round = 0;

    auto operator<=>(const Key&) const = default;
  };

  void consider(const std::shared_ptr<const Family>& family) {
    const ir::NodeMap<int> axes = streamed_axes(*family);
    if (axes.empty() ||
        std::ranges::any_of(family->nodes, [&](const NodePtr& node) { return taken_.contains(node.get()); }))
      return;
    const auto has_weights = [&](const NodePtr& node) {
      return !node->is_map() && std::ranges::any_of(ir::operands(*node), [](const NodePtr& one) {
        return one->variable && one->shape.size() > 1;
      });
    };
    const std::int64_t columns = family->seed->shape[family->column].capacity();
    const bool is_large = 4 * static_cast<double>(element_count(family->seed->shape)) >= least_streamed_bytes &&
                          columns >= 4 * usual_columns && widening(*family->seed) >= 3;
    const bool pays = std::ranges::none_of(family->nodes, has_weights) &&
                      (is_large || (target_.thrift != Thrift::None && columns > usual_columns));
    const Subject subject = subject_of("blocks of", joined({family->seed}, family->nodes));
    const std::int64_t size = decider_.ask(subject, {"columns", {}, pays ? usual_columns : 0, {0}, columns - 1});
    if (size == 0) return;
    for (const NodePtr& node : family->nodes) taken_.insert(node.get());
    for (const auto& [node, axis] : axes) keys_[node] = {families_.size(), axis};
    families_.push_back({family, std::make_shared<SeedTerms>(*family), 0, size, subject.digest});
  }

  Stream& stream_at(const Key& key) {
    Stream& stream = streams_.try_emplace(key, families_[key.family]).first->second;
    stream.axis = key.axis;
    stream.size = std::min(stream.size, stream.family->seed->shape[key.axis].capacity());
    return stream;
  }

  void place(int number) {
    for (const int source : units_.sources(number))
      known_from_[number] = std::max(known_from_[number], known_from_[source]);
    const NodePtr& node = units_.node(number);
    if (!keys_.contains(node.get())) return;
    Key& key = keys_.at(node.get());
    key.round = known_from_[number];
    for (int round = 0; round < key.round; ++round) {
      const auto earlier = streams_.find({key.family, key.axis, round});
      if (earlier != streams_.end() && joins_maximum(node, earlier->second, round)) key.round = round;
    }
    known_from_[number] = std::max(known_from_[number], key.round + 1);
    stream_at(key).results.push_back(node);
  }

  /// Makes the node one of the stream's running sums, if all that it waits for there is a softmax's maximum.
  bool joins_maximum(const NodePtr& node, Stream& stream, int round) const {
    SeedTerms& terms = *stream.terms;
    const Indices own = first(terms.position_in(*node), std::ssize(node->shape));
    const auto reads_only = [](const Expr& value, const auto& is_allowed) {
      return std::ranges::all_of(ir::postorder({value}),
                                 [&](const Expr& e) { return !e->tensor || is_allowed(*e->tensor); });
    };
    const auto is_early = [&](const Expr& value) {
      return reads_only(value, [&](const ir::Node& read) { return known_from_[units_.number_of(read)] <= round; });
    };
    const auto is_own = [&](const Expr& index) { return ir::is_unit(index->dim) || ir::contains(own, index); };
    const auto is_fixed = [&](const Expr& value) {
      return std::ranges::all_of(ir::indices_in({value}), is_own) &&
             reads_only(value, [&](const ir::Node& read) { return !stream.family->wide.contains(&read); });
    };
    const auto is_of_seed = [&](const Expr& index) {
      return ir::is_unit(index->dim) || ir::contains(terms.indices(), index);
    };
    for (const NodePtr& top : stream.maximum ? std::vector{stream.maximum} : stream.results) {
      const Indices rows = first(terms.position_in(*top), std::ssize(top->shape));
      if (node->reducer != ir::Reducer::Sum || top->reducer != ir::Reducer::Max || top->type != node->type ||
          top->domain.size() != rows.size() + 1 || !std::ranges::all_of(rows, is_own) ||
          !std::ranges::all_of(rows, is_of_seed))
        continue;
      if (const auto term = softmax_term(terms.of(*node), terms.of(*top), is_early, is_fixed)) {
        stream.maximum = top;
        stream.running[node.get()] = *term;
        return true;
      }
    }
    return false;
  }

  /// A result that nothing waits for moves to a later loop of its kind, which computes the scores anyway.
  void merge_into_later(const std::vector<int>& order) {
    std::vector<int> due(units_.size(), INT_MAX); // the first round that needs each node
    for (auto number = order.rbegin(); number != order.rend(); ++number) {
      const auto key = keys_.find(units_.node(*number).get());
      const int own = std::min(due[*number], key != keys_.end() ? key->second.round : INT_MAX);
      for (const int source : units_.sources(*number)) due[source] = std::min(due[source], own);
    }
    for (auto early = streams_.begin(), late = early; early != streams_.end() && ++late != streams_.end(); ++early) {
      const auto can_wait = [&](const NodePtr& node) { return due[units_.number_of(*node)] > late->first.round; };
      if (early->first.family != late->first.family || early->first.axis != late->first.axis || early->second.maximum ||
          !std::ranges::all_of(early->second.results, can_wait))
        continue;
      late->second.results = joined(std::exchange(early->second.results, {}), late->second.results);
    }
  }

  const Target& target_;
  PlanDecider& decider_;
  ir::LoopNest nest_;
  Units units_;
  ir::NodeSet pinned_;
  ir::NodeSet taken_;            ///< the nodes of streamed families, and updates, which must be made in place
  std::vector<Stream> families_; ///< for each, what all its streams have in common
  ir::NodeMap<Key> keys_;        ///< of each result
  std::vector<int> known_from_;  ///< for each node, the first round that can read it
  std::map<Key, Stream> streams_;
};

} // namespace

std::optional<SoftmaxTerm> softmax_term(const Expr& term, const Expr& score,
                                        const std::function<bool(const Expr&)>& is_early,
                                        const std::function<bool(const Expr&)>& is_fixed) {
  using ir::Op;
  if (term->op == Op::Exp) {
    const Expr& difference = term->args[0];
    if (difference->op != Op::Sub || !ir::same(difference->args[0], score) || !is_fixed(difference->args[1])) return {};
    return SoftmaxTerm{term, term, difference->args[1], ir::make_number(term->type, 1)};
  }
  for (int side = 0; side < (term->op == Op::Mul ? 2 : term->op == Op::Div ? 1 : 0); ++side) {
    const Expr& other = term->args[1 - side];
    const bool stays_inside = is_early(other);
    if (!stays_inside && !is_fixed(other)) continue;
    std::optional<SoftmaxTerm> found = softmax_term(term->args[side], score, is_early, is_fixed);
    // A sum is rescaled for one such factor.
    if (found && !ir::contains(ir::postorder({other}), found->weight)) {
      Expr& part = stays_inside ? found->inner : found->scale;
      part = ir::with_args(term, with(term->args, side, part));
      return found;
    }
  }
  return {};
}

BlockedEntry form_streams(const ir::EntryPoint& entry, const Target& target, PlanDecider& decider) {
  const ir::EntryPoint unmerged = unmerge_axes(entry);
  const std::vector<Stream> streams = StreamPlanner(unmerged, target, decider).run();
  return streams.empty() ? BlockedEntry{entry} : with_streams(unmerged, streams);
}

} // namespace halograd::backend
