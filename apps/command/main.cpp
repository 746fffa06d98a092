// The command line. Exit status: 0 success, 1 bad input or a failed run, 2 bad usage.

#include <iostream>

#include <CLI/CLI.hpp>

#include "apps/command/commands.h"
#include "apps/command/console.h"

namespace halograd::command {
namespace {

using Command = void (*)(const Options&, Result&);

template <class T> CLI::Validator at_least(T least) {
  const auto check = [least](const std::string& text) {
    T value{};
    const bool fine =
        CLI::detail::lexical_cast(text, value) && value >= least && std::isfinite(static_cast<double>(value));
    return fine ? std::string() : fmt::format("'{}' is not a number of at least {}", text, least);
  };
  return {check, ""};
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

    command = add("predict", "Run the outputs only, into safetensors", predict);
    add_running(command)->required();
    command->add_option("-o,--output", options_.output, "The safetensors file to write")->required();

    command = add("bench", "Time whole steps of the generated code", bench);
    add_running(command);
    add_time(command, "How long to measure [1s]");

    command = add("check", "Compare generated code with the interpreter, and gradients with finite differences", check);
    add_running(command);
    command->add_option("--examples", options_.examples, "How many examples to use")
        ->capture_default_str()
        ->check(at_least<std::int64_t>(1));

    command = add("explain", "Show kernels, schedules, memory and time", explain);
    add_running(command);
    command->add_flag("--profile", options_.profile, "Measure each kernel inside real steps");
    command->add_option("--dump", options_.output,
                        "A folder for each kernel's formulas, Halide statements and assembly");
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : 2;
    }
    Result result;
    chosen_(options_, result);
    std::cout << (options_.json ? result.json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n"
                                : result.text)
              << std::flush;
    if (!std::cout) throw std::runtime_error("cannot write to standard output");
    return 0;
  }

private:
  CLI::App* add(const std::string& name, const std::string& description, Command function) {
    CLI::App* command = app_.add_subcommand(name, description)->callback([this, function] { chosen_ = function; });
    CLI::Option* steps = command->add_option("step", options_.steps, "A .step file")->required();
    if (function != tune) steps->expected(1)->allow_extra_args(false);
    command->add_option("--db", options_.database, "The tuning database")->capture_default_str();
    command->add_option("--target", options_.target, "host, or a Halide target such as x86-64-linux-avx2")
        ->capture_default_str();
    command->add_option("--threads", options_.threads, "How many threads [all cores]")->check(at_least(1));
    command->add_flag("--json", options_.json, "Print the result as one JSON object");
    command->add_option("--batch-size", options_.batch_size, "In place of the step's batch size")
        ->check(at_least<std::int64_t>(1));
    command->add_option("--optimizer", options_.optimizer,
                        "In place of the step's optimizer, such as sgd,learning_rate=0.1,momentum=0.9");
    command->add_option("--freeze", options_.freeze, "Do not train the parameters under this name")
        ->allow_extra_args(false);
    return command;
  }

  /// The flags of commands that run the step. Returns --data.
  CLI::Option* add_running(CLI::App* command) {
    command->add_option("--entry", options_.entry, "The entry point to use");
    command->add_option("--seed", options_.seed, "For first weights, random draws and the order of examples")
        ->capture_default_str();
    CLI::Option* weights = command->add_option("--weights", options_.weights, "Safetensors to start from");
    command->add_flag("--partial", options_.partial, "Load the weights whose names match, and list the others")
        ->needs(weights);
    return command->add_option("--data", options_.data, "Safetensors with a tensor for each input");
  }

  void add_time(CLI::App* command, const std::string& description) {
    const std::map<std::string, double> units = {{"ms", 1e-3}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}};
    command->add_option("--time", options_.seconds, description)
        ->transform(CLI::AsNumberWithUnit(units).description(""))
        ->check(at_least(0.0));
  }

  void add_tune() {
    CLI::App* command = add("tune", "Search schedules into the database", tune);
    add_running(command);
    add_time(command, "Wall time for the whole command, such as 90s or 5m [60s without --trials]");
    command->add_option("--trials", options_.trials, "Measurements for each kernel, counting those in the database")
        ->check(at_least(0));
    command->add_option("--guide", "What proposes schedules; none is evolution on measurements alone")
        ->check(CLI::IsMember({"none"}));
  }

  void add_train() {
    CLI::App* command = add("train", "Train on a data file", train);
    add_running(command)->required();
    command->add_option("--epochs", options_.epochs, "Passes over the data")
        ->capture_default_str()
        ->check(at_least<std::int64_t>(1));
    command->add_flag("--no-shuffle", options_.no_shuffle, "Take the examples in the file's order");
    command->add_option("--learning-rate", options_.learning_rate, "In place of the step's rate")->check(at_least(0.0));
    CLI::Option* save = command->add_option("--save", options_.output, "The checkpoint to write after each epoch");
    command->add_option("--save-every", options_.save_every, "Also write it every so many steps")
        ->needs(save)
        ->check(at_least<std::int64_t>(1));
    command->add_flag("--resume", options_.resume, "Go on from that checkpoint if it exists")->needs(save);
    command->add_option("--validation", options_.validation, "Safetensors to evaluate after each epoch");
    command->add_option("--log", options_.csv_log, "A CSV file for losses and metrics");
    command->add_option("--tensorboard", options_.tensorboard, "A folder for TensorBoard events");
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
