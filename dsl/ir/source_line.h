#pragma once

#include <string>

namespace halograd::ir {

/// "FILE:LINE: operator" without the file's folder, so that a step is the same in every checkout.
inline std::string without_folder(const std::string& source) {
  return source.substr(source.rfind('/', source.find(": ")) + 1);
}

} // namespace halograd::ir
