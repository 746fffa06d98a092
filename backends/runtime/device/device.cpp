// In a file of its own, so that a library for one driver links no code of the other.

#include "backends/runtime/device/device.h"

namespace halograd::runtime {

std::shared_ptr<Device> open_device(const std::string& target) {
  return target.find("opencl") != std::string::npos ? open_opencl(target, {}) : open_cuda(target, {});
}

} // namespace halograd::runtime
