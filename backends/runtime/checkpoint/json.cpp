#include "backends/runtime/checkpoint/json.h"

namespace halograd::runtime {

StrictJson parse_json(std::string_view text, int deepest) {
  return StrictJson::parse(text, [=](int depth, StrictJson::parse_event_t, StrictJson&) { return depth <= deepest; });
}

std::string json_text(const StrictJson& value, int indent) {
  return value.dump(indent, ' ', false, StrictJson::error_handler_t::replace);
}

} // namespace halograd::runtime
