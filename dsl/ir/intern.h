#pragma once

#include "halograd/ir/expr_node.h"

namespace halograd::ir {

/// The one shared node with this content, with its derived fields filled in. Safe on any thread.
Expr intern(ExprNode node);

} // namespace halograd::ir
