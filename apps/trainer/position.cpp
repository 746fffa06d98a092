#include "apps/trainer/position.h"

#include <fmt/core.h>

#include "backends/runtime/checkpoint/safetensors.h"
#include "halograd/error.h"

namespace halograd::trainer {

using nlohmann::json;

std::string Position::to_note() const {
  json note{{"step", step},       {"epochs_before", epochs_before},
            {"order", order},     {"optimizer", optimizer},
            {"trained", trained}, {"log_row", log_row}};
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

std::optional<Position> read_position(const std::string& path, bool is_required) {
  runtime::SafetensorsFile file(path);
  try {
    const json note = json::parse(file.metadata[Position::note_name]);
    Position position{note.at("step"),
                      note.value("epochs_before", std::int64_t{0}),
                      note.value("order", json::object()),
                      note.value("optimizer", ""),
                      note.value("trained", json::object()),
                      note.value("log_row", "")};
    if (note.contains("loss")) position.loss = note["loss"].get<double>();
    if (note["step"].is_number_unsigned() && position.order.is_object() && position.trained.is_object())
      return position;
  } catch (const json::exception&) {
  }
  if (is_required) file.fail("it holds no position to resume from; give it to --weights to start anew from it");
  return std::nullopt;
}

} // namespace halograd::trainer
