#pragma once

#include <dlfcn.h>

#include <memory>
#include <string>

#include "halograd/program_table.h"
#include "halograd/runtime.hpp"

namespace halograd {

/// A loaded shared library of kernels. It is all in this header, so that the small runner can be built from source.
class SharedLibrary {
public:
  explicit SharedLibrary(const std::string& path) : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL), dlclose) {
    if (!handle_) throw RuntimeError(HALOGRAD_SYSTEM_ERROR, std::string("cannot load compiled kernels: ") + dlerror());
  }

  /// Null if the library does not hold it.
  template <class Pointer = halograd_stage> Pointer find(const std::string& symbol) const {
    return reinterpret_cast<Pointer>(dlsym(handle_.get(), symbol.c_str()));
  }

private:
  std::unique_ptr<void, int (*)(void*)> handle_;
};

} // namespace halograd
