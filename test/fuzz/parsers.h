#pragma once

#include <map>
#include <string>
#include <string_view>

namespace halograd::test {

/// Reads the bytes as far as the product would, and returns false if it refuses them. Anything else that it throws
/// is a bug.
using Parser = bool (*)(std::string_view bytes);

const std::map<std::string, Parser>& parsers();

} // namespace halograd::test
