#pragma once

#include "halograd/ir/node.h"

namespace halograd::ir {

/// A gradient that is `value` where `guard` holds and exactly zero elsewhere. Keeping the two apart stops a
/// branch that was not taken from leaking a NaN through `0 * x`.
struct Adjoint {
  Expr guard;
  Expr value;

  Expr masked() const;
};

/// `g * factor` and `g / divisor`, but zero wherever the gradient `g` is. A value that has no effect on the result must
/// not make a gradient NaN, even where its own derivative is NaN or infinite.
Expr scaled(const Expr& g, const Expr& factor);
Expr divided(const Expr& g, const Expr& divisor);

/// Whether a change in argument `arg` of `e` can reach a gradient.
bool carries_gradient(const Expr& e, std::size_t arg);

/// The contribution of `adjoint`, the gradient at `e`, to the gradient at argument `arg`. `result` is an expression for
/// e's value, such as a read of where it is already stored. Throws if the operation has no derivative.
Adjoint pull_back(const Expr& e, std::size_t arg, const Expr& result, const Adjoint& adjoint);

Adjoint add(const Adjoint& a, const Adjoint& b);

/// A read that has this adjoint at each point of `domain`.
struct ReadAdjoint {
  Indices domain;
  Expr read;
  Adjoint adjoint;
  Expr seed; ///< a read that the adjoint's value is proportional to
};

/// The gradient of the tensor that is read. Linear indices are solved for, which gives a gather; other ones give a
/// scatter-add.
NodePtr transpose_read(const ReadAdjoint& use);

} // namespace halograd::ir
