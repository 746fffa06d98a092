#pragma once

#include <set>

#include "halograd/ir/node.h"

namespace halograd::ir {

inline constexpr std::string_view initialize_entry = "initialize";
inline constexpr std::string_view train_entry = "train";
inline constexpr std::string_view evaluate_entry = "evaluate";
inline constexpr std::string_view predict_entry = "predict";
/// The entry point that returns and resets the metrics of `entry`.
inline std::string metrics_entry(std::string_view entry) { return std::string(entry) + "_metrics"; }

/// One entry point as a pure function of its inputs and of the variables as the call finds them.
struct EntryPoint {
  struct Output {
    std::string name;
    NodePtr value;
  };
  struct Update {
    VariablePtr variable;
    NodePtr value;
    bool stays_finite = false; ///< the call fails, once it has made its updates, if this one holds NaN or infinity
  };

  std::string name;
  std::vector<NodePtr> inputs;
  NodePtr batch_count;    ///< null when no input has a batch axis
  std::int64_t batch = 0; ///< the capacity of that axis
  std::vector<Output> outputs;
  std::vector<Update> updates;
  std::vector<Check> checks;
  /// Set if all ranks call the entry point together. Two i32: the examples of the ranks before this one, and of all.
  NodePtr shard_range;
  std::vector<NodePtr> lengths; ///< of the named axes
  std::vector<Link> links;      ///< of all its loops

  /// The values of checks, outputs and updates, and the ends of links.
  std::vector<NodePtr> roots() const;
  void replace_roots(const std::function<NodePtr(const NodePtr&)>& replacement);
  /// Whether axis 0 of `node` runs over the examples.
  bool is_batched(const Node& node) const;
  /// The place in `lengths` of a named axis, or -1 for any other.
  int length_number(const Dim& dim) const;
};

/// An f32 parameter that is stored in a narrower type. Entry points see only its parts, and apps only the parameter.
struct NarrowParameter {
  VariablePtr parameter;
  FrozenType type;
  bool is_exact;                  ///< nobody asked for the type, so no value may be rounded to it
  std::vector<VariablePtr> parts; ///< its 16-bit values, or its codes and their scales
};

/// What the interpreter runs and the back ends compile.
struct Program {
  std::string name;
  std::vector<VariablePtr> variables;
  std::vector<EntryPoint> entries;
  int ranks = 1; ///< the processes that each run it on a part of the batch
  std::vector<NarrowParameter> narrow_parameters;

  /// The variables that some update must keep finite.
  std::set<const Variable*> finite_variables() const;
  /// The parameters and constants that no entry point but "initialize" writes.
  std::set<const Variable*> frozen_variables() const;
  /// Throws an Error that lists the entry points if there is none of that name.
  const EntryPoint& entry(std::string_view entry_name) const;
};

/// Folds constants, looks through views, merges equal computations, and gives what depends only on scalars
/// a scalar node of its own. What no root needs is dropped.
EntryPoint simplify(const EntryPoint& entry);

} // namespace halograd::ir
