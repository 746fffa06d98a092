#include "dsl/ir/loops.h"

#include "dsl/ir/support.h"

namespace halograd::ir {
namespace {

using Graph = std::vector<std::vector<int>>;

/// The strongly connected components, each after those that it has edges to. This is Tarjan's method without recursion.
Graph components(const Graph& edges) {
  constexpr int finished = INT32_MAX;
  std::vector<int> reach(edges.size(), -1); // the lowest place on `open` that a vertex is known to reach
  std::vector<int> open;
  struct Visit {
    int vertex;
    int place;
    std::size_t next_edge = 0;
  };
  std::vector<Visit> visits;
  const auto enter = [&](int vertex) {
    visits.push_back({vertex, reach[vertex] = static_cast<int>(open.size())});
    open.push_back(vertex);
  };
  Graph found;
  for (int root = 0; root < std::ssize(edges); ++root) {
    if (reach[root] < 0) enter(root);
    while (!visits.empty()) {
      Visit& visit = visits.back();
      if (visit.next_edge < edges[visit.vertex].size()) {
        const int other = edges[visit.vertex][visit.next_edge];
        if (reach[other] < 0) {
          enter(other);
        } else {
          reach[visit.vertex] = std::min(reach[visit.vertex], reach[other]);
          ++visit.next_edge;
        }
        continue;
      }
      if (reach[visit.vertex] == visit.place) {
        found.emplace_back(open.begin() + visit.place, open.end());
        open.resize(visit.place);
        for (const int vertex : found.back()) reach[vertex] = finished;
      }
      visits.pop_back();
    }
  }
  return found;
}

int position_in(const Shape& shape, const std::function<bool(const Dim&)>& holds) {
  const auto found = std::ranges::find_if(shape, holds);
  return found != shape.end() ? static_cast<int>(found - shape.begin()) : -1;
}

int index_number(const Expr& e) { return e->op == Op::Index ? static_cast<int>(e->value.integer) : -1; }

NodeAxis from_shape(const Node& node, int axis) {
  return {node.has_targets() ? index_number(node.targets.at(axis)) : axis, axis};
}

NodeAxis from_domain(const Node& node, int axis) {
  if (!node.has_targets() || axis < 0) return {axis, axis};
  return {axis, position_of(node.targets, make_index(axis, node.domain[axis]))};
}

[[noreturn]] void fail_malformed() { fail("the step is malformed: a loop needs the results of its own later steps"); }

} // namespace

NodePtr make_carry(const NodePtr& first, const Dim& steps, int time_axis, bool is_reversed) {
  const Indices at = open_indices(first->shape);
  const Expr step = is_reversed ? normalize(Expr(steps) - 1) : make_number(i32, 0);
  Node node =
      scatter_node(inserted(first->shape, time_axis, steps), at, inserted(at, time_axis, step), make_read(first, at));
  node.kind = Node::Kind::Carry;
  node.reducer = Reducer::None;
  node.time_axis = time_axis;
  node.is_reversed = is_reversed;
  check_shape(node.shape);
  return make_node(std::move(node));
}

NodePtr with_links(const NodePtr& value, std::vector<Link> links) {
  if (links.empty()) return value;
  return make_node({.kind = Node::Kind::Loop,
                    .type = value->type,
                    .shape = value->shape,
                    .name = value->name,
                    .body = make_number(i32, 0),
                    .base = value,
                    .links = std::move(links)});
}

Expr first_step(const Node& carry) { return carry.targets[carry.time_axis]; }

Expr last_step(const Node& carry) {
  return carry.is_reversed ? make_number(i32, 0) : normalize(Expr(carry.shape[carry.time_axis]) - 1);
}

LoopNest::LoopNest(const EntryPoint& entry) {
  for (const auto& [carry, next] : entry.links) nexts_[carry.get()] = next;
  std::vector<NodePtr> nodes = topological_order(entry.roots());
  if (nexts_.empty())
    order = std::move(nodes);
  else
    arrange(nodes, -1);
}

void LoopNest::arrange(const std::vector<NodePtr>& nodes, int parent) {
  NodeMap<int> numbers;
  for (const NodePtr& node : nodes) numbers.emplace(node.get(), numbers.size());
  Graph edges(nodes.size());
  const auto connect = [&](const NodePtr& from, const NodePtr& to) {
    if (numbers.contains(to.get())) edges[numbers.at(from.get())].push_back(numbers.at(to.get()));
  };
  for (const NodePtr& node : nodes) {
    for (const NodePtr& operand : operands(*node)) connect(node, operand);
    if (node->kind == Node::Kind::Carry) connect(node, next_of(*node));
    for (std::size_t i = 0; node->encloses && i < nodes.size(); ++i) {
      if (std::ranges::count(nodes[i]->shape, node->shape[node->time_axis]) == 0) continue;
      connect(node, nodes[i]);
      connect(nodes[i], node);
    }
  }
  for (std::vector<int>& component : components(edges)) {
    if (component.size() == 1) {
      innermost_[order.emplace_back(nodes[component[0]]).get()] = parent;
      continue;
    }
    std::ranges::sort(component);
    int outermost = INT32_MAX;
    for (const int i : component) {
      if (nodes[i]->kind == Node::Kind::Carry) outermost = std::min(outermost, nodes[i]->time_axis);
    }
    Loop loop{parent};
    std::vector<NodePtr> body;
    for (const int i : component) (nodes[i]->time_axis == outermost ? loop.carries : body).push_back(nodes[i]);
    for (const NodePtr& carry : loop.carries) innermost_[order.emplace_back(carry).get()] = parent;
    for (const NodePtr& carry : loop.carries) circular_.insert(carry.get());
    const auto number = std::ssize(loops);
    const auto start = std::ssize(order);
    loops.push_back(std::move(loop));
    arrange(body, static_cast<int>(number));
    loops[number].members = part(order, start);
  }
}

int LoopNest::loop_of(const Node& node) const {
  const auto found = innermost_.find(&node);
  return found != innermost_.end() ? found->second : -1;
}

std::vector<int> LoopNest::loops_of(const Node& node) const {
  std::vector<int> path;
  for (int loop = loop_of(node); loop >= 0; loop = loops[loop].parent) path.insert(path.begin(), loop);
  return path;
}

NodeSet& open_loop_inputs() {
  thread_local NodeSet inputs;
  return inputs;
}

NodeMap<int> LoopNest::outermost_loops() const {
  NodeMap<int> outermost;
  for (int loop = 0; loop < std::ssize(loops); ++loop) {
    for (const NodePtr& node : joined(loops[loop].carries, loops[loop].members)) outermost.emplace(node.get(), loop);
  }
  return outermost;
}

bool LoopNest::is_in(const Node& node, int loop) const { return std::ranges::count(loops_of(node), loop) > 0; }

NodeMap<NodeAxis> LoopNest::follow(const Loop& loop, const std::function<int(const Node&)>& given) const {
  NodeMap<NodeAxis> axes;
  for (const NodePtr& carry : loop.carries) {
    if (given(*carry) < 0) return {};
    axes[carry.get()] = from_shape(*carry, given(*carry));
  }
  for (const NodePtr& node : loop.members) {
    if (node->kind != Node::Kind::Compute && !node->has_targets()) return {};
    std::vector<NodeAxis> found;
    if (const int axis = given(*node); axis >= 0) found.push_back(from_shape(*node, axis));
    if (axes.contains(node->base.get())) found.push_back(from_shape(*node, axes.at(node->base.get()).in_shape));
    for (const Expr& e : postorder(node->expressions())) {
      if (axes.contains(e->tensor.get()))
        found.push_back(from_domain(*node, index_number(e->args[axes.at(e->tensor.get()).in_shape])));
    }
    const auto is_sound = [&](const NodeAxis& axis) {
      return axis.in_domain >= 0 && axis.in_domain == found[0].in_domain && axis.in_shape < std::ssize(node->shape) &&
             node->shape[axis.in_shape] == node->domain[axis.in_domain];
    };
    if (found.empty() || !std::ranges::all_of(found, is_sound)) return {};
    axes[node.get()] = found[0];
  }
  for (const auto& [node, axis] : axes) {
    const auto next = node->kind == Node::Kind::Carry ? axes.find(next_of(*node).get()) : axes.end();
    if (next != axes.end() && next->second.in_shape != axis.in_shape) return {};
  }
  return axes;
}

NodeMap<NodeAxis> LoopNest::time_axes(int loop) const {
  const Loop& own = loops[loop];
  const bool encloses = std::ranges::any_of(own.carries, &Node::encloses);
  NodeMap<NodeAxis> axes = follow(own, [&](const Node& node) {
    if (node.kind == Node::Kind::Carry) return own.carry().time_axis;
    return encloses ? position_in(node.shape, [&](const Dim& dim) { return dim == own.steps(); }) : -1;
  });
  for (const NodePtr& carry : own.carries) {
    const auto is_member = [&](const NodePtr& operand) { return axes.contains(operand.get()); };
    if (carry->is_reversed != own.carry().is_reversed || carry->shape[carry->time_axis] != own.steps() ||
        std::ranges::any_of(operands(*carry), is_member))
      fail_malformed();
  }
  const auto is_whole = [&](const NodePtr& node) { return node->shape[axes.at(node.get()).in_shape] == own.steps(); };
  if (axes.empty() || !std::ranges::all_of(own.members, is_whole)) fail_malformed();
  return axes;
}

NodeMap<NodeAxis> LoopNest::batch_axes(int loop) const {
  return follow(loops[loop], [](const Node& node) {
    const int axis = position_in(node.shape, is_batch);
    return axis == node.time_axis ? -1 : axis;
  });
}

} // namespace halograd::ir
