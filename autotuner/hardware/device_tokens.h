#pragma once

#include <cmath>

#include <nlohmann/json.hpp>

#include "backends/runtime/device/device.h"

namespace halograd::tuning {

/// A GPU's hardware tokens. Where other tuners' records have a name for a figure, it is that one.
inline nlohmann::ordered_json device_tokens(const runtime::DeviceInfo& device) {
  const nlohmann::ordered_json all = {{"name", device.name},
                                      {"isa", device.isa},
                                      {"vendor", device.vendor},
                                      {"capability", device.capability},
                                      {"threads", 1},
                                      {"compute_units", device.units},
                                      {"warp", device.warp},
                                      {"block_threads", device.block_threads},
                                      {"block_registers", device.block_registers},
                                      {"block_shared_kib", device.block_shared_bytes >> 10},
                                      {"shared_kib", device.unit_shared_bytes >> 10},
                                      {"l2_kib", device.l2_bytes >> 10},
                                      {"gflops", std::llround(device.gflops)},
                                      {"memory_gbps", std::llround(device.memory_gbps)}};
  nlohmann::ordered_json known;
  for (const auto& field : all.items()) {
    if (field.value() != 0 && field.value().dump() != R"("")") known[field.key()] = field.value();
  }
  return known;
}

} // namespace halograd::tuning
