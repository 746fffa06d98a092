#pragma once

// Questions about how a file's operators are connected. A file does not say which constants were variables, so
// weights.cpp tells that from the answers. They hold for any file, even one that applying will refuse.

#include "dsl/import/graph.h"

namespace halograd::detail {

/// One input of one operator.
struct Site {
  int op;
  int input;

  auto operator<=>(const Site&) const = default;
};

/// What the values of a float constant look like.
struct Contents {
  std::int64_t count = 0;
  float least = 0;
  float most = 0;
  bool is_mask = false;     ///< zeros and ones, or with numbers so low that a softmax ignores their places
  bool is_sinusoid = false; ///< each row holds pairs of a sine and a cosine, as fixed positions do

  bool is_uniform() const { return least == most; }
  bool is_all(float value) const { return least == value && most == value; }
};

/// An operator is its place in the file, and -1 is none. Every question takes -1, and then gives -1 or false.
class Structure {
public:
  /// A pattern is followed through at most so many operators, which keeps the work linear.
  static constexpr int reach = 8;

  /// An arithmetic operator with one constant operand, or one that a FILL repeats.
  struct WithConstant {
    Site constant;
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
  const std::vector<Site>& users(int op) const;
  int sole_user(int op) const;
  /// As the file declares it, without any check.
  Numbers extents(std::int64_t tensor) const;

  /// The tensor that holds this input's values, if it is a float constant; otherwise -1.
  std::int64_t stored(Site site) const;
  /// Where the float constant enters that this input is, or is a rearrangement of.
  std::optional<Site> constant_behind(Site site) const;
  std::optional<WithConstant> with_constant(int op) const;
  const Contents& contents(Site constant) const;

  const ModelGraph& graph;

private:
  std::vector<std::string> names_;
  std::vector<std::vector<Site>> users_;
  mutable std::map<std::int64_t, Contents> contents_;
  mutable CopyBudget budget_;
};

/// A normalisation that a converter has spelled out in arithmetic.
struct Norm {
  std::optional<Site> gain;
  std::optional<Site> offset;
  int last = -1;           ///< the operator that completes it
  bool is_mean = false;    ///< it divides by a root of a mean, and not of a sum as the length of a vector is
  bool is_centred = false; ///< it subtracts the mean, so its layer has an offset
  Numbers features;        ///< the shape that a gain has at `last`, if the norm is along one axis of features
};

std::vector<Norm> find_norms(const Structure& structure);

} // namespace halograd::detail
