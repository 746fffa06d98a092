#include "apps/command/options.h"

#include "apps/command/source.h"
#include "autotuner/hardware/hardware.h"
#include "backends/link/compile.h"
#include "backends/runtime/checkpoint/checkpoint.h"
#include "dsl/ir/support.h"
#include "dsl/step/step_data.h"
#include "support/statistics.h"

namespace halograd::command {
namespace {

Shape parse_shape(std::string text) {
  std::ranges::replace(text, ',', 'x');
  Shape shape;
  for (const std::string& part : CLI::detail::split(text, 'x')) {
    std::int32_t extent = 0;
    if (!CLI::detail::lexical_cast(part, extent) || extent < 1)
      throw CLI::ValidationError("it takes a shape such as 224x224x3");
    shape.emplace_back(extent);
  }
  return shape;
}

std::vector<NamedFile> files_in_package(const std::string& step) {
  if (OnnxModel::recognises(step)) {
    std::vector<NamedFile> files;
    for (const std::string& file : open_onnx_model(step).files()) files.push_back({"the model's data", file});
    return files;
  }
  if (!std::filesystem::is_directory(step)) return {};
  std::vector<NamedFile> files = {{"the step", std::filesystem::path(step) / "metadata/MANIFEST"}};
  if (const std::optional<ModelFile> file = open_model_file(step)) files.push_back({"the model", file->path()});
  return files;
}

std::vector<NamedFile> shards_of(const std::string& weights) {
  std::vector<NamedFile> shards;
  for (const std::string& path : runtime::shard_paths(weights)) shards.push_back({"a shard of --weights", path});
  return shards;
}

/// A flag of the form AXIS=LENGTH, which may be repeated.
void add_lengths(Flags& flags, const std::string& name, std::map<std::string, std::int64_t>& lengths,
                 const std::string& help) {
  flags.option(name, help)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->each([&lengths](const std::string& text) {
        const std::size_t equals = text.rfind('=');
        if (equals == std::string::npos ||
            !CLI::detail::lexical_cast(text.substr(equals + 1), lengths[text.substr(0, equals)]))
          throw CLI::ValidationError("it takes an axis and a length, such as time=50");
      });
}

void add_fine_tuning_flags(Flags& flags, StepOptions& step) {
  flags.parsed(
      "--trainable", [&step](const std::string& pattern) { step.trainable = pattern; },
      "A regular expression: train the parameters whose whole names match, and no others but adapters");
  CLI::Option* const lora =
      flags.text("--lora", step.lora.targets,
                 "A regular expression for the layers that get low-rank adapters, such as 'q_proj|v_proj'");
  flags.option("--lora-rank", step.lora.rank, "The adapters' rank")
      ->capture_default_str()
      ->check(at_least<std::int64_t>(1))
      ->needs(lora);
  flags.option("--lora-alpha", step.lora.alpha, "Their product is multiplied by this over the rank")
      ->capture_default_str()
      ->needs(lora);
}

void add_onnx_flags(Flags& flags, StepOptions& step) {
  flags.text("--minimize", step.minimize, "For an ONNX model: the output that is the loss")->excludes("--loss");
  add_lengths(flags, "--axis", step.capacities,
              "For an ONNX model, AXIS=CAPACITY: each call gives this open axis a length up to that");
  flags
      .option("--most-turns", step.most_turns,
              "For an ONNX model: the most turns of a loop whose length depends on the data")
      ->check(at_least<std::int64_t>(1));
}

void add_data_flags(Flags& flags, DataOptions& options) {
  add_data_files(flags, "--data", options.files,
                 "[INPUT=]FILE[:MEMBER]: safetensors, .npy, .npz, IDX or CSV. May be repeated");
  flags.text("--target-column", options.target_columns, "The column of a CSV file to learn, by name or from 1")
      ->allow_extra_args(false);
  flags.text("--skip-column", options.skipped_columns, "A column of a CSV file to leave out")->allow_extra_args(false);
  flags.option("--header", options.has_header, "yes or no: whether CSV files start with the columns' names");
  flags.text("--decimal", options.decimal_mark, "The decimal mark of CSV files, if they have numbers such as 5.100")
      ->check(CLI::IsMember({"point", "comma"}));
  flags.option("--divide-by", options.divisor, "Divide the float inputs by this, such as 255 for bytes")
      ->check(at_least(1e-30F));
  add_lengths(flags, "--length", options.lengths,
              "AXIS=LENGTH: the length of a named axis that no array gives [its capacity]");
  onert::add_raw_flags(flags, options.raw);
}

void add_type_flags(Flags& flags, SessionOptions& options) {
  StepOptions& step = options.step;
  flags
      .parsed(
          "--frozen-type", [&step](const std::string& name) { step.frozen_type = parse_frozen_type(name); },
          "How frozen matrices are stored [in 16 bits if their file has them so, and else as f32]")
      ->check(CLI::IsMember({"f32", "bf16", "f16", "int8", "int4"}));
  flags
      .text("--precision", options.machine.precision,
            "Of the factors of large products; bf16 is also that of saved activations")
      ->check(CLI::IsMember({"f32", "tf32", "bf16"}))
      ->capture_default_str();
  const auto take_state = [&step](const std::string& name) { step.optimizer_state = optimizer_state_named(name); };
  flags.parsed("--optimizer-state", take_state, "How the optimizer's large state tensors are stored")
      ->check(CLI::IsMember({"full", "bf16", "int8"}));
}

} // namespace

std::vector<std::string> WeightOptions::all() const {
  std::vector<std::string> paths = files;
  if (!checkpoint.empty()) paths.push_back(checkpoint);
  return paths;
}

runtime::LoadRules WeightOptions::rules(runtime::Match match) const {
  runtime::LoadRules chosen{partial ? runtime::Match::Partial : match};
  chosen.add_patterns(renames, skips);
  return chosen;
}

OptimizerState optimizer_state_named(std::string_view name) {
  return ir::parse_enum<OptimizerState>(detail::optimizer_state_names, name, "optimizer state");
}

void add_weight_flags(Flags& flags, WeightOptions& options) {
  flags
      .input("--weights", options.files,
             "Safetensors, an index of shards or a Hugging Face folder, to start a new run from. May be repeated",
             "--weights", shards_of)
      ->allow_extra_args(false);
  flags.input("--checkpoint", options.checkpoint, "The same, but go on with its optimizer state and counters",
              "--weights");
  flags.flag("--partial", options.partial, "Load the weights whose names match, and list the others");
  flags.option("--rename", "PATTERN=TEXT: replace the first match in the names that those files have. May be repeated")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->each([&options](const std::string& text) {
        const std::size_t equals = text.rfind('=');
        if (equals == std::string::npos)
          throw CLI::ValidationError("it takes a pattern and its replacement, such as '^body=encoder'");
        options.renames.emplace_back(text.substr(0, equals), text.substr(equals + 1));
      });
  flags.text("--skip", options.skips, "A regular expression for whole names that are not loaded. May be repeated")
      ->allow_extra_args(false);
  flags.after_parsing([&options] {
    const char* const flag = options.partial            ? "--partial"
                             : !options.renames.empty() ? "--rename"
                             : !options.skips.empty()   ? "--skip"
                                                        : nullptr;
    if (flag != nullptr && options.all().empty()) throw CLI::RequiresError(flag, "--weights");
  });
}

void add_step_files(Flags& flags, std::vector<std::string>& paths, bool several) {
  CLI::Option* const steps =
      flags.input("step", paths, "A .step, .cpp, .onnx, .circle or .tflite file", "the step", files_in_package);
  flags
      .parsed(
          "--modelfile", [&paths](const std::string& path) { paths = {path}; }, "")
      ->excludes(steps)
      ->group("");
  if (several) return;
  steps->expected(1)->allow_extra_args(false);
  flags.after_parsing([&paths] {
    if (paths.empty()) throw CLI::RequiredError("step");
  });
}

void add_step_flags(Flags& flags, SessionOptions& options, DatabaseUse use) {
  StepOptions& step = options.step;
  MachineOptions& machine = options.machine;
  add_step_files(flags, step.paths, use == DatabaseUse::Write);
  add_database(flags, machine.database, use);
  if (use == DatabaseUse::Schedules)
    flags.input("--schedules", machine.schedules, "A file from 'halograd schedules', in place of the database")
        ->excludes("--db");
  flags.option("--max-memory", step.max_memory, "A limit on the step's whole memory, such as 64MB or 2GiB")
      ->transform(CLI::AsNumberWithUnit(bytes_in_unit()).description(""))
      ->check(at_least(1.0));
  flags.text("--winograd", machine.winograd, "Which 3x3 convolutions a CPU computes by Winograd's method")
      ->check(CLI::IsMember({"auto", "always", "never"}))
      ->capture_default_str();
  add_type_flags(flags, options);
  add_target(flags, machine);
  flags.input("--hardware", machine.hardware,
              "The machine to schedule for: a file from 'halograd hardware', or a core such as cortex-a76");
  onert::add_setting_flags(flags, step.settings);
  flags.flag("--train-constants", step.train_constants,
             "For a model file: also train its masks, scales and other constants");
  flags.flag("--no-added-weights", step.no_added_weights,
             "For a model file: do not train the biases and gains that it leaves out");
  flags.flag("--untie-weights", step.untie_weights,
             "For a model file: give each operator its own copy of a shared weight");
  flags.option("--input-shape", "For a model file that leaves it open: one example's shape, such as 224x224x3")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->each([&step](const std::string& text) { step.input_shapes.push_back(parse_shape(text)); });
  flags.text("--freeze", step.freeze, "Do not train the parameters under this name")->allow_extra_args(false);
  add_fine_tuning_flags(flags, step);
  add_onnx_flags(flags, step);
  flags.flag("--skip-non-finite", step.skip_non_finite,
             "Skip a batch whose loss, gradients or new state are not finite");
}

void add_running_flags(Flags& flags, SessionOptions& options) {
  flags.text("--entry", options.entry, "The entry point to use");
  flags.option("--seed", options.seed, "For first weights, random draws and the order of examples")
      ->capture_default_str();
  add_weight_flags(flags, options.weights);
  add_data_flags(flags, options.data);
}

void require_data(Flags& flags, const DataOptions& options) {
  flags.after_parsing([&options] {
    if (!options.is_given())
      throw CLI::RequiredError("--data is required, or --load_input:raw", CLI::ExitCodes::RequiredError);
  });
}

CLI::Option* add_data_files(Flags& flags, const std::string& name, std::vector<std::string>& files,
                            const std::string& help) {
  const auto possible_files = [name](const std::string& argument) {
    std::vector<NamedFile> all;
    for (const std::string& rest : {argument, argument.substr(argument.find('=') + 1)}) {
      all.push_back({name, rest});
      for (std::size_t colon = 0; (colon = rest.find(':', colon + 1)) != std::string::npos;)
        all.push_back({name, rest.substr(0, colon)});
    }
    return all;
  };
  return flags.input(name, files, help, name, possible_files)->allow_extra_args(false);
}

void add_database(Flags& flags, std::string& path, DatabaseUse use) {
  const char* const help = "The tuning database";
  (use == DatabaseUse::Write ? flags.output("--db", path, help, "--db") : flags.input("--db", path, help))
      ->capture_default_str();
}

void add_threads(Flags& flags, int& threads) {
  flags.option("--threads", threads, "How many threads [all cores]")
      ->check(at_least(1))
      ->check(CLI::Range(1, tuning::most_threads));
  flags.after_parsing([&threads] { backend::limit_compile_threads(threads); });
}

void add_target(Flags& flags, MachineOptions& options) {
  flags.text("--target", options.target, "host, cuda, opencl, or a Halide target such as x86-64-linux-avx2")
      ->capture_default_str();
  add_threads(flags, options.threads);
}

CLI::Option* add_single_threaded(Flags& flags, MachineOptions& options) {
  flags.after_parsing([&options] {
    if (options.single_threaded) options.threads = 1;
  });
  return flags.flag("--single-threaded", options.single_threaded, "Use one thread, and do without oneTBB");
}

void add_own_threads(Flags& flags, MachineOptions& options) {
  flags.flag("--own-threads", options.own_threads, "Use threads that need only the C++ library, and do without oneTBB")
      ->excludes("--single-threaded");
}

CLI::Option* add_runners(Flags& flags, MachineOptions& options, const std::string& help) {
  return flags.text("--runner", options.runners, help)->allow_extra_args(false);
}

CLI::Option* add_split_batch(Flags& flags, StepOptions& options) {
  return flags.flag("--split-batch", options.split_batch,
                    "The batch size is that of all ranks together, and not of each");
}

void add_ranks(Flags& flags, StepOptions& options) {
  constexpr int most_ranks = 1 << 16;
  CLI::Option* const split_batch = add_split_batch(flags, options);
  split_batch->needs(flags.option("--ranks", options.ranks, "For a data-parallel job of this many processes")
                         ->check(CLI::Range(1, most_ranks)));
}

void add_cost_model(Flags& flags, std::string& path) {
  flags.input("--model", path, "A cost model from 'model train' [the one that ships]", "the cost model");
}

std::map<std::string, double> bytes_in_unit() {
  return {{"b", 1},    {"k", 1e3}, {"kb", 1e3}, {"kib", 0x1p10}, {"m", 1e6},
          {"mb", 1e6}, {"g", 1e9}, {"gb", 1e9}, {"mib", 0x1p20}, {"gib", 0x1p30}};
}

void add_time(Flags& flags, std::optional<double>& seconds, const std::string& help) {
  flags.option("--time", seconds, help)
      ->transform(CLI::AsNumberWithUnit(seconds_in_unit()).description(""))
      ->check(at_least(0.0));
}

} // namespace halograd::command
