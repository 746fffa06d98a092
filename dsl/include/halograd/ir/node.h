#pragma once

// The graph of tensors. A node is a leaf, an indexed computation with an optional reduction, a scatter, a unique, or a
// loop's carry.

#include <cstddef>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "halograd/ir/bytes.h"
#include "halograd/ir/expr_node.h"

namespace halograd::ir {

/// Memory that lasts from one call to the next.
struct Variable {
  /// Progress is what a checkpoint holds and a weights file need not: optimizer state, counters, metrics.
  /// Only the planner makes a Derived one, for what it computes once from frozen weights.
  enum class Role : std::uint8_t { Parameter, State, Progress, Scalar, Constant, Literal, Derived };

  std::string name; ///< a Literal, which is a constant without a name, has a digest of its content here
  Role role = Role::State;
  DType type = f32;
  Shape shape;
  Bytes data; ///< the first value: all elements row-major, one for all, or none for zeros
  double rate_multiplier = 1;
  bool frozen = false;
  /// Counts the step's assignments, so that a read knows which of them came before it.
  std::shared_ptr<const std::int64_t> clock;
  std::optional<FrozenType> frozen_type; ///< as the user chose it
  DType source_type = f32;               ///< of the file that its values come from
  /// If set, it has no memory of its own, and its value is this function of other variables. A step has such parameters
  /// for `store_as`, and a plan for narrow weights. A program has none.
  NodePtr formula;
};
using VariablePtr = std::shared_ptr<const Variable>;

std::string_view to_string(Variable::Role role);
Variable::Role parse_role(std::string_view name);

/// A condition on data. When one fails, the call stops before it has changed any variable.
struct Check {
  std::string subject; ///< what the message calls the value
  /// With a `position`, an index check: the first row-major position of an index outside [0, limit), or
  /// INT32_MAX if there is none, and that index as an i64. A length out of range has position -1, and one that
  /// should have been `limit` has INT32_MIN. Without, `value` is an f32 that must be finite.
  NodePtr position;
  NodePtr value;
  NodePtr limit;
  std::vector<std::int64_t> inner_extents; ///< of all axes but the first, to turn `position` into coordinates
  bool skips = false;                      ///< a failure skips this batch, and is no error
};

/// Stands in for the derivative of a node. `gradients` are those of `inputs`, as functions of `cotangent`.
struct CustomGradient {
  NodePtr cotangent;
  std::vector<NodePtr> inputs;
  std::vector<NodePtr> gradients;
};

/// Ends the name of a node that computes the gradient of the operator which the rest of the name gives.
inline constexpr const char* gradient_mark = ", backward";

/// The edge that closes a loop: at each step but the first, `carry` holds what `next` held at the step before.
struct Link {
  NodePtr carry;
  NodePtr next;
};

struct Node {
  /// A Length is the run-time length of a named axis.
  /// Training is a bool that each entry point replaces with a constant. It is false if its `variable` is frozen.
  /// A Carry stores its first step as a Scatter would, and a link gives the other steps. See loops.h.
  /// A Loop has the value of its `base`, and holds the links that this depends on. An entry point has none.
  /// The last two exchange their `base` between ranks, and only the planner makes them. An AllGather joins the ranks'
  /// examples, or if it has an axis more than its base, stacks the ranks' tensors.
  enum class Kind : std::uint8_t {
    Input,
    BatchCount,
    Length,
    Training,
    Variable,
    Compute,
    Scatter,
    Unique,
    Carry,
    Loop,
    AllGather,
    AllReduce
  };

  Kind kind = Kind::Compute;
  DType type = f32;
  Shape shape;

  std::string name;      ///< of an Input or a Length. For others, the operator and source line that made it, if known
  VariablePtr variable;  ///< what a Variable node reads...
  std::int64_t time = 0; ///< ...and its clock at that moment

  /// What the indices in `body` range over. For Compute that is `shape`, then the reduced axes.
  Shape domain;
  Reducer reducer = Reducer::None;
  Expr body;
  /// Where a Scatter puts `body`. For Unique, the one condition under which `body` takes part.
  Indices targets;
  NodePtr base; ///< what a Scatter starts from; null for zeros

  /// Checks that must hold wherever this node is used.
  std::vector<Check> checks;
  std::optional<CustomGradient> custom_gradient;

  std::int64_t capacity = 0; ///< of a Length
  int time_axis = -1;        ///< of a Carry
  bool is_reversed = false;  ///< a Carry's first step is the last position of its time axis
  bool encloses = false;     ///< every node that has a Carry's time axis is in its loop, even if it need not be
  std::vector<Link> links;   ///< of a Loop
  std::string label;         ///< the name by which a user can look at it
  std::int64_t serial = 0;   ///< larger than that of every node made before it

  bool is_leaf() const { return kind < Kind::Compute; }
  bool is_exchange() const { return kind >= Kind::AllGather; }
  bool is_map() const { return kind == Kind::Compute && reducer == Reducer::None; }
  /// A Scatter that replaces elements of its base and does not add to them. No two of its targets are equal.
  bool is_assigning_scatter() const { return kind == Kind::Scatter && reducer == Reducer::None; }
  /// Whether `targets` says where the values go.
  bool has_targets() const { return kind == Kind::Scatter || kind == Kind::Carry; }
  /// `body`, then `targets`.
  std::vector<Expr> expressions() const;
};

/// Where the results of a Unique over `n` positions start in its one axis. The ascending values and their counts are
/// defined up to the count. The inverse is each position's place among the values, or 0 if it takes no part.
struct UniqueParts {
  explicit UniqueParts(std::int64_t n) : inverse(n), counts(2 * n), count(3 * n), size(3 * n + 1) {}

  std::int64_t values = 0;
  std::int64_t inverse;
  std::int64_t counts;
  std::int64_t count;
  std::int64_t size;
};

template <class T> using NodeMap = std::unordered_map<const Node*, T>;
using NodeSet = std::unordered_set<const Node*>;

NodePtr make_node(Node node);
NodePtr make_input(std::string name, DType type, Shape shape);
NodePtr make_batch_count();
NodePtr make_variable_read(VariablePtr variable, std::int64_t time = 0);
/// Binds the indices `axes` and `reduced`, which must be all that occur in `body`.
Node compute_node(const Indices& axes, const Expr& body, Reducer reducer = Reducer::None, const Indices& reduced = {});
Node scatter_node(Shape shape, const Indices& domain, const Indices& targets, const Expr& body, NodePtr base = {});
Node assigning_scatter_node(const NodePtr& base, const Indices& domain, const Indices& targets, const Expr& body);
/// `key` is an i32 or i64, and the node has its type.
Node unique_node(const Expr& position, const Expr& key, const Expr& takes_part);
/// A new node with the same elements.
NodePtr make_copy(const NodePtr& node);
/// The element of a map at `at`, as its formula.
Expr inline_at(const Node& node, const Indices& at);

/// The nodes whose values `node` needs: those it reads, its axes' counts, its base, and its links.
std::vector<NodePtr> operands(const Node& node);
/// Everything that `roots` depend on, operands first.
std::vector<NodePtr> topological_order(const std::vector<NodePtr>& roots);
/// The operands, and the nodes of the checks and of the custom gradient.
std::vector<NodePtr> all_children(const Node& node);
/// `topological_order`, also following checks and custom gradients, but not into the nodes that are `done`.
std::vector<NodePtr> everything_under(std::vector<NodePtr> roots, const std::function<bool(const NodePtr&)>& done);
/// `sources` and the nodes in `order` that depend on them through `children`, or through a link.
NodeSet downstream_of(NodeSet sources, const std::vector<NodePtr>& order,
                      std::vector<NodePtr> (*children)(const Node&));
/// The nodes that a check consists of.
std::vector<NodePtr> nodes_of(const Check& check);
Check with_nodes(Check check, const std::function<NodePtr(const NodePtr&)>& replacement);
/// `node` over other operands, without its checks and custom gradient.
Node with_operands(const Node& node, const std::function<NodePtr(const NodePtr&)>& replacement);
/// `roots`, with each node under them for which `replacement` is not null replaced. It leaves the `kept` nodes, and
/// what they are made of, as they are. `finish` gets each node that is rebuilt on the way, operands first.
std::vector<NodePtr> with_replaced(std::vector<NodePtr> roots,
                                   const std::function<NodePtr(const NodePtr&)>& replacement,
                                   const std::vector<NodePtr>& kept,
                                   const std::function<NodePtr(Node)>& finish = make_node);
/// `e` with the training mode filled in, which drops the branches for the other mode.
Expr in_mode(const Expr& e, bool training);

} // namespace halograd::ir
