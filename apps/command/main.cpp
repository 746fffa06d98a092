// The command line. Exit status: 0 success, 1 bad input or a failed run, 2 bad usage.

#include <iostream>

#include <CLI/CLI.hpp>

#include "apps/command/commands.h"
#include "apps/command/console.h"
#include "apps/command/onert_flags.h"
#include "apps/command/outputs.h"
#include "autotuner/hardware.h"
#include "autotuner/statistics.h"
#include "backends/compile.h"

namespace halograd::command {
namespace {

using Command = void (*)(const Options&, Result&);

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

std::map<std::string, double> bytes_in_unit() {
  return {{"b", 1},    {"k", 1e3}, {"kb", 1e3}, {"kib", 0x1p10}, {"m", 1e6},
          {"mb", 1e6}, {"g", 1e9}, {"gb", 1e9}, {"mib", 0x1p20}, {"gib", 0x1p30}};
}

class CommandLine {
public:
  CommandLine() : app_("Tunes, compiles and runs training steps written in halograd's C++ language.", "halograd") {
    app_.set_version_flag("--version", "halograd " HALOGRAD_VERSION);
    app_.require_subcommand(1);
    add_tune();
    add_train();

    CLI::App* command = add("compile", "Write a static library and its header", compile);
    command->add_option("-o,--output", options_.output, "The folder to write into")->required();
    command->add_option("--name", options_.name, "The library's name [the step's]");
    command->add_flag("--ptx,--device-code", options_.device_code,
                      "Also write each kernel's PTX or OpenCL C, into kernels/");
    command->add_flag("--strict", options_.strict, "Fail where the file of schedules would give a warning")
        ->needs("--schedules");
    add_single_threaded(command)->excludes("--threads");
    add_ranks(command);

    command = add("schedules", "Write a step's schedules as a text file to commit", schedules);
    command->add_option("-o,--output", options_.output, "The file to write; other machines' schedules in it stay")
        ->required();
    add_single_threaded(command)->excludes("--threads");
    add_ranks(command);

    command = add("predict", "Run the outputs only, into safetensors", predict);
    add_running(command);
    command->add_option("-o,--output", options_.output, "The file to write: safetensors, .npy or .raw")->required();

    command = add("bench", "Time whole steps of the generated code", bench);
    add_running(command);
    add_time(command, "How long to measure [1s]");
    command->add_option("--against", options_.against, "Also time the step in turns with another database's schedules");

    command = add("check", "Compare generated code with the interpreter, and gradients with finite differences", check);
    add_running(command);
    command->add_option("--examples", options_.examples, "How many examples to use")
        ->capture_default_str()
        ->check(at_least<std::int64_t>(1));

    command = add("explain", "Show kernels, schedules, memory and time", explain);
    add_running(command);
    command->add_flag("--profile", options_.profile, "Measure each kernel inside real steps");
    command->add_option("--trace", options_.trace, "Profile, and write a Chrome trace");
    command->add_option("--report", options_.report, "Profile, and write a page of HTML");
    add_time(command, "How long to profile [1s]");
    command->add_option("--dump", options_.output,
                        "A folder for each kernel's formulas, Halide statements and assembly");
    command->add_option("--kernel", options_.kernel, "The kernel whose sentence to show [the slowest]")
        ->check(at_least(0));
    add_model(command);
    add_ranks(command);

    command = add_bare(app_, "settings", "Show or set the training settings in a model file", settings);
    add_files(command, false);
    add_setting_flags(*command, options_);
    add_epochs(command);
    command->add_option("-o,--output", options_.output, "Write the model with these settings");

    command = add_bare(app_, "hardware", "Describe this machine for the cost model", hardware);
    add_target(command);
    command->add_option("-o,--output,--out", options_.output, "The file to write, which --hardware takes");
    add_runners(command, "Describe the machine that this shell command reaches, such as 'ssh board'");

    command = add_bare(app_, "runner", "Build a halograd-runner for another machine", runner);
    command->add_option("--target", options_.target, "A Halide target such as arm-64-linux")->capture_default_str();
    command->add_option("-o,--output", options_.output, "The program to write")->required();
    add_single_threaded(command);

    CLI::App* model = app_.add_subcommand("model", "Collect records, and train and test the cost model");
    model->require_subcommand(1);
    add_record_commands(*model);
    add_learning_commands(*model);
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(arguments_for_parser(argc, argv));
      check_required();
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : 2;
    }
    if (options_.single_threaded) options_.threads = 1;
    backend::limit_compile_threads(options_.threads);
    options_.is_for_shipping = chosen_ == compile || chosen_ == schedules;
    check_outputs(options_, renewed());
    Result result;
    chosen_(options_, result);
    if (result.is_silent) return 0;
    std::cout << (options_.json ? result.json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n"
                                : result.text)
              << std::flush;
    if (!std::cout) throw std::runtime_error("cannot write to standard output");
    return 0;
  }

private:
  Renews renewed() const {
    if (chosen_ == tune || chosen_ == model_collect || chosen_ == model_import) return Renews::Database;
    if (chosen_ == model_train) return Renews::CostModel;
    return chosen_ == settings ? Renews::Step : chosen_ == train ? Renews::Checkpoint : Renews::Nothing;
  }

  /// What may be given in more than one way.
  void check_required() const {
    const CLI::App* command = app_.get_subcommands().front();
    if (command->get_option_no_throw("step") != nullptr && options_.steps.empty() && options_.import_trials.empty())
      throw CLI::RequiredError("step");
    if ((chosen_ == train || chosen_ == predict) && !options_.has_data())
      throw CLI::RequiredError("--data is required, or --load_input:raw", CLI::ExitCodes::RequiredError);
    if (chosen_ == train && !options_.raw_inputs.empty() && options_.raw_targets.empty())
      throw CLI::RequiredError("--load_expected:raw");
    if (options_.partial && options_.weights.empty()) throw CLI::RequiresError("--partial", "--weights");
  }

  void add_files(CLI::App* command, bool several) {
    CLI::Option* const steps = command->add_option("step", options_.steps, "A .step, .cpp, .circle or .tflite file");
    if (!several) steps->expected(1)->allow_extra_args(false);
    command
        ->add_option_function<std::string>("--modelfile", [this](const std::string& path) { options_.steps = {path}; })
        ->excludes(steps)
        ->group("");
  }

  void add_epochs(CLI::App* command) {
    command
        ->add_option("--epochs,--epoch", options_.epochs, "Passes over the data [the file's, or else 5; 1 for a .step]")
        ->check(at_least<std::int64_t>(0));
  }

  CLI::App* add_bare(CLI::App& parent, const std::string& name, const std::string& description, Command function) {
    CLI::App* command = parent.add_subcommand(name, description)->callback([this, function] { chosen_ = function; });
    command->add_flag("--json", options_.json, "Print the result as one JSON object");
    return command;
  }

  void add_database(CLI::App* command) {
    command->add_option("--db", options_.database, "The tuning database")->capture_default_str();
  }

  void add_threads(CLI::App* command) {
    command->add_option("--threads", options_.threads, "How many threads [all cores]")
        ->check(at_least(1))
        ->check(CLI::Range(1, tuning::most_threads));
  }

  void add_target(CLI::App* command) {
    command->add_option("--target", options_.target, "host, cuda, opencl, or a Halide target such as x86-64-linux-avx2")
        ->capture_default_str();
    add_threads(command);
  }

  CLI::Option* add_single_threaded(CLI::App* command) {
    return command->add_flag("--single-threaded", options_.single_threaded, "Use one thread, and do without oneTBB");
  }

  CLI::Option* add_runners(CLI::App* command, const std::string& description) {
    return command->add_option("--runner", options_.runners, description)->allow_extra_args(false);
  }

  CLI::Option* add_split_batch(CLI::App* command) {
    return command->add_flag("--split-batch", options_.split_batch,
                             "The batch size is that of all ranks together, and not of each");
  }

  void add_ranks(CLI::App* command) {
    constexpr int most_ranks = 1 << 16;
    add_split_batch(command)->needs(
        command->add_option("--ranks", options_.ranks, "For a data-parallel job of this many processes")
            ->check(CLI::Range(1, most_ranks)));
  }

  void add_model(CLI::App* command) {
    command->add_option("--model", options_.model, "A cost model from 'model train' [the one that ships]");
  }

  /// A command that takes a step.
  CLI::App* add(const std::string& name, const std::string& description, Command function) {
    CLI::App* command = add_bare(app_, name, description, function);
    add_files(command, function == tune);
    add_database(command);
    if (function != tune && function != schedules) {
      command
          ->add_option("--schedules", options_.schedules, "A file from 'halograd schedules', in place of the database")
          ->excludes("--db");
    }
    command->add_option("--max-memory", options_.max_memory, "A limit on the step's whole memory, such as 64MB or 2GiB")
        ->transform(CLI::AsNumberWithUnit(bytes_in_unit()).description(""))
        ->check(at_least(1.0));
    command->add_option("--winograd", options_.winograd, "Which 3x3 convolutions a CPU computes by Winograd's method")
        ->check(CLI::IsMember({"auto", "always", "never"}))
        ->capture_default_str();
    add_target(command);
    command->add_option("--hardware", options_.hardware, "A file from 'halograd hardware': the machine to schedule for")
        ->excludes("--target", "--threads");
    add_setting_flags(*command, options_);
    command->add_flag("--train-constants", options_.train_constants,
                      "For a model file: also train its masks, scales and other constants");
    command->add_flag("--no-added-weights", options_.no_added_weights,
                      "For a model file: do not train the biases and gains that it leaves out");
    command->add_flag("--untie-weights", options_.untie_weights,
                      "For a model file: give each operator its own copy of a shared weight");
    command->add_option("--input-shape", "For a model file that leaves it open: one example's shape, such as 224x224x3")
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
        ->each([this](const std::string& text) { options_.input_shapes.push_back(parse_shape(text)); });
    command->add_option("--freeze", options_.freeze, "Do not train the parameters under this name")
        ->allow_extra_args(false);
    command->add_flag("--skip-non-finite", options_.skip_non_finite,
                      "Skip a batch whose loss, gradients or new state are not finite");
    return command;
  }

  /// The flags of commands that run the step.
  void add_running(CLI::App* command) {
    command->add_option("--entry", options_.entry, "The entry point to use");
    command->add_option("--seed", options_.seed, "For first weights, random draws and the order of examples")
        ->capture_default_str();
    command->add_option("--weights", options_.weights, "Safetensors, or an index of shards, to start a new run from");
    command->add_option("--checkpoint", options_.weights, "The same, but go on with its optimizer state and counters")
        ->each([this](const std::string&) { options_.goes_on = true; })
        ->excludes("--weights");
    command->add_flag("--partial", options_.partial, "Load the weights whose names match, and list the others");
    command
        ->add_option("--data", options_.data,
                     "[INPUT=]FILE[:MEMBER]: safetensors, .npy, .npz, IDX or CSV. May be repeated")
        ->allow_extra_args(false);
    command
        ->add_option("--target-column", options_.target_columns, "The column of a CSV file to learn, by name or from 1")
        ->allow_extra_args(false);
    command->add_option("--skip-column", options_.skipped_columns, "A column of a CSV file to leave out")
        ->allow_extra_args(false);
    command->add_option("--header", options_.has_header, "yes or no: whether CSV files start with the columns' names");
    command
        ->add_option("--decimal", options_.decimal_mark,
                     "The decimal mark of CSV files, if they have numbers such as 5.100")
        ->check(CLI::IsMember({"point", "comma"}));
    command->add_option("--divide-by", options_.divisor, "Divide the float inputs by this, such as 255 for bytes")
        ->check(at_least(1e-30F));
    add_raw_flags(*command, options_);
  }

  void add_time(CLI::App* command, const std::string& description) {
    command->add_option("--time", options_.seconds, description)
        ->transform(CLI::AsNumberWithUnit(tuning::seconds_in_unit()).description(""))
        ->check(at_least(0.0));
  }

  void add_tune() {
    CLI::App* command = add("tune", "Search schedules into the database", tune);
    add_running(command);
    add_time(command, "Wall time for the whole command, such as 90s or 5m [60s without --trials]");
    command->add_option("--trials", options_.trials, "Measurements for each kernel, counting those in the database")
        ->check(at_least(0));
    command->add_option("--guide", options_.guide, "What proposes schedules; none is evolution on measurements alone")
        ->capture_default_str()
        ->check(CLI::IsMember({"model", "none"}));
    add_model(command);
    add_single_threaded(command)->excludes("--threads");
    CLI::Option* const exporting =
        command
            ->add_option("--export-trials", options_.export_trials,
                         "Write candidates into a folder that measures them on a GPU machine [16 trials]")
            ->excludes("--weights", "--checkpoint", "--time");
    command->add_option("--import-trials", options_.import_trials, "Take the results back from that folder")
        ->excludes(exporting, "step", "--target", "--hardware", "--trials", "--time");
    add_runners(command, "Measure through this shell command, such as 'ssh board'. May be repeated")
        ->excludes(exporting, "--import-trials", "--hardware");
    add_ranks(command);
  }

  void add_train() {
    CLI::App* command = add("train", "Train on data files; takes onert_train's flags too", train);
    add_running(command);
    add_epochs(command);
    command->add_flag("--no-shuffle", options_.no_shuffle, "Take the examples in the file's order");
    CLI::Option* save =
        command->add_option("--save,--export_checkpoint", options_.output, "The checkpoint to write after each epoch");
    command->add_option("--save-every", options_.save_every, "Also write it every so many steps")
        ->needs(save)
        ->check(at_least<std::int64_t>(1));
    command->add_flag("--resume", options_.resume, "Go on from that checkpoint if it exists")->needs(save);
    command->add_option("--validation", options_.validation, "Data to evaluate after each epoch, as for --data")
        ->allow_extra_args(false);
    command->add_option("--log", options_.csv_log, "A CSV file for losses and metrics");
    command->add_option("--tensorboard", options_.tensorboard, "A folder for TensorBoard events");
    add_split_batch(command);
    command->add_flag("--alone", options_.alone, "Do not join the other processes that mpirun or the like has started");
    add_onert_training_flags(*command, options_);
  }

  void add_record_commands(CLI::App& model) {
    CLI::App* command = add_bare(model, "collect", "Measure schedules of a seeded family of models", model_collect);
    add_database(command);
    command->add_option("--kernels", options_.kernels, "How many kernels, counting those of earlier runs")
        ->capture_default_str()
        ->check(at_least(1));
    CLI::Option* const large =
        command->add_flag("--large", options_.large, "Only large kernels, which are rare otherwise");
    command->add_flag("--sparse", options_.sparse, "Only kernels that look up, merge and update rows of tables")
        ->excludes(large);
    add_time(command, "Stop after this long, such as 30m");
    command->add_option("--seed", options_.seed, "Which family")->capture_default_str();
    command->add_option("--target", options_.targets, "Halide targets [host, and each narrower vector width]");
    add_threads(command);

    command = add_bare(model, "export", "Write a database's records as JSON Lines", model_export);
    add_database(command);
    command->add_option("-o,--output,--out,file", options_.output, "The file to write; gzipped if it ends in .gz")
        ->required();

    command = add_bare(model, "import", "Add records to a database", model_import);
    add_database(command);
    command->add_option("--records,files", options_.records, "JSON Lines, plain or gzipped")->required();
  }

  void add_learning_commands(CLI::App& model) {
    const auto add_learning = [&](const std::string& name, const std::string& description, Command function) {
      CLI::App* command = add_bare(model, name, description, function);
      command->add_option("--records", options_.records, "JSON Lines, plain or gzipped")->required();
      add_threads(command);
      if (function == model_score) return command;
      command->add_option("--seed", options_.seed, "For first weights and the order of records")->capture_default_str();
      command->add_option("--steps", options_.training_steps, "How long to train [by the number of records]")
          ->check(at_least(1));
      return command;
    };
    CLI::App* command = add_learning("train", "Train a cost model", model_train);
    command->add_option("-o,--output,--out", options_.output, "The model file to write")->required();
    command->add_option("--from", options_.model, "A model to go on from");
    command->add_option("--hold-out", options_.hold_out, "Step files whose kernels' shapes are not trained on");

    add_model(add_learning("score", "Print the predicted seconds of each record", model_score));

    command = add_learning("eval", "Test models on kernels that they were not trained on", model_eval);
    CLI::Option* const model_file = command->add_option(
        "--model", options_.model, "Test this model on all the records, by kernel type, and train none");
    command->add_option("--split", options_.splits, "Only these splits [all that the records allow]")
        ->excludes(model_file)
        ->check(CLI::IsMember({"shapes", "convolution", "attention", "configuration"}));
  }

  CLI::App app_;
  Options options_;
  Command chosen_ = nullptr;
};

} // namespace
} // namespace halograd::command

int main(int argc, char** argv) try {
  halograd::command::install_signal_handlers();
  return halograd::command::CommandLine().run(argc, argv);
} catch (const std::bad_alloc&) {
  std::cerr << "error: out of memory\n";
  return 1;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
