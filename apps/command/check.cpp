// Compares a user's own step with the interpreter and with finite differences.

#include <fmt/format.h>

#include "apps/command/arrays.h"
#include "apps/command/commands.h"
#include "apps/command/kernel_check.h"
#include "backends/kernel/pairs.h"
#include "dsl/ir/support.h"

namespace halograd::command {
namespace {

struct CheckOptions : SessionOptions {
  std::int64_t examples = 3;
  std::string method = "auto";
};

constexpr double code_tolerance = 1e-2; // f32 against float64, where a ReLU may fall on either side
constexpr double gradient_tolerance = 1e-3;
constexpr double bf16_noise = 0.03; // of a gradient or a result, relative to the usual size of its elements

/// tf32 has three bits more than bf16.
double noise_of(const backend::Target& target) {
  const backend::Precision precision = effective_precision(target);
  if (precision == backend::Precision::F32) return 0;
  return precision == backend::Precision::BF16 ? bf16_noise : bf16_noise / 8;
}

double length(const std::vector<double>& values) {
  double total = 0;
  for (const double value : values) total += std::isfinite(value) ? value * value : 0;
  return std::sqrt(total);
}

/// The distance between two tensors, relative to `scale`.
double error_of(std::vector<double> got, const std::vector<double>& expected, double scale) {
  for (std::size_t i = 0; i < got.size(); ++i) {
    got[i] = got[i] == expected[i] || (std::isnan(got[i]) && std::isnan(expected[i])) ? 0 : got[i] - expected[i];
    if (!std::isfinite(got[i])) return INFINITY;
  }
  return length(got) / std::max(scale, 1e-6);
}

class Checker {
public:
  Checker(const Session& session, Comparison note)
      : session_(session), note_(std::move(note)), executable_(session.compile()), interpreter_(session.program),
        noise_(noise_of(session.machine.target)) {}

  /// Runs one call both ways from the same start. Returns the interpreter's outputs.
  Arrays compare_call(const std::string& name, const Arrays& inputs, const Arrays& gradients) {
    const auto instance = session_.instantiate(executable_);
    const Arrays start = variables_of(*instance);
    for (const auto& [variable, value] : start) interpreter_.variables.at(variable) = value;
    const Arrays got = run_on_arrays(session_, *instance, name, inputs);
    Arrays expected = interpreter_.run(name, inputs);

    // A gradient that cancels to nothing is still rounded like the others.
    double largest = 0;
    for (const auto& [output, value] : expected) largest = std::max(largest, length(value.values()));
    for (const auto& [output, value] : expected) {
      const double scale = std::max(length(value.values()), 1e-3 * largest);
      note_(fmt::format("{}: '{}' differs from the interpreter", name, output),
            error_of(got.at(output).values(), value.values(), scale), code_tolerance + noise_);
    }
    for (const auto& [variable, value] : variables_of(*instance)) {
      compare_change(name, variable, start.at(variable).values(), value.values(), gradients);
      interpreter_.variables.at(variable) = start.at(variable);
    }
    return expected;
  }

  void compare_slopes(const ExposedLoss& loss, const Arrays& inputs, const Arrays& gradients) {
    for (const auto& [parameter, gradient] : gradients) {
      note_(fmt::format("{}: '{}' differs from finite differences, as it may under stop_gradient or a custom gradient",
                        loss.gradient_entry, parameter),
            finite_difference_error(interpreter_, loss, inputs, parameter, gradient), gradient_tolerance);
    }
  }

private:
  static Arrays variables_of(const runtime::Instance& instance) {
    Arrays variables;
    instance.finish();
    for (const halograd_stored_tensor& tensor : runtime::tensors_and_parts(instance.program())) {
      if (tensor.coding != HALOGRAD_PLAIN) continue;
      std::vector<std::byte> bytes(runtime::byte_count(tensor.info));
      runtime::TensorStream(instance.engine(), tensor)
          .read(0, runtime::element_count(runtime::shape_of(tensor.info)), bytes.data());
      variables[tensor.info.name] = Array::from_bytes(static_cast<DType>(tensor.info.type), bytes);
    }
    return variables;
  }

  void compare_change(const std::string& entry, const std::string& variable, std::vector<double> start,
                      std::vector<double> got, const Arrays& gradients) {
    const std::vector<double> expected = interpreter_.variables.at(variable).values();
    if (got == start && expected == start) return;
    const auto gradient = gradients.find(variable);
    const double usual = gradient != gradients.end() ? length(gradient->second.values()) / std::sqrt(got.size()) : 0;
    for (std::size_t i = 0; i < got.size(); ++i) {
      // Optimizers like Adam blow a gradient that is only rounding error up to a whole step.
      if (gradient != gradients.end() && std::abs(gradient->second.elements[i].real) < 1e-7 + noise_ * usual)
        got[i] = expected[i];
      start[i] -= expected[i];
    }
    note_(fmt::format("{}: the change of '{}' differs from the interpreter", entry, variable),
          error_of(got, expected, std::max({length(start), 1e-4 * length(expected), 1e-3})), code_tolerance + noise_);
  }

  const Session& session_;
  Comparison note_;
  backend::Executable executable_;
  Interpreter interpreter_;
  double noise_; ///< that the target's precision adds
};

bool uses_winograd(const Session& session) {
  return std::ranges::any_of(session.plan.decisions,
                             [](const backend::PlanDecision& decision) {
                               return decision.choice.name == "winograd" && decision.value != 0;
                             }) ||
         session.machine.target.winograd == backend::Winograd::Always;
}

/// Whether the interpreter would take about a minute or a gigabyte.
bool is_large(const ir::Program& program, const std::vector<ExposedLoss>& losses, std::int64_t examples) {
  constexpr double most_steps = 1e9;
  constexpr double most_elements = 3e7;
  double steps = 0;
  for (const ir::EntryPoint& entry : program.entries) {
    double runs = 1;
    for (const ExposedLoss& loss : losses) {
      if (loss.value_entry == entry.name)
        runs = 2 * static_cast<double>(program.entry(loss.gradient_entry).outputs.size());
    }
    double elements = 0;
    for (const ir::NodePtr& node : ir::topological_order(entry.roots())) {
      const bool is_cut = std::ranges::any_of(node->domain, ir::is_batch) && entry.batch > examples;
      steps += runs * static_cast<double>(element_count(node->domain)) *
               (is_cut ? static_cast<double>(examples) / static_cast<double>(entry.batch) : 1);
      elements += static_cast<double>(element_count(node->shape));
    }
    if (elements > most_elements) return true;
  }
  return steps > most_steps;
}

void check_by_interpreter(const Session& session, std::int64_t examples, const std::vector<std::string>& entries,
                          const std::vector<ExposedLoss>& losses, const Comparison& note) {
  Checker checker(session, note);
  for (const std::string& entry : entries) {
    const data::Dataset data = session.dataset(entry);
    data::Dataset::Batch batch = data.slice(0);
    batch.examples = std::min(batch.examples, examples); // the interpreter is too slow for more
    const Arrays inputs = arrays_of(session.program.entry(entry), batch);
    Arrays all_gradients;
    for (const ExposedLoss& loss : losses) {
      if (loss.entry != entry) continue;
      Arrays gradients = checker.compare_call(loss.gradient_entry, inputs, {});
      checker.compare_slopes(loss, inputs, gradients);
      all_gradients.merge(gradients);
    }
    checker.compare_call(entry, inputs, all_gradients);
  }
}

void check_by_samples(const Session& session, const std::vector<std::string>& entries,
                      const std::vector<ExposedLoss>& losses, const Comparison& note) {
  const backend::Executable executable = session.compile();
  const auto instance = session.instantiate(executable);
  // The slopes check a GPU's launches as they ship, and the samples need each kernel by itself.
  const auto apart = session.machine.target.gpu ? session.instantiate(executable.apart()) : nullptr;
  for (const std::string& entry : entries) {
    data::Dataset data = session.dataset(entry);
    const data::Dataset::Batch batch = data.full_batches().front();
    for (const ExposedLoss& loss : losses) {
      if (loss.entry == entry) check_slopes(session, *instance, loss, batch, note);
    }
    check_kernels(executable.apart(), apart ? *apart : *instance, session.plan.entry_number(entry), batch, note);
  }
}

/// A model file for a fixed batch size takes no fewer examples.
std::int64_t examples_for(const CheckOptions& options, const Session& session) {
  for (const OnnxModel::Input& input :
       session.source.onnx ? session.source.onnx->inputs() : std::vector<OnnxModel::Input>()) {
    if (!input.axes.empty() && input.axes[0].extent > 1) return max_extent;
  }
  return options.examples;
}

void check(const CheckOptions& options, Result& result) {
  Session session(options);
  std::vector<std::string> entries;
  for (const ir::EntryPoint& entry : std::span(session.program.entries).subspan(1)) entries.push_back(entry.name);
  if (!options.entry.empty()) entries = {session.pick_entry(options.entry)};
  const std::vector<ExposedLoss> losses = expose_gradients(session.source.made.step);
  session.program = session.source.made.step.program();
  const std::int64_t examples = examples_for(options, session);
  const bool samples =
      options.method == "auto" ? is_large(session.program, losses, examples) : options.method == "samples";
  session.make_plan();
  result.json = {
      {"compared", 0}, {"failures", nlohmann::json::array()}, {"method", samples ? "samples" : "interpreter"}};
  const auto note = [&](const std::string& fault, double error, double tolerance) {
    result.json["compared"] = result.json["compared"].get<int>() + 1;
    if (!(error <= tolerance))
      result.json["failures"].push_back(fmt::format("{} (relative error {:.1e})", fault, error));
  };
  samples ? check_by_samples(session, entries, losses, note)
          : check_by_interpreter(session, examples, entries, losses, note);
  const std::vector<std::string> failures = result.json["failures"];
  if (!failures.empty()) {
    throw Error(fmt::format("{} fails its check:\n  {}{}", session.path, fmt::join(failures, "\n  "),
                            !samples && uses_winograd(session)
                                ? "\nWinograd's method rounds exact zeros and ties apart, which can "
                                  "move a ReLU's or a maximum's gradient; try --winograd never"
                                : ""));
  }
  result.line("{}: {} comparisons agree, in {} entry points and {} losses", session.path,
              result.json["compared"].get<int>(), entries.size(), losses.size());
  if (samples)
    result.line(
        "those are samples of each kernel's results, and slopes along the gradient; the interpreter did not run");
}

} // namespace

void declare_check(Flags& flags) {
  CheckOptions& options = flags.runs(check);
  add_step_flags(flags, options);
  add_running_flags(flags, options);
  flags
      .text("--method", options.method,
            "Run the interpreter, or check samples of each kernel's results [those if the step is large]")
      ->check(CLI::IsMember({"auto", "interpreter", "samples"}));
  flags.option("--examples", options.examples, "How many examples the interpreter takes")
      ->capture_default_str()
      ->check(at_least<std::int64_t>(1));
}

} // namespace halograd::command
