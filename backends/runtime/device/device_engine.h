#pragma once

// What the CUDA and OpenCL back ends share.

#include <dlfcn.h>

#include "backends/runtime/engine.h"

namespace halograd::runtime {

/// A driver, loaded at run time so that an app starts without it. It is never unloaded, as drivers keep threads.
class DriverLibrary {
public:
  /// `what` names the driver for people.
  DriverLibrary(const char* file, const char* what) : what_(what), handle_(dlopen(file, RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) throw RuntimeError(HALOGRAD_NO_DEVICE, "there is no " + what_ + ": " + dlerror());
  }

  /// Null if this driver does not have it.
  template <class Function> Function* optional(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(handle_, name));
  }

  template <class Function> Function* required(const char* name) const {
    if (auto* const function = optional<Function>(name)) return function;
    throw RuntimeError(HALOGRAD_NO_DEVICE, "the " + what_ + " is too old: it lacks " + name);
  }

private:
  std::string what_;
  void* handle_;
};

/// Runs a step on `device`, where every action is a kernel.
std::unique_ptr<Engine> start_on(std::shared_ptr<Device> device, const halograd_program& program,
                                 const halograd_options& options, const Setup& setup, Report& report);

template <std::shared_ptr<Device> (*open)(const std::string&, const halograd_options&)>
inline constexpr halograd_backend device_backend = {
    [](int) { return 0; },
    [](const halograd_program& program, const halograd_options& options, const Setup& setup, Report& report) {
      return start_on(setup.device ? setup.device : open(program.target, options), program, options, setup, report);
    }};

} // namespace halograd::runtime
