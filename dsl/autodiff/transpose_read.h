#pragma once

#include "dsl/autodiff/derivatives.h"
#include "halograd/ir/node.h"

namespace halograd::ir {

/// The gradient of the tensor that `read` reads, when at each point of `domain` the read has this adjoint.
/// Linear indices are solved for, which gives a gather; other ones give a scatter-add.
/// `seed` is a read that the adjoint's value is proportional to.
NodePtr transpose_read(const Indices& domain, const Expr& read, const Adjoint& adjoint, const Expr& seed);

} // namespace halograd::ir
