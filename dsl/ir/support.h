#pragma once

// Helpers for lists, axes and graphs, which operators and passes share.

#include <algorithm>
#include <unordered_set>

#include <fmt/format.h>

#include "halograd/elementwise.h"
#include "halograd/ir/affine.h"
#include "halograd/ir/node.h"
#include "halograd/ir/program.h"

namespace halograd {

template <class T> std::vector<T> joined(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Items `begin` up to `end`. An `end` of zero or less counts from the back.
template <class T> std::vector<T> part(const std::vector<T>& all, std::ptrdiff_t begin, std::ptrdiff_t end = 0) {
  return {all.begin() + begin, end > 0 ? all.begin() + end : all.end() + end};
}

template <class T> std::vector<T> first(const std::vector<T>& all, std::ptrdiff_t count) {
  return {all.begin(), all.begin() + count};
}

template <class T> std::vector<T> with(std::vector<T> all, int position, std::type_identity_t<T> item) {
  all.at(position) = std::move(item);
  return all;
}

template <class T> std::vector<T> inserted(std::vector<T> all, int position, std::type_identity_t<T> item) {
  all.insert(all.begin() + position, std::move(item));
  return all;
}

template <class T> std::vector<T> without(std::vector<T> all, int position) {
  all.erase(all.begin() + position);
  return all;
}

} // namespace halograd

namespace halograd::ir {

/// The one shared node with this content, with its derived fields filled in. Safe on any thread.
Expr intern(ExprNode node);

/// The enumerator whose name is `name`, given all names in order.
template <class Enum>
Enum parse_enum(std::span<const std::string_view> names, std::string_view name, const char* what) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) fail(fmt::format("unknown {} '{}'", what, name));
  return static_cast<Enum>(found - names.begin());
}

inline bool is_batch(const Dim& dim) { return dim.is_counted() && dim.count()->kind == Node::Kind::BatchCount; }
/// Whether the axis is a named one, or has a length that is computed from such lengths alone.
bool is_named(const Dim& dim);
/// The axis's run-time length.
Expr length_formula(const Dim& dim);
/// The axis whose length is `formula`, which is made of other lengths. Using it fails the call if that is less than 1.
Dim derived_dim(const Expr& formula, std::int64_t capacity);
/// Fails the call unless the integer scalar `length` is from `least` to `capacity`.
Check length_check(const std::string& subject, const Expr& length, std::int64_t least, std::int64_t capacity);

/// Fails the call unless `length` is `wanted`.
Check equal_length_check(const std::string& subject, const Expr& length, const Expr& wanted);
/// For messages, such as "the axis 'time'".
std::string axis_text(const Dim& named);
/// A named axis as it is, and any other at its capacity.
inline Dim named_or_full(const Dim& dim) { return is_named(dim) ? dim : dim.capacity(); }

/// Whether `length_check` made it.
inline bool is_length_check(const Check& check) {
  const Expr& body = check.position->body;
  return check.position->is_map() && body->op == Op::Select && is_const(body->args[1], -1);
}

/// Whether the axis always has one position. Of the run-time counts, only the batch's is never 0.
inline bool is_unit(const Dim& dim) { return dim.capacity() == 1 && (!dim.is_counted() || is_batch(dim)); }

inline NodePtr make_scalar(const Expr& value) { return make_node(compute_node({}, value)); }

/// Like `compute`, but it neither checks nor guards the reads.
inline NodePtr make_map(const Shape& shape, const std::function<Expr(Indices)>& element) {
  const Indices at = open_indices(shape);
  return make_node(compute_node(at, element(at)));
}

inline bool always_in_range(const Expr& index, const Dim& dim) { return is_const(in_range(index, dim), 1); }

inline Expr row_major_position(const Indices& at, const Shape& shape) {
  Expr position = make_number(i32, 0);
  for (std::size_t i = 0; i < at.size(); ++i) position = position * shape[i].capacity() + at[i];
  return position;
}

/// The inverse. The first index is not wrapped around, since its axis may be a batch that grows later.
inline Indices row_major_indices(Expr position, const Shape& shape) {
  Indices at(shape.size());
  for (std::size_t i = at.size(); i-- > 0; position = position / shape[i].capacity())
    at[i] = i > 0 ? position % shape[i].capacity() : position;
  return at;
}

/// Where `e` stands in `list`, or the list's length.
inline int position_of(const std::vector<Expr>& list, const Expr& e) {
  return static_cast<int>(std::ranges::find(list, e.get(), &Expr::get) - list.begin());
}

inline Expr rewrite_one(const Expr& e, const Rewrite& rule) { return rewrite({e}, rule).front(); }

/// The inverse of `Node::expressions`.
inline void set_expressions(Node& node, const std::vector<Expr>& expressions) {
  node.body = expressions.front();
  node.targets.assign(expressions.begin() + 1, expressions.end());
}

using NewNodeOf = std::function<NodePtr(const NodePtr& old)>;

/// `entry` with each computed node replaced, operands first. `rebuild` can look up what replaced the operands.
inline EntryPoint rebuilt(EntryPoint entry, const std::function<NodePtr(const NodePtr&, const NewNodeOf&)>& rebuild) {
  NodeMap<NodePtr> done;
  const NewNodeOf current = [&](const NodePtr& old) { return old->is_leaf() ? old : done.at(old.get()); };
  for (const NodePtr& old : topological_order(entry.roots())) {
    if (!old->is_leaf()) done[old.get()] = rebuild(old, current);
  }
  entry.replace_roots(current);
  return entry;
}

/// Every handle reachable from `roots` once, children first. It does not recurse, as graphs can be deep.
template <class Handle, class Children>
std::vector<Handle> children_first(const std::vector<Handle>& roots, const Children& children_of) {
  std::vector<Handle> order;
  std::unordered_set<const void*> seen;
  std::vector<std::pair<Handle, bool>> stack;
  const auto push = [&](const std::vector<Handle>& handles) {
    for (auto it = handles.rbegin(); it != handles.rend(); ++it) {
      if (!seen.contains(it->get())) stack.emplace_back(*it, false);
    }
  };
  push(roots);
  while (!stack.empty()) {
    auto [handle, expanded] = std::move(stack.back());
    stack.pop_back();
    if (expanded) {
      order.push_back(std::move(handle));
    } else if (seen.insert(handle.get()).second) {
      stack.emplace_back(handle, true);
      push(children_of(handle));
    }
  }
  return order;
}

/// Makes every read in a user's formula safe, and returns the formula:
/// - an index that depends on data gets a run-time check, appended to `checks`;
/// - any other index that leaves its axis, where no `select` guards it, is an error now;
/// - a named axis that is read along another of its capacity must have that one's length, which is checked too;
/// - positions past a counted axis's run-time length read as zero.
Expr guard_reads(const Expr& body, std::vector<Check>& checks);

} // namespace halograd::ir
