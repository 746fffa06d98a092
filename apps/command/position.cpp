#include "apps/command/position.h"

#include <fmt/core.h>

#include "backends/runtime/safetensors.h"
#include "backends/runtime/shards.h"

namespace halograd::command {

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

json trained_by(const Options& options) {
  return {{"freeze", options.freeze},
          {"num_of_trainable_ops", options.trainable_operators ? json(*options.trainable_operators) : json()},
          {"train_constants", options.train_constants},
          {"no_added_weights", options.no_added_weights}};
}

void inherit_flags(Options& options, const Position& stored) {
  if (options.optimizer.empty()) options.optimizer = stored.optimizer;
  if (!resumes(options)) return; // going on with --checkpoint is the way to unfreeze
  const json& trained = stored.trained;
  if (options.freeze.empty()) options.freeze = trained.value("freeze", options.freeze);
  if (const json count = trained.value("num_of_trainable_ops", json());
      count.is_number() && !options.trainable_operators)
    options.trainable_operators = count.get<int>();
  options.train_constants |= trained.value("train_constants", false);
  options.no_added_weights |= trained.value("no_added_weights", false);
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
  if (resumes(options)) file.fail("it holds no position to resume from; give it to --weights to start anew from it");
  return std::nullopt;
}

} // namespace halograd::command
