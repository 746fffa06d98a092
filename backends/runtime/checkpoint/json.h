#pragma once

// Each place that calls the JSON parser or printer would add its own copy to an app, so all call these.

#include "support/strict_json.h"

namespace halograd::runtime {

/// Leaves out whatever is nested more than `deepest` levels down. Throws `StrictJson::exception`.
StrictJson parse_json(std::string_view text, int deepest);
/// Bytes that are not UTF-8 are replaced. An indent of -1 gives one line.
std::string json_text(const StrictJson& value, int indent = -1);

} // namespace halograd::runtime
