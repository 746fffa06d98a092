#pragma once

#include <nlohmann/json.hpp>

#include "costmodel/records/records.h"

namespace halograd::cost {

using Json = nlohmann::ordered_json;

/// One JSON object. An Error says what is wrong with the text.
Json parse_object(std::string_view text);
/// The fields of the object `key` in `parent`. True and false are 1 and 0, and a null is left out.
Fields fields_in(const Json& parent, const std::string& key, std::size_t most);
Json to_json(const Fields& fields);

/// Fields as the text of one JSON object, and back.
std::string fields_text(const Fields& fields);
Fields parse_fields(std::string_view text);

} // namespace halograd::cost
