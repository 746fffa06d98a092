// The training settings of circle+.

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "dsl/import/tflite/graph.h"

namespace halograd::detail {
namespace {

using Loss = TrainingSettings::Loss;

constexpr const char* identifier = "CTR0";

/// The number that the writer meant: 0.001, and not 0.0010000000474974513.
double shortest(float value) { return std::strtod(fmt::format("{}", value).c_str(), nullptr); }

void read_optimizer(const schema::Training& table, TrainingSettings& settings) {
  if (table.optimizer() != 0 && table.optimizer() != 1) return;
  OptimizerSettings optimizer{std::string(table.optimizer() == 0 ? Sgd::name : KerasAdam::name)};
  const schema::SgdSettings* sgd = table.optimizer() == 0 ? table.optimizer_settings_as_Sgd() : nullptr;
  const schema::AdamSettings* adam = table.optimizer() == 1 ? table.optimizer_settings_as_Adam() : nullptr;
  const float rate = sgd != nullptr ? sgd->learning_rate() : adam != nullptr ? adam->learning_rate() : 0;
  if (rate > 0 && std::isfinite(rate)) settings.learning_rate = shortest(rate);
  if (adam != nullptr) {
    // onert writes zeros for these, which stand for the usual values.
    for (const auto& [name, value] :
         {std::pair("beta1", adam->beta1()), {"beta2", adam->beta2()}, {"epsilon", adam->epsilon()}}) {
      if (value > 0 && std::isfinite(value)) optimizer.values[name] = shortest(value);
    }
  }
  settings.optimizer = optimizer;
}

flatbuffers::Offset<void> write_optimizer(flatbuffers::FlatBufferBuilder& builder, const OptimizerSettings& given,
                                          float rate) {
  const std::map<std::string, double> all = make_optimizer(given).settings.value_or(given).values;
  const bool is_plain_sgd = given.name == Sgd::name && std::ranges::all_of(all, [](const auto& setting) {
                              return setting.first == "learning_rate" || setting.second == 0;
                            });
  if (is_plain_sgd) return schema::CreateSgdSettings(builder, rate).Union();
  if (given.name != KerasAdam::name) fail("circle+ can hold only plain sgd and adam as its optimizer");
  const auto value = [&](const char* name) { return static_cast<float>(all.at(name)); };
  return schema::CreateAdamSettings(builder, rate, value("beta1"), value("beta2"), value("epsilon")).Union();
}

// A value that makes no sense counts as not given, so that a flag can stand in for it.
TrainingSettings parse_settings(std::span<const std::byte> bytes, std::size_t operators) {
  const std::vector<std::byte> aligned(bytes.begin(), bytes.end());
  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(aligned.data()), aligned.size());
  if (aligned.size() < 8 || !verifier.VerifyBuffer<schema::Training>(identifier))
    fail("its training settings are damaged");
  const schema::Training& table = *flatbuffers::GetRoot<schema::Training>(aligned.data());
  if (table.version() > 1)
    fail(fmt::format("its training settings have version {}, and halograd reads up to 1", table.version()));
  TrainingSettings settings;
  read_optimizer(table, settings);
  if (table.loss() >= 0 && table.loss() <= 2) settings.loss = static_cast<Loss>(table.loss());
  if (table.reduction() == 0 || table.reduction() == 1)
    settings.reduction = static_cast<TrainingSettings::Reduction>(table.reduction());
  for (const schema::FlagOptions* options : {table.loss_settings_as_Sparse(), table.loss_settings_as_Categorical()})
    settings.from_logits = settings.from_logits || (options != nullptr && options->first() != 0);
  if (table.batch_size() > 0) settings.batch_size = table.batch_size();
  if (table.epochs() > 0) settings.epochs = table.epochs();
  std::vector<int> trainable;
  for (const std::int64_t number : numbers_of(table.trainable_operators())) {
    if (number < 0 || number >= static_cast<std::int64_t>(operators))
      fail(fmt::format("its training settings name operator {}, and it has {}", number, operators));
    trainable.push_back(static_cast<int>(number));
  }
  std::ranges::sort(trainable);
  trainable.erase(std::unique(trainable.begin(), trainable.end()), trainable.end());
  if (!trainable.empty()) settings.trainable_operators = trainable;
  return settings;
}

} // namespace

std::optional<std::span<const std::byte>> ModelGraph::metadata(std::string_view name) const {
  for (std::size_t i = 0; i < size_of(model->metadata()); ++i) {
    const schema::Metadata* entry = model->metadata()->Get(i);
    if (entry->name() != nullptr && entry->name()->string_view() == name) return buffer(entry->buffer());
  }
  return std::nullopt;
}

TrainingSettings stored_settings(const ModelGraph& graph) {
  const auto bytes = graph.metadata(training_metadata);
  return bytes ? parse_settings(*bytes, graph.operators.size()) : TrainingSettings();
}

std::string settings_bytes(const TrainingSettings& settings) {
  // These fields are always written, since a missing one would read back as its first enumerator.
  if (!settings.optimizer || !settings.loss || !settings.reduction)
    fail("circle+ cannot leave out the optimizer, the loss or its reduction");
  if (settings.trainable_operators && settings.trainable_operators->empty())
    fail("circle+ cannot say that no operator is trained");
  if (std::max(settings.epochs.value_or(0), settings.batch_size.value_or(0)) > INT32_MAX)
    fail("circle+ cannot hold so many epochs, or so large a batch");
  flatbuffers::FlatBufferBuilder builder;
  const bool is_sgd = settings.optimizer->name == Sgd::name;
  const auto optimizer =
      write_optimizer(builder, *settings.optimizer, static_cast<float>(settings.learning_rate.value_or(0)));
  const auto loss = settings.loss == Loss::MeanSquaredError
                        ? schema::CreateOpaque(builder).Union()
                        : schema::CreateFlagOptions(builder, settings.from_logits ? 1 : 0).Union();
  const auto trainable = builder.CreateVector(settings.trainable_operators.value_or(std::vector<int>()));
  builder.Finish(schema::CreateTraining(builder, 0, is_sgd ? 0 : 1,
                                        is_sgd ? schema::OptimizerSettings::Sgd : schema::OptimizerSettings::Adam,
                                        optimizer, static_cast<std::int8_t>(*settings.loss),
                                        static_cast<schema::LossSettings>(static_cast<int>(*settings.loss) + 1), loss,
                                        static_cast<std::int32_t>(settings.epochs.value_or(0)),
                                        static_cast<std::int32_t>(settings.batch_size.value_or(0)),
                                        static_cast<std::int8_t>(*settings.reduction), trainable),
                 identifier);
  return {reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()};
}

} // namespace halograd::detail
