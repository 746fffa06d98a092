#include "apps/command/position.h"

#include <fmt/core.h>

#include "backends/runtime/safetensors.h"
#include "backends/runtime/shards.h"

namespace halograd::command {

using nlohmann::json;

std::string Position::to_note() const {
  json note{
      {"step", step}, {"epochs_before", epochs_before}, {"order", order}, {"optimizer", optimizer}, {"freeze", freeze}};
  if (loss) note["loss"] = *loss;
  return note.dump(-1, ' ', false, json::error_handler_t::replace);
}

void Position::require_order(const json& now, const std::string& path) const {
  for (const auto& [key, words] : {std::pair{"examples", "the number of examples"},
                                   {"batch", "the batch size"},
                                   {"seed", "the seed"},
                                   {"shuffle", "shuffling"}}) {
    if (order.value(key, json()) == now[key]) continue;
    throw Error(fmt::format("{}: training cannot resume, because {} was {} and is now {}; give the file to --weights "
                            "to start anew from it",
                            path, words, order.value(key, json()).dump(), now[key].dump()));
  }
}

bool resumes(const Options& options) {
  std::error_code missing;
  return options.resume && std::filesystem::is_regular_file(options.output, missing);
}

std::optional<Position> stored_position(const Options& options) {
  if (!resumes(options) && !options.goes_on) return std::nullopt;
  runtime::SafetensorsFile file(resumes(options) ? options.output : runtime::shard_paths(options.weights).front());
  try {
    const json note = json::parse(file.metadata[Position::note_name]);
    Position position{note.at("step"), note.value("epochs_before", std::int64_t{0}),
                      note.value("order", json::object()), note.value("optimizer", ""),
                      note.value("freeze", std::vector<std::string>())};
    if (note.contains("loss")) position.loss = note["loss"].get<double>();
    if (note["step"].is_number_unsigned() && position.order.is_object()) return position;
  } catch (const json::exception&) {
  }
  if (resumes(options)) file.fail("it holds no position to resume from; give it to --weights to start anew from it");
  return std::nullopt;
}

} // namespace halograd::command
