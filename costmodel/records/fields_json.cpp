#include "costmodel/records/fields_json.h"

#include <array>
#include <cmath>

#include <fmt/core.h>

#include "halograd/error.h"

namespace halograd::cost {

Json parse_object(std::string_view text) {
  // Copying recurses, and an object finds its keys one by one.
  static constexpr int deepest = 64;
  static constexpr int most_keys = 4096;
  std::array<int, deepest + 2> keys{};
  const auto check_limits = [&](int depth, Json::parse_event_t event, const Json&) {
    if (depth > deepest) throw Error(fmt::format("it is nested more than {} deep", deepest));
    if (event == Json::parse_event_t::object_start) keys.at(depth + 1) = 0;
    if (event == Json::parse_event_t::key && ++keys.at(depth) > most_keys)
      throw Error(fmt::format("an object in it has more than {} keys", most_keys));
    return true;
  };
  Json parsed;
  try {
    parsed = Json::parse(text, check_limits);
  } catch (const Json::parse_error& error) {
    throw Error(error.byte > text.size() ? "it is not JSON: the text ends too early"
                                         : fmt::format("it is not JSON in UTF-8, at byte {}", error.byte));
  } catch (const Json::out_of_range&) {
    throw Error("it holds a number that is too large");
  }
  if (!parsed.is_object()) throw Error(fmt::format("it is a JSON {}, not an object", parsed.type_name()));
  return parsed;
}

Fields fields_in(const Json& parent, const std::string& key, std::size_t most) {
  const auto object = parent.find(key);
  if (object == parent.end()) throw Error(fmt::format("\"{}\" is missing", key));
  if (!object->is_object()) throw Error(fmt::format("\"{}\" is not an object of names and values", key));
  if (object->size() > most)
    throw Error(fmt::format("\"{}\" has {} fields, and the most is {}", key, object->size(), most));
  Fields fields;
  fields.reserve(object->size());
  for (const auto& [name, value] : object->items()) {
    if (value.is_string())
      fields.push_back({name, value.get<std::string>()});
    else if (value.is_number())
      fields.push_back({name, value.get<double>()});
    else if (value.is_boolean())
      fields.push_back({name, value.get<bool>() ? 1.0 : 0.0});
    else if (!value.is_null())
      throw Error(fmt::format("\"{}\" in \"{}\" is an {}, not a number or a word", name, key, value.type_name()));
  }
  return fields;
}

Json to_json(const Fields& fields) {
  Json object = Json::object();
  for (const auto& [name, value] : fields) {
    const double* number = std::get_if<double>(&value);
    if (number == nullptr)
      object[name] = std::get<std::string>(value);
    else if (std::abs(*number) < 0x1p53 && *number == std::floor(*number))
      object[name] = static_cast<std::int64_t>(*number);
    else
      object[name] = *number;
  }
  return object;
}

std::string fields_text(const Fields& fields) {
  return to_json(fields).dump(-1, ' ', false, Json::error_handler_t::replace);
}

Fields parse_fields(std::string_view text) { return fields_in({{"fields", parse_object(text)}}, "fields", SIZE_MAX); }

} // namespace halograd::cost
