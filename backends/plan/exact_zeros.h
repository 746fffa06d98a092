#pragma once

#include "halograd/ir/program.h"

namespace halograd::backend {

/// Whether it can be seen if `source` has rounding error in place of an exact zero: such an element reaches an output,
/// a ReLU, a comparison or another operation with a kink or a jump. `order` has the entry point's nodes, operands
/// first.
bool zeros_matter(const ir::NodePtr& source, const std::vector<ir::NodePtr>& order, const ir::EntryPoint& entry);

} // namespace halograd::backend
