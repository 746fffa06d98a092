// The command line. Exit status: 0 success, 1 bad input or a failed run, 2 bad usage.

#include <iostream>
#include <list>

#include "apps/command/commands.h"
#include "apps/command/onert/flags.h"

namespace halograd::command {
namespace {

std::list<Flags> declare_commands(CLI::App& app) {
  std::list<Flags> commands;
  const auto add = [&](CLI::App& parent, const char* name, const char* description, void (*declare)(Flags&)) {
    declare(commands.emplace_back(*parent.add_subcommand(name, description)));
  };
  add(app, "tune", "Search schedules into the database", declare_tune);
  add(app, "train", "Train on data files; takes onert_train's flags too", declare_train);
  add(app, "compile", "Write a static library and its header", declare_compile);
  add(app, "schedules", "Write a step's schedules as a text file to commit", declare_schedules);
  add(app, "predict", "Run the outputs only, into safetensors", declare_predict);
  add(app, "export", "Write trained weights into their model file, or as safetensors, with adapters merged",
      declare_export);
  add(app, "bench", "Time whole steps of the generated code", declare_bench);
  add(app, "check", "Compare generated code with the interpreter, and gradients with finite differences",
      declare_check);
  add(app, "explain", "Show kernels, schedules, memory and time", declare_explain);
  add(app, "inspect", "Show a batch's intermediate values and gradients, and find the first that is not finite",
      declare_inspect);
  add(app, "settings", "Show or set the training settings in a model file", declare_settings);
  add(app, "hardware", "Describe this machine for the cost model", declare_hardware);
  add(app, "runner", "Build a halograd-runner for another machine", declare_runner);

  CLI::App& model = *app.add_subcommand("model", "Collect records, and train and test the cost model");
  model.require_subcommand(1);
  add(model, "collect", "Measure schedules of a seeded family of models", declare_model_collect);
  add(model, "export", "Write a database's records as JSON Lines", declare_model_export);
  add(model, "import", "Add records to a database", declare_model_import);
  add(model, "pretrain", "Train a new cost model on simulated machines", declare_model_pretrain);
  add(model, "train", "Train a cost model", declare_model_train);
  add(model, "score", "Print the predicted seconds of each record", declare_model_score);
  add(model, "eval", "Test models on kernels that they were not trained on", declare_model_eval);
  return commands;
}

int run_command_line(int argc, char** argv) {
  CLI::App app("Tunes, compiles and runs training steps written in halograd's C++ language.", "halograd");
  app.set_version_flag("--version", "halograd " HALOGRAD_VERSION);
  app.require_subcommand(1);
  const std::list<Flags> commands = declare_commands(app);
  try {
    app.parse(onert::arguments_for_parser(argc, argv));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  const Result result = std::ranges::find_if(commands, &Flags::is_chosen)->run();
  if (result.is_silent) return 0;
  std::cout << (result.as_json ? result.json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n"
                               : result.text)
            << std::flush;
  if (!std::cout) throw std::runtime_error("cannot write to standard output");
  return 0;
}

} // namespace
} // namespace halograd::command

int main(int argc, char** argv) try {
  halograd::command::install_signal_handlers();
  return halograd::command::run_command_line(argc, argv);
} catch (const std::bad_alloc&) {
  std::cerr << "error: out of memory\n";
  return 1;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
