#pragma once

#include "backends/runtime/device/device.h"

namespace halograd::tuning {

using OpenDevice = std::shared_ptr<runtime::Device> (*)(const std::string& target);

/// Both answer the requests on standard input until it ends. `serve` is for a child of the tuner, which sees its files.
void serve(OpenDevice open);
void serve_remotely(OpenDevice open);

} // namespace halograd::tuning
