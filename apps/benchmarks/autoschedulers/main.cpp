// Times a step's slowest kernels under halograd's schedules and under Halide's autoschedulers. One JSON object a line.

#include <iostream>
#include <numeric>

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include "apps/benchmarks/autoschedulers/pipeline.h"
#include "apps/data/dataset.h"
#include "autotuner/measure/step_timer.h"
#include "autotuner/store/database.h"
#include "backends/runtime/host/team.h"
#include "halograd/step_file.h"
#include "support/statistics.h"

namespace halograd::baseline {
namespace {

using backend::Kernel;

/// A kernel's buffers, of which those that it reads hold a real step's values.
struct Operands {
  Operands(const Kernel& kernel, const std::string& captured) {
    std::size_t next = 0;
    for (std::size_t i = 0; i < kernel.buffers.size(); ++i) {
      const Kernel::Buffer& buffer = kernel.buffers[i];
      const std::int64_t bytes = buffer.elements * size_of(buffer.type);
      add(bytes, runtime::aligned(reach_of(kernel, static_cast<int>(i)) * size_of(buffer.type)));
      if (buffer.read) next += captured.copy(static_cast<char*>(addresses.back()), bytes, next);
    }
  }

  void add(std::int64_t bytes, std::int64_t margin = 0) {
    addresses.push_back(pages.emplace_back(bytes + 2 * margin + 1).data() + margin);
  }

  std::vector<runtime::Pages> pages;
  std::vector<void*> addresses;
};

Kernel with_live_extents(Kernel kernel, const Operands& operands) {
  for (Kernel::Axis& axis : kernel.axes) {
    if (axis.count >= 0) axis.extent = *static_cast<const std::int32_t*>(operands.addresses[axis.count]) * axis.scale;
  }
  return kernel;
}

double median_seconds(const std::function<void()>& run) {
  const runtime::KernelFloatMode mode;
  std::vector<double> samples;
  for (const double end = now() + 0.2; samples.size() < 3 || now() < end;) {
    const double start = now();
    run();
    samples.push_back(now() - start);
  }
  return median(samples);
}

/// Runs the code once, or for its time as well.
double run_ours(const backend::LoadedCode& loaded, int threads, Operands& operands, bool timed) {
  for (const std::int64_t bytes : loaded.code.partial_bytes) operands.add(bytes);
  const std::int64_t scratch_bytes = runtime::aligned(loaded.code.scratch_bytes);
  const runtime::Pages scratch(threads * scratch_bytes + 1);
  runtime::Team team(threads, scratch.data(), scratch_bytes);
  std::vector<halograd_stage> stages;
  for (const backend::Code::Stage& stage : loaded.code.stages) stages.push_back(loaded.library->find(stage.symbol));
  const auto run = [&] {
    for (std::size_t i = 0; i < stages.size(); ++i)
      team.run(stages[i], operands.addresses.data(), loaded.code.stages[i].tasks, loaded.code.stages[i].parallel);
  };
  double seconds = 0;
  team.with_workers([&] { timed ? void(seconds = median_seconds(run)) : run(); });
  return seconds;
}

/// The largest relative distance between a float output and ours, by their norms.
double distance(const Kernel& kernel, const std::vector<Halide::Buffer<>>& outputs, const Operands& ours) {
  double worst = 0;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].type() != Halide::Float(32)) continue;
    const Kernel::Access& access = kernel.accesses[kernel.stores[i].access];
    const Halide::Buffer<const float> theirs = outputs[i];
    double error = 0;
    double size = 1e-60;
    theirs.for_each_element([&](const int* at) {
      std::int64_t offset = access.offset;
      for (int axis = 0; axis < kernel.spatial; ++axis) offset += access.strides[axis] * at[kernel.spatial - 1 - axis];
      const double expected = static_cast<const float*>(ours.addresses[access.buffer])[offset];
      if (theirs(at) != expected) error += (theirs(at) - expected) * (theirs(at) - expected);
      if (std::isfinite(expected)) size += expected * expected;
    });
    if (const double own = std::sqrt(error / size); std::isnan(own) || own > worst) worst = own;
  }
  return worst;
}

int on_this_thread(Halide::JITUserContext* context, int (*task)(Halide::JITUserContext*, int, std::uint8_t*), int first,
                   int count, std::uint8_t* closure) {
  int status = 0;
  for (int i = first; i < first + count && status == 0; ++i) status = task(context, i, closure);
  return status;
}

nlohmann::json run_theirs(const std::string& scheduler, const Kernel& kernel, const backend::Target& target,
                          const Operands& operands, const Operands& ours) try {
  const Translation translation = translate(kernel, operands.addresses);
  Halide::Pipeline pipeline(translation.result);
  const Halide::Target halide =
      Halide::Target(target.halide).with_feature(Halide::Target::NoAsserts).with_feature(Halide::Target::NoBoundsQuery);
  const double start = now();
  pipeline.apply_autoscheduler(halide,
                               {scheduler, {{"parallelism", std::to_string(kernel.serial ? 1 : target.threads)}}});
  const double scheduling = now() - start;

  // Like ours, the code is for one shape.
  std::vector<Halide::Buffer<>> outputs;
  for (Halide::OutputImageParam& output : translation.result.output_buffers()) {
    const Halide::Buffer<>& made = outputs.emplace_back(output.type(), translation.extents);
    for (int i = 0; i < made.dimensions(); ++i) {
      if (outputs.size() == 1) output.dim(i).set_bounds(0, made.dim(i).extent()); // the others have the same
      output.dim(i).set_stride(made.dim(i).stride());
    }
  }
  const Halide::Callable callable = pipeline.compile_to_callable(translation.parameters, halide);
  Halide::JITUserContext context;
  if (kernel.serial) context.handlers.custom_do_par_for = on_this_thread;
  const Halide::JITUserContext* const context_address = &context;
  std::vector<const void*> arguments{static_cast<const void*>(&context_address)};
  for (const Halide::Buffer<>& view : translation.views) arguments.push_back(view.raw_buffer());
  for (const Halide::Buffer<>& output : outputs) arguments.push_back(output.raw_buffer());
  const double seconds = median_seconds([&] { callable.call_argv_fast(arguments.size(), arguments.data()); });
  if (const double error = distance(kernel, outputs, ours); !(error < 1e-3))
    return {{"failure", "its results differ by " + std::to_string(error)}};
  return {{"us", 1e6 * seconds}, {"scheduling_s", scheduling}};
} catch (const Halide::Error& error) {
  return {{"failure", error.what()}};
}

void compare(const std::string& step, const std::string& database, std::size_t most_kernels) {
  const ir::Program program = load_step(step).program();
  const backend::Target target = backend::make_target("host", 0);
  const backend::Plan plan = backend::make_plan(program, target, {std::string(ir::train_entry)});
  const int entry = plan.entry_number(ir::train_entry);
  const backend::Executable executable(
      plan, target, tuning::Database(database, target, tuning::Database::Mode::Read).schedules(plan));
  runtime::Instance instance(executable.program(), {.threads = target.threads});
  data::Dataset data = data::Dataset::invent(program.entry(ir::train_entry), 16, 0);
  tuning::StepTimer timer(instance, entry, target.threads, data.full_batches());

  const std::vector<double> seconds = timer.profile(executable, 0.3);
  std::vector<double> shares(plan.kernels.size());
  for (std::size_t i = 0; i < seconds.size(); ++i) {
    if (const int kernel = plan.entries[entry].actions[i].kernel; kernel >= 0)
      shares[kernel] += seconds[i] / std::reduce(seconds.begin(), seconds.end());
  }
  std::vector<int> numbers(shares.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  std::erase_if(numbers, [&](int number) { return shares[number] == 0 || !can_translate(plan.kernels[number]); });
  std::ranges::sort(numbers, std::greater(), [&](int number) { return shares[number]; });
  numbers.resize(std::min(numbers.size(), most_kernels));

  for (const int number : numbers) {
    const std::string captured = timer.operands(executable, number);
    const Operands given(plan.kernels[number], captured);
    const Kernel kernel = with_live_extents(plan.kernels[number], given);
    Operands ours(plan.kernels[number], captured);
    run_ours(executable.kernels()[number], target.threads, ours, false);
    nlohmann::json line = {{"type", kernel.type()}, {"shape", kernel.shape_text()}, {"share", shares[number]}};
    for (const char* scheduler : {"Adams2019", "Li2018"})
      line[scheduler] = run_theirs(scheduler, kernel, target, given, ours);
    Operands again(plan.kernels[number], captured);
    line["us"] = 1e6 * run_ours(executable.kernels()[number], target.threads, again, true);
    std::cout << line << '\n' << std::flush;
  }
}

} // namespace
} // namespace halograd::baseline

int main(int argc, char** argv) try {
  CLI::App app("Times a step's slowest kernels under halograd's schedules and under Halide's autoschedulers");
  std::string step;
  std::string database = "halograd.db";
  std::size_t kernels = 4;
  std::vector<std::string> plugins;
  app.add_option("step", step, "A .step file")->required();
  app.add_option("--plugins", plugins, "Halide's libraries for Adams2019 and Li2018")->required();
  app.add_option("--db", database, "The tuning database");
  app.add_option("--kernels", kernels, "How many kernels to compare");
  CLI11_PARSE(app, argc, argv);
  for (const std::string& plugin : plugins) Halide::load_plugin(plugin);
  halograd::baseline::compare(step, database, kernels);
} catch (const Halide::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
