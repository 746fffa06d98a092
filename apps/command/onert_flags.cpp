#include "apps/command/onert_flags.h"

namespace halograd::command {
namespace {

/// A flag that takes one of some words, whatever their case and whatever separates their parts.
template <class Value, class Place>
void add_choice(CLI::App& command, const std::string& flag, Place& place, std::map<std::string, Value> words,
                const std::string& description) {
  const auto choose = [&place, flag, words = std::move(words), description](const std::string& given) {
    std::string word = CLI::detail::to_lower(given);
    std::erase_if(word, [&](char c) { return word.size() > 2 && (c == '_' || c == '-' || c == ' '); });
    if (!words.contains(word))
      throw CLI::ValidationError(flag, fmt::format("it takes {}, and not '{}'", description, given));
    place = words.at(word);
  };
  command.add_option_function<std::string>(flag, choose, "For a model file: " + description);
}

} // namespace

std::vector<std::string> arguments_for_parser(int argc, char** argv) {
  std::vector<std::string> arguments;
  for (int i = argc - 1; i > 0; --i) {
    std::string& argument = arguments.emplace_back(argv[i]);
    if (argument.starts_with("--load_input:raw") || argument.starts_with("--load_expected:raw"))
      argument[argument.find(':')] = '_';
    // Older releases of onert_train wanted a value for this switch.
    if ((argument == "-m" || argument == "--mem_poll") && i + 1 < argc &&
        std::set<std::string>{"0", "1", "false", "true"}.contains(argv[i + 1])) {
      arguments.pop_back();
      arguments.back() = std::string("--mem_poll=") + argv[i + 1];
    }
  }
  return arguments;
}

void add_setting_flags(CLI::App& command, Options& options) {
  using enum TrainingSettings::Loss;
  using enum TrainingSettings::Reduction;
  command.add_option("--batch-size,--batch_size", options.batch_size, "In place of the file's batch size")
      ->check(at_least<std::int64_t>(1));
  command.add_option("--learning-rate,--learning_rate", options.learning_rate, "In place of the file's rate")
      ->check(at_least(0.0));
  command.add_option("--optimizer", options.optimizer,
                     "In place of the file's: 1 (sgd), 2 (adam), or a name and settings such as sgd,momentum=0.9");
  add_choice<TrainingSettings::Loss>(command, "--loss", options.loss,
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
  add_choice<TrainingSettings::Reduction>(command, "--loss_reduction_type", options.reduction,
                                          {{"1", SumOverBatchSize},
                                           {"sumoverbatchsize", SumOverBatchSize},
                                           {"mean", SumOverBatchSize},
                                           {"2", Sum},
                                           {"sum", Sum}},
                                          "1 (sum_over_batch_size) or 2 (sum)");
  command.add_flag("--from-logits", options.from_logits,
                   "For a model file: store in its settings that the cross-entropy takes logits");
  add_choice<bool>(command, "--metric", options.accuracy,
                   {{"0", true}, {"accuracy", true}, {"categoricalaccuracy", true}, {"-1", false}, {"none", false}},
                   "0 (categorical_accuracy) or -1 (none)");
  command
      .add_option("--num_of_trainable_ops", options.trainable_operators,
                  "For a model file: train only so many of the last operators; -1 is all")
      ->check(at_least(-1));
}

void add_raw_flags(CLI::App& command, Options& options) {
  CLI::Option* const inputs =
      command
          .add_option("--load_input_raw", options.raw_inputs, "Or --load_input:raw. Bare inputs, in place of --data")
          ->excludes("--data");
  command.add_option("--load_expected_raw", options.raw_targets, "Or --load_expected:raw. Bare targets for those")
      ->needs(inputs);
  command.add_option("--data_length", options.data_length, "Use only so many of the first examples")
      ->check(at_least<std::int64_t>(1));
}

void add_onert_training_flags(CLI::App& command, Options& options) {
  command
      .add_option("--validation_split", options.validation_split,
                  "The share of the examples, from the end, to validate on")
      ->check(at_least(0.0) & CLI::Range(0.0, 1.0).description(""))
      ->excludes("--validation");
  command.add_option("--export_circle", options.export_model, "Write the trained model, in the format that it has");
  command.add_option("--export_circleplus", options.export_with_settings, "The same, with this run's settings");
  command.add_flag("-m,--mem_poll", options.report_memory, "Also report memory");
  command
      .add_option("-v,--verbose_level", options.verbosity, "Above 0, print each step's loss")

      ->check(at_least(0));
  command.add_option("--output_sizes")->group(""); // without effect in onert too
  command.set_version_flag("--version", "halograd " HALOGRAD_VERSION);
}

} // namespace halograd::command
