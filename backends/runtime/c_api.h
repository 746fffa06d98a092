#pragma once

// What the C functions share, to turn exceptions into statuses.

#include "backends/runtime/entry_list.h"
#include "backends/runtime/instance.h"

#include <array>
#include <cstdio>

struct halograd_instance : halograd::runtime::Instance {
  using Instance::Instance;
  std::string load_report;
  halograd::runtime::EntryList entries{program()};
};

namespace halograd::runtime {

inline thread_local std::array<char, 512> creation_error{};

template <class Action> halograd_status guarded(halograd_instance* instance, const Action& action) {
  const auto report = [&](halograd_status status, const char* message) {
    if (instance != nullptr) return instance->report(status, "%s", message);
    std::snprintf(creation_error.data(), creation_error.size(), "%s", message);
    return status;
  };
  try {
    action();
    return HALOGRAD_OK;
  } catch (const RuntimeError& error) {
    return report(error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return report(HALOGRAD_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return report(HALOGRAD_SYSTEM_ERROR, error.what());
  }
}

template <class T> T* given(T* pointer, const char* what) {
  if (pointer == nullptr) throw RuntimeError(HALOGRAD_INVALID_ARGUMENT, std::string(what) + " is null");
  return pointer;
}

template <class Action> halograd_status with_instance(halograd_instance* instance, const Action& action) {
  return guarded(instance, [&] { action(*given(instance, "the instance")); });
}

} // namespace halograd::runtime
