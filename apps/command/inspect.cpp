// Shows the values inside one call of a step.

#include <cstring>

#include <fmt/format.h>

#include "apps/command/arrays.h"
#include "apps/command/commands.h"
#include "backends/runtime/checkpoint/safetensors.h"
#include "dsl/step/inspection.h"
#include "support/files.h"

namespace halograd::command {
namespace {

struct InspectOptions : SessionOptions {
  std::vector<std::string> tensors;
  std::string output;
  std::int64_t batch = 0;
  bool searches = false;
};

/// Runs one of an inspection's programs.
class Viewer {
public:
  Viewer(Session& session, ir::Program program, std::string entry)
      : session_(session), entry_(std::move(entry)), executable_(compiled(std::move(program))),
        instance_(session.instantiate(executable_)) {}

  Arrays run(const data::Dataset& data, std::int64_t batch) const {
    return run_on_arrays(session_, *instance_, entry_,
                         arrays_of(session_.program.entry(entry_), data.slice(batch * data.batch_size())));
  }

private:
  backend::Executable compiled(ir::Program program) const {
    session_.program = std::move(program);
    session_.plan = make_plan(session_.program, session_.machine.target, {entry_});
    return {session_.plan, session_.machine.target, default_schedules(session_.plan, session_.machine.target)};
  }

  Session& session_;
  std::string entry_;
  backend::Executable executable_;
  std::unique_ptr<runtime::Instance> instance_;
};

void add_summary(const std::string& name, const Inspection::Shown& shown, Result& result) {
  std::vector<double> values = shown.values.values();
  const std::size_t bad = std::erase_if(values, [](double value) { return !std::isfinite(value); });
  const auto count = static_cast<double>(values.size());
  const double least = values.empty() ? NAN : std::ranges::min(values);
  const double most = values.empty() ? NAN : std::ranges::max(values);
  const double mean = std::reduce(values.begin(), values.end()) / count;
  const double rms = std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / count);
  result.json["tensors"].push_back({{"name", name},
                                    {"shape", shown.shape},
                                    {"min", least},
                                    {"max", most},
                                    {"mean", mean},
                                    {"rms", rms},
                                    {"not_finite", bad}});
  if (values.empty()) return result.line("{:<36} {:<18} no value is finite", name, runtime::shape_text(shown.shape));
  result.line("{:<36} {:<18} {:>10.3g} {:>10.3g} {:>10.3g} {:>10.3g}{}", name, runtime::shape_text(shown.shape), least,
              most, mean, rms, bad > 0 ? fmt::format("  {} not finite", bad) : "");
}

runtime::TensorToWrite to_write(const std::string& name, const Inspection::Shown& shown) {
  return {name, static_cast<halograd_type>(shown.values.type), shown.shape,
          [bytes = shown.values.bytes(), size = size_of(shown.values.type)](std::int64_t first, std::int64_t count,
                                                                            std::byte* out) {
            std::memcpy(out, bytes.data() + first * size, count * size);
          }};
}

void add_origin(const Inspection::Origin& origin, Result& result) {
  result.json["not_finite"] = {{"source", origin.source}, {"within", origin.within}, {"nan", origin.has_nan}};
  if (origin.step) result.json["not_finite"]["step"] = *origin.step;
  result.line("the first tensor that is not finite: {}\n  it has {}{}, and its shape is {}{}", origin.source,
              origin.has_nan ? "NaN" : "infinity",
              origin.step ? fmt::format(" after {} steps of its loop", *origin.step) : "",
              runtime::shape_text(origin.shape),
              origin.within.empty() ? "" : fmt::format("; it goes into '{}'", origin.within));
}

void inspect(const InspectOptions& options, Result& result) {
  Session session(options);
  const std::string entry = session.pick_entry(ir::train_entry, ir::predict_entry);
  const data::Dataset data = session.dataset(entry);
  const std::int64_t batches = ir::ceil_div(data.examples(), data.batch_size());
  if (options.batch >= batches)
    throw Error(
        fmt::format("{}: it has the batches 0 to {}, and not {}", session.data_name(), batches - 1, options.batch));
  if (!options.output.empty()) {
    check_writable(options.output);
    refuse_checkpoint(options.output);
  }
  const Inspection inspection(session.source.made.step, entry);
  std::vector<Inspection::Named> chosen = options.tensors.empty() ? inspection.all() : std::vector<Inspection::Named>();
  for (const std::string& name : options.tensors) {
    for (const Inspection::Named& found : inspection.find(name)) {
      if (std::ranges::count(chosen, found.name, &Inspection::Named::name) == 0) chosen.push_back(found);
    }
  }

  std::int64_t batch = options.batch;
  Arrays outputs;
  for (const Viewer viewer(session, inspection.showing(chosen), entry);; ++batch) {
    outputs = viewer.run(data, batch);
    if (!options.searches || batch + 1 == batches || !inspection.is_finite(outputs)) break;
  }
  result.json = {{"batch", batch}, {"tensors", nlohmann::json::array()}, {"not_finite", nullptr}};
  result.line("{}, entry point {}, batch {} of {}", session.program.name, entry, batch,
              options.data.is_given() ? session.data_name() : "made-up data");
  result.line("{:<36} {:<18} {:>10} {:>10} {:>10} {:>10}", "tensor", "shape", "min", "max", "mean", "rms");
  std::vector<runtime::TensorToWrite> tensors;
  for (const Inspection::Named& tensor : chosen) {
    const Inspection::Shown shown = Inspection::shown(tensor, outputs);
    add_summary(tensor.name, shown, result);
    if (!options.output.empty()) tensors.push_back(to_write(tensor.name, shown));
  }
  if (!options.output.empty()) runtime::write_safetensors(options.output, tensors);
  if (inspection.is_finite(outputs)) return result.line("the outputs, the gradients and the updates are finite");
  add_origin(inspection.origin(Viewer(session, inspection.searching(), entry).run(data, batch)), result);
}

} // namespace

void declare_inspect(Flags& flags) {
  InspectOptions& options = flags.runs(inspect);
  add_step_flags(flags, options);
  add_running_flags(flags, options);
  flags.text("--tensor", options.tensors, "A name, a scope, PARAMETER.grad or FILE:LINE. May be repeated [all names]")
      ->allow_extra_args(false);
  flags.output("-o,--output", options.output, "A safetensors file for the tensors' values");
  flags.option("--batch", options.batch, "Which batch of the data, from 0")->check(at_least<std::int64_t>(0));
  flags.flag("--search", options.searches, "Go on to the first batch with a result that is not finite");
}

} // namespace halograd::command
