#pragma once

#include "costmodel/records/records.h"

namespace halograd::tuning {

/// Reads record files. Halograd's own records get their whole task, their defaults and their derived fields from
/// the kernel's text, so that files stay small and do not age when those change. So do CLBlast's products.
std::vector<cost::Pool> load_records(const std::vector<std::string>& paths, cost::Timings timings);

} // namespace halograd::tuning
