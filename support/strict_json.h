#pragma once

// JSON for users' files. nlohmann::json would cast any number to an integer, which is undefined if it does not fit.

#include <concepts>
#include <utility>

#include <nlohmann/json.hpp>

namespace halograd {

template <class T, class = void> struct StrictSerializer : nlohmann::adl_serializer<T> {};

template <class T> struct StrictSerializer<T, std::enable_if_t<std::integral<T> && !std::same_as<T, bool>>> {
  template <class Json> static void from_json(const Json& json, T& value) {
    const auto* const natural = json.template get_ptr<const std::uint64_t*>();
    const auto* const whole = json.template get_ptr<const std::int64_t*>();
    const bool fits = natural != nullptr ? std::in_range<T>(*natural) : whole != nullptr && std::in_range<T>(*whole);
    if (!fits) throw Json::type_error::create(302, "a value is not a whole number in the range that it needs", &json);
    value = natural != nullptr ? static_cast<T>(*natural) : static_cast<T>(*whole);
  }
  template <class Json> static void to_json(Json& json, T value) { nlohmann::adl_serializer<T>::to_json(json, value); }
};

using StrictJson = nlohmann::basic_json<std::map, std::vector, std::string, bool, std::int64_t, std::uint64_t, double,
                                        std::allocator, StrictSerializer>;

} // namespace halograd

/// NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE for either kind of JSON.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define HALOGRAD_JSON_FIELDS(Type, ...)                                                                                \
  template <class Json> void to_json(Json& nlohmann_json_j, const Type& nlohmann_json_t) {                             \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_TO, __VA_ARGS__))                                           \
  }                                                                                                                    \
  template <class Json> void from_json(const Json& nlohmann_json_j, Type& nlohmann_json_t) {                           \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_FROM, __VA_ARGS__))                                         \
  }
// NOLINTEND(bugprone-macro-parentheses)
