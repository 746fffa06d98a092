#pragma once

// Calling CUDA's driver: its functions, their errors, and the context that they need.

#include "backends/runtime/device/cuda_driver.h"
#include "backends/runtime/device/device_engine.h"

namespace halograd::runtime::cuda {

/// A function of the driver. Calling it checks the result.
template <class Signature> struct Entry {
  Signature* unchecked;
  const char* name;

  template <class... Arguments> void operator()(Arguments... arguments) const;
};

struct Driver {
  DriverLibrary library{"libcuda.so.1", "NVIDIA driver"};
  bool has_graphs = true;

  template <class Signature> Signature* for_graphs(const char* name) {
    auto* const function = library.optional<Signature>(name);
    has_graphs = has_graphs && function != nullptr;
    return function;
  }

  // NOLINTBEGIN(bugprone-macro-parentheses)
#define REQUIRED(name, parameters) Entry<Result parameters> name{library.required<Result parameters>(#name), #name};
#define OPTIONAL(name, parameters) Entry<Result parameters> name{for_graphs<Result parameters>(#name), #name};
  // NOLINTEND(bugprone-macro-parentheses)
  HALOGRAD_CUDA_FUNCTIONS(REQUIRED)
  HALOGRAD_CUDA_GRAPH_FUNCTIONS(OPTIONAL)
#undef REQUIRED
#undef OPTIONAL
};

inline const Driver& driver() {
  static const Driver& loaded = *new Driver; // never destroyed, since an instance may be a global too
  return loaded;
}

inline void check(Result result, const char* call, const std::string& detail = {}) {
  if (result == success) return;
  const auto text = [&](const auto& describe, std::string otherwise) {
    const char* given = nullptr;
    return describe.unchecked(result, &given) == success && given != nullptr ? given : std::move(otherwise);
  };
  throw RuntimeError(result == out_of_memory ? HALOGRAD_OUT_OF_MEMORY : HALOGRAD_DEVICE_ERROR,
                     std::string(call) + " failed with " + text(driver().cuGetErrorName, std::to_string(result)) +
                         " (" + text(driver().cuGetErrorString, "unknown") + ")" + detail);
}

template <class Signature>
template <class... Arguments>
void Entry<Signature>::operator()(Arguments... arguments) const {
  check(unchecked(arguments...), name);
}

inline Address address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }
inline Address address_of(const Region& region) { return address_of(region.memory) + region.offset; }

/// A device's primary context, which the CUDA runtime and so the rest of an app use too.
class Context {
public:
  explicit Context(int device) : device_(device) { driver().cuDevicePrimaryCtxRetain(&handle_, device); }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): the constructor has loaded the driver
  ~Context() { driver().cuDevicePrimaryCtxRelease_v2.unchecked(device_); }

  /// Makes the context current only during `action`, so that the caller's own context stays.
  template <class Action> void during(const Action& action) const {
    driver().cuCtxPushCurrent_v2(handle_);
    Handle popped = nullptr;
    try {
      action();
    } catch (...) {
      driver().cuCtxPopCurrent_v2.unchecked(&popped);
      throw;
    }
    driver().cuCtxPopCurrent_v2(&popped);
  }

  /// Wraps a handle so that `destroy` releases it. A failure to do so cannot be reported.
  template <class Destroy> std::shared_ptr<void> own(Handle handle, Destroy destroy) const {
    return {handle, [context = handle_, destroy](Handle owned) {
              Handle popped = nullptr;
              if (owned == nullptr || driver().cuCtxPushCurrent_v2.unchecked(context) != success) return;
              destroy(owned);
              driver().cuCtxPopCurrent_v2.unchecked(&popped);
            }};
  }

  std::shared_ptr<void> make_event(unsigned flags) const {
    std::shared_ptr<void> event;
    during([&] {
      Handle made = nullptr;
      driver().cuEventCreate(&made, flags);
      event = own(made, driver().cuEventDestroy_v2.unchecked);
    });
    return event;
  }

  std::shared_ptr<void> allocate_pinned(std::int64_t bytes) const {
    std::shared_ptr<void> memory;
    during([&] {
      void* address = nullptr;
      driver().cuMemAllocHost_v2(&address, bytes);
      memory = own(address, driver().cuMemFreeHost.unchecked);
    });
    return memory;
  }

private:
  int device_;
  Handle handle_ = nullptr;
};

} // namespace halograd::runtime::cuda
