#pragma once

// Queries on how a file's operators are connected. A file does not say which constants were variables, so weights.cpp
// infers that from these. They are safe on any file, even one that cannot be applied.

#include "dsl/import/tflite/graph.h"

namespace halograd::detail {

/// One input of one operator.
struct InputSlot {
  int op;
  int input;

  auto operator<=>(const InputSlot&) const = default;
};

/// An operator is its position in the file, and -1 is none. Every query accepts -1, and then gives -1 or false.
class Structure {
public:
  /// A pattern is followed through at most so many operators, which keeps the work linear.
  static constexpr int reach = 8;

  /// An arithmetic operator with one constant operand, or one that a FILL repeats.
  struct WithConstant {
    InputSlot constant;
    int other; ///< the operator that computes its other operand
    bool is_first;
  };

  explicit Structure(const ModelGraph& graph);

  int size() const { return static_cast<int>(names_.size()); }
  bool is(int op, std::initializer_list<std::string_view> names) const;
  /// Whether it only rearranges its first input.
  bool moves(int op) const { return is(op, {"RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE"}); }

  std::int64_t input(int op, int number) const;
  std::int64_t output(int op) const;
  /// The earlier operator that computes this input.
  int source(int op, int number) const;
  /// The inputs that take the operator's values, which a SHAPE does not. An output of the model is one of operator -1.
  const std::vector<InputSlot>& users(int op) const;
  int sole_user(int op) const;
  /// As the file declares it, without any check.
  Numbers extents(std::int64_t tensor) const;

  /// The tensor that holds this input's values, if it is a float constant; otherwise -1.
  std::int64_t stored(InputSlot slot) const;
  /// The operator input at which the float constant enters that this input is, or is a rearrangement of.
  std::optional<InputSlot> constant_behind(InputSlot slot) const;
  std::optional<WithConstant> with_constant(int op) const;
  const Contents& contents(InputSlot constant) const;

  const ModelGraph& graph;

private:
  std::vector<std::string> names_;
  std::vector<std::vector<InputSlot>> users_;
  mutable std::map<std::int64_t, Contents> contents_;
  mutable CopyBudget budget_;
};

/// A normalisation that a converter has spelled out in arithmetic.
struct Norm {
  std::optional<InputSlot> gain;
  std::optional<InputSlot> offset;
  int last = -1;           ///< the operator that completes it
  bool is_mean = false;    ///< it divides by a root of a mean, and not of a sum as the length of a vector is
  bool is_centred = false; ///< it subtracts the mean, so its layer has an offset
  Numbers features;        ///< the shape that a gain has at `last`, if the norm is along one axis of features
};

std::vector<Norm> find_norms(const Structure& structure);

struct PlannedWeight {
  int input;    ///< of its operator, or AppliedModel::Weight's `gain_after` or `bias_after`
  int tie = -1; ///< uses that have the same number are one variable
  bool trains = false;
  bool is_declared = false; ///< the operator takes a weight here, whatever the rest of the graph is like

  // These describe a weight that the file lacks.
  Numbers added_shape;
  std::int64_t named_after = -1; ///< a tensor of its layer
};

/// For each operator, its float constants and then the weights added to it. Cutting the model does not change this.
std::vector<std::vector<PlannedWeight>> plan_weights(const ModelGraph& graph);

} // namespace halograd::detail
