// Compares a user's own step with the interpreter and with finite differences.

#include <fmt/format.h>

#include "apps/command/arrays.h"
#include "apps/command/commands.h"
#include "halograd/gradient_check.h"

namespace halograd::command {
namespace {

struct CheckOptions : SessionOptions {
  std::int64_t examples = 3;
};

constexpr double code_tolerance = 1e-2; // f32 against float64, where a ReLU may fall on either side
constexpr double gradient_tolerance = 1e-3;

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
  Checker(const Session& session, Result& result)
      : session_(session), result_(result), executable_(session.compile()), interpreter_(session.program) {
    result.json = {{"compared", 0}, {"failures", nlohmann::json::array()}};
  }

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
      note(fmt::format("{}: '{}' differs from the interpreter", name, output),
           error_of(got.at(output).values(), value.values(), scale), code_tolerance);
    }
    for (const auto& [variable, value] : variables_of(*instance)) {
      compare_change(name, variable, start.at(variable).values(), value.values(), gradients);
      interpreter_.variables.at(variable) = start.at(variable);
    }
    return expected;
  }

  void compare_slopes(const ExposedLoss& loss, const Arrays& inputs, const Arrays& gradients) {
    for (const auto& [parameter, gradient] : gradients) {
      note(fmt::format("{}: '{}' differs from finite differences, as it may under stop_gradient or a custom gradient",
                       loss.gradient_entry, parameter),
           finite_difference_error(interpreter_, loss, inputs, parameter, gradient), gradient_tolerance);
    }
  }

private:
  static Arrays variables_of(const runtime::Instance& instance) {
    Arrays variables;
    for (const halograd_stored_tensor& tensor : instance.tensors()) {
      std::vector<std::byte> bytes(runtime::byte_count(tensor.info));
      instance.get(tensor.info.name, tensor.info.type, bytes.data(), bytes.size() / runtime::size_of(tensor.info.type));
      variables[tensor.info.name] = Array::from_bytes(static_cast<DType>(tensor.info.type), bytes);
    }
    return variables;
  }

  void compare_change(const std::string& entry, const std::string& variable, std::vector<double> start,
                      std::vector<double> got, const Arrays& gradients) {
    const std::vector<double> expected = interpreter_.variables.at(variable).values();
    if (got == start && expected == start) return;
    const auto gradient = gradients.find(variable);
    for (std::size_t i = 0; i < got.size(); ++i) {
      // Optimizers like Adam blow a gradient that is only rounding error up to a whole step.
      if (gradient != gradients.end() && std::abs(gradient->second.elements[i].real) < 1e-7) got[i] = expected[i];
      start[i] -= expected[i];
    }
    note(fmt::format("{}: the change of '{}' differs from the interpreter", entry, variable),
         error_of(got, expected, std::max({length(start), 1e-4 * length(expected), 1e-3})), code_tolerance);
  }

  void note(const std::string& fault, double error, double tolerance) {
    result_.json["compared"] = result_.json["compared"].get<int>() + 1;
    if (!(error <= tolerance))
      result_.json["failures"].push_back(fmt::format("{} (relative error {:.1e})", fault, error));
  }

  const Session& session_;
  Result& result_;
  backend::Executable executable_;
  Interpreter interpreter_;
};

bool uses_winograd(const Session& session) {
  backend::Target direct = session.machine.target;
  direct.winograd = backend::Winograd::Never;
  return !std::ranges::equal(session.plan.kernels, backend::make_plan(session.program, direct).kernels, {},
                             &backend::Kernel::text, &backend::Kernel::text);
}

void check(const CheckOptions& options, Result& result) {
  Session session(options);
  std::vector<std::string> entries;
  for (const ir::EntryPoint& entry : std::span(session.program.entries).subspan(1)) entries.push_back(entry.name);
  if (!options.entry.empty()) entries = {session.pick_entry(options.entry)};
  const std::vector<ExposedLoss> losses = expose_gradients(session.source.made.step);
  session.program = session.source.made.step.program();
  session.make_plan();

  Checker checker(session, result);
  for (const std::string& entry : entries) {
    const data::Dataset data = session.dataset(entry);
    data::Dataset::Batch batch = data.slice(0);
    batch.examples = std::min(batch.examples, options.examples); // the interpreter is too slow for more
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
  const std::vector<std::string> failures = result.json["failures"];
  if (!failures.empty()) {
    throw Error(fmt::format("{} fails its check:\n  {}{}", session.path, fmt::join(failures, "\n  "),
                            uses_winograd(session) ? "\nWinograd's method rounds exact zeros and ties apart, which can "
                                                     "move a ReLU's or a maximum's gradient; try --winograd never"
                                                   : ""));
  }
  result.line("{}: {} comparisons agree, in {} entry points and {} losses", session.path,
              result.json["compared"].get<int>(), entries.size(), losses.size());
}

} // namespace

void declare_check(Flags& flags) {
  CheckOptions& options = flags.runs(check);
  add_step_flags(flags, options);
  add_running_flags(flags, options);
  flags.option("--examples", options.examples, "How many examples to use")
      ->capture_default_str()
      ->check(at_least<std::int64_t>(1));
}

} // namespace halograd::command
