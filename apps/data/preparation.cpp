#include "apps/data/preparation.h"

#include <algorithm>
#include <limits>
#include <set>

#include <fmt/core.h>

#include "halograd/error.h"
#include "support/strict_json.h"

namespace halograd::data {
namespace {

constexpr int note_version = 1;

/// JSON's strings are UTF-8, so a name in another encoding is kept as its bytes.
StrictJson names_to_json(const std::vector<std::string>& names) {
  StrictJson all = StrictJson::array();
  for (const std::string& name : names) {
    try {
      static_cast<void>(all.emplace_back(name).dump());
    } catch (const StrictJson::type_error&) {
      all.back() = std::vector<std::uint8_t>(name.begin(), name.end());
    }
  }
  return all;
}

std::vector<std::string> names_from_json(const StrictJson& all) {
  std::vector<std::string> names;
  for (const StrictJson& name : all.get_ref<const StrictJson::array_t&>()) {
    const auto bytes = name.is_string() ? std::vector<std::uint8_t>() : name.get<std::vector<std::uint8_t>>();
    names.push_back(name.is_string() ? name.get<std::string>() : std::string(bytes.begin(), bytes.end()));
  }
  return names;
}

bool is_sound(const ColumnLayout& headings) {
  const std::set<std::size_t> places(headings.places.begin(), headings.places.end());
  return !places.empty() && places.size() == headings.places.size() && *places.rbegin() < headings.width &&
         (headings.names.empty() || headings.names.size() == places.size());
}

} // namespace

std::string Preparation::to_note() const {
  StrictJson note = {{"version", note_version},
                     {"divide_by", divisor},
                     {"target_columns", names_to_json(target_columns)},
                     {"skipped_columns", names_to_json(skipped_columns)},
                     {"inputs", StrictJson::object()}};
  if (has_header) note["header"] = *has_header;
  if (decimal_mark) note["decimal"] = *decimal_mark == ',' ? "comma" : "point";
  for (const auto& [input, own] : inputs) {
    note["inputs"][input] = {{"columns", names_to_json(own.names)},
                             {"places", own.places},
                             {"width", own.width},
                             {"classes", names_to_json(own.classes)},
                             {"target", own.is_target}};
  }
  return note.dump(-1, ' ', false, StrictJson::error_handler_t::replace);
}

Preparation Preparation::from_note(const std::string& note, const std::string& file) {
  const auto damaged = [&](std::string_view cause) {
    return Error(fmt::format("{}: its note '{}' is damaged: {}", file, note_name, cause));
  };
  try {
    const StrictJson json = StrictJson::parse(note);
    if (const int version = json.at("version"); version != note_version) {
      throw Error(fmt::format("{}: its note '{}' has version {}, and this halograd reads up to {}", file, note_name,
                              version, note_version));
    }
    const double divisor = json.at("divide_by");
    if (!(divisor >= std::numeric_limits<float>::min() && divisor <= std::numeric_limits<float>::max()))
      throw damaged("the divisor is out of range");
    Preparation all{static_cast<float>(divisor), names_from_json(json.at("target_columns")),
                    names_from_json(json.at("skipped_columns"))};
    if (json.contains("header")) all.has_header = json["header"].get<bool>();
    if (json.contains("decimal")) all.decimal_mark = json["decimal"] == "comma" ? ',' : '.';
    for (const auto& [input, own] : json.at("inputs").get_ref<const StrictJson::object_t&>()) {
      const ColumnLayout& headings = all.inputs[input] = {
          names_from_json(own.at("columns")), own.at("places").get<Columns>(), own.at("width").get<std::size_t>(),
          names_from_json(own.at("classes")), own.at("target").get<bool>(),    file};
      if (!is_sound(headings)) throw damaged(fmt::format("the columns of '{}' do not fit their table", input));
    }
    return all;
  } catch (const StrictJson::exception& error) {
    throw damaged(error.what());
  }
}

} // namespace halograd::data
