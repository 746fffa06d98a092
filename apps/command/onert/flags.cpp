#include "apps/command/onert/flags.h"

namespace halograd::command::onert {
namespace {

/// A flag that takes one of some words, whatever their case and whatever separates their parts.
template <class Value, class Place>
void add_choice(Flags& flags, const std::string& flag, Place& place, std::map<std::string, Value> words,
                const std::string& description) {
  const auto choose = [&place, flag, words = std::move(words), description](const std::string& given) {
    std::string word = CLI::detail::to_lower(given);
    std::erase_if(word, [&](char c) { return word.size() > 2 && (c == '_' || c == '-' || c == ' '); });
    if (!words.contains(word))
      throw CLI::ValidationError(flag, fmt::format("it takes {}, and not '{}'", description, given));
    place = words.at(word);
  };
  flags.parsed(flag, choose, "For a model file: " + description);
}

} // namespace

std::vector<std::string> arguments_for_parser(int argc, char** argv) {
  std::vector<std::string> arguments;
  for (int i = argc - 1; i > 0; --i) {
    std::string& argument = arguments.emplace_back(argv[i]);
    if (argument.starts_with("--load_input:raw") || argument.starts_with("--load_expected:raw"))
      argument[argument.find(':')] = '_';
  }
  return arguments;
}

void add_setting_flags(Flags& flags, SettingOptions& options) {
  using enum TrainingSettings::Loss;
  using enum TrainingSettings::Reduction;
  flags.option("--batch-size,--batch_size", options.batch_size, "In place of the file's batch size")
      ->check(at_least<std::int64_t>(1));
  flags.option("--learning-rate,--learning_rate", options.learning_rate, "In place of the file's rate")
      ->check(at_least(0.0));
  flags.text("--optimizer", options.optimizer,
             "In place of the file's: 1 (sgd), 2 (adam), or a name and settings such as sgd,momentum=0.9");
  add_choice<TrainingSettings::Loss>(flags, "--loss", options.loss,
                                     {{"1", MeanSquaredError},
                                      {"mse", MeanSquaredError},
                                      {"meansquarederror", MeanSquaredError},
                                      {"2", CategoricalCrossEntropy},
                                      {"cce", CategoricalCrossEntropy},
                                      {"crossentropy", CategoricalCrossEntropy},
                                      {"categoricalcrossentropy", CategoricalCrossEntropy},
                                      {"sparse", SparseCrossEntropy},
                                      {"sparsecategoricalcrossentropy", SparseCrossEntropy}},
                                     "1 (mse), 2 (categorical_crossentropy) or sparse_categorical_crossentropy");
  add_choice<TrainingSettings::Reduction>(flags, "--loss_reduction_type", options.reduction,
                                          {{"1", SumOverBatchSize},
                                           {"sumoverbatchsize", SumOverBatchSize},
                                           {"mean", SumOverBatchSize},
                                           {"2", Sum},
                                           {"sum", Sum}},
                                          "1 (sum_over_batch_size) or 2 (sum)");
  flags.flag("--from-logits", options.from_logits,
             "For a model file: store in its settings that the cross-entropy takes logits");
  add_choice<bool>(flags, "--metric", options.accuracy,
                   {{"0", true}, {"accuracy", true}, {"categoricalaccuracy", true}, {"-1", false}, {"none", false}},
                   "0 (categorical_accuracy) or -1 (none)");
  flags
      .option("--num_of_trainable_ops", options.trainable_operators,
              "For a model file: train only so many of the last operators; -1 is all")
      ->check(at_least(-1));
}

void add_epochs(Flags& flags, SettingOptions& options) {
  flags.option("--epochs,--epoch", options.epochs, "Passes over the data [the file's, or else 5; 1 for a .step]")
      ->check(at_least<std::int64_t>(0));
}

void add_raw_flags(Flags& flags, RawOptions& options) {
  flags
      .input("--load_input_raw", options.inputs, "Or --load_input:raw. Bare inputs, in place of --data",
             "--load_input:raw")
      ->excludes("--data");
  flags
      .input("--load_expected_raw", options.targets, "Or --load_expected:raw. Bare targets for those",
             "--load_expected:raw")
      ->needs("--load_input_raw");
  flags.option("--data_length", options.length, "Use only so many of the first examples")
      ->check(at_least<std::int64_t>(1));
}

void add_training_flags(Flags& flags, TrainingOptions& options, const RawOptions& raw) {
  flags
      .option("--validation_split", options.validation_split, "The share of the examples, from the end, to validate on")
      ->check(at_least(0.0) & CLI::Range(0.0, 1.0).description(""))
      ->excludes("--validation");
  flags.output("--export,--export_circle", options.export_model,
               "Write the trained model, in the format that it has or as .safetensors", "--export");
  flags.output("--export_circleplus", options.export_with_settings, "The same, with this run's settings",
               "--export_circleplus");
  flags.flag("-m,--mem_poll", options.report_memory, "Also report memory");
  flags.option("-v,--verbose_level", options.verbosity, "Above 0, print each step's loss")->check(at_least(0));
  flags.option("--output_sizes", "")->group(""); // without effect in onert too
  flags.add_version();
  flags.after_parsing([&raw] {
    if (!raw.inputs.empty() && raw.targets.empty()) throw CLI::RequiredError("--load_expected:raw");
  });
}

} // namespace halograd::command::onert
