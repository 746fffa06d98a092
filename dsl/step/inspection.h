#pragma once

// Entry points that show what happens inside one of a step's own, and change no variable.

#include "dsl/ir/loops.h"
#include "halograd/interpreter.h"
#include "halograd/step.h"

namespace halograd {

class Inspection {
public:
  struct Named {
    std::string name;
    ir::NodePtr node;
  };
  struct Shown {
    std::vector<std::int64_t> shape; ///< at the call's lengths
    Array values;
  };
  struct Origin {
    std::string source; ///< the line and the operator, or which input or variable it is
    std::string within; ///< the nearest named tensor that it reaches, if any
    std::vector<std::int64_t> shape;
    bool has_nan;
    std::optional<std::int64_t> step; ///< of its outermost loop, counted as that runs
  };

  /// It adds outputs to the entry point of `step`.
  Inspection(Step& step, const std::string& entry);

  /// The named tensors in the order of their computation, then the outputs, then NAME.grad for each parameter.
  const std::vector<Named>& all() const { return named_; }
  /// Those whose name is `name` or lies under it, or else the last tensor of the source line FILE:LINE.
  std::vector<Named> find(const std::string& name) const;

  /// A program whose entry point has outputs for `shown` and for `is_finite`.
  ir::Program showing(const std::vector<Named>& tensors) const;
  static Shown shown(const Named& tensor, const Arrays& outputs);
  /// Whether the outputs, the gradients and the variables' new values are.
  bool is_finite(const Arrays& outputs) const;

  /// A program whose entry point has outputs for `origin`.
  ir::Program searching() const;
  /// Where the first result that is not finite comes from. Infinities that do no harm, such as a mask's, are passed
  /// over.
  Origin origin(const Arrays& outputs) const;

private:
  ir::Program with_outputs(std::vector<ir::EntryPoint::Output> outputs) const;
  std::vector<ir::NodePtr> results() const;
  std::pair<ir::NodePtr, std::int64_t> first_in_loop(int loop, const Arrays& outputs) const;

  ir::Program program_;
  ir::EntryPoint entry_;
  ir::LoopNest nest_;
  std::vector<Named> named_;
};

} // namespace halograd
