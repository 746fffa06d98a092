#pragma once

#include "costmodel/records/records.h"

namespace halograd::tuning {

/// CLBlast's matrix product for GPUs has halograd's staged form under other names. If the pool is of that kernel, this
/// puts it into halograd's terms, so that it teaches the model about halograd's own products. A decision that halograd
/// lacks stays under its name, wherever it differs from what halograd does. Any other pool is left as it is.
void translate_clblast(cost::Pool& pool);

} // namespace halograd::tuning
