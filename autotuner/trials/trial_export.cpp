#include <set>

#include "autotuner/store/description.h"
#include "autotuner/trials/trial_folder.h"
#include "backends/export/library.h"
#include "backends/kernel/pairs.h"
#include "support/digest.h"
#include "support/gzip.h"
#include "support/process.h"

namespace halograd::tuning {
namespace {

namespace fs = std::filesystem;

constexpr const char* run_script = R"sh(#!/bin/sh
# Checks and times the steps on this machine's GPU, then measures the candidates. --time limits that.
here=$(dirname "$(readlink -f "$0")")
LD_LIBRARY_PATH="$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" exec "$here/bin/halograd-runner" --folder "$here" "$@"
)sh";

/// Code that the processor of any GPU machine runs.
backend::Target reference_target(const backend::Target& gpu) {
  return backend::make_target(gpu.halide.starts_with("x86") ? "x86-64-linux-avx2" : "arm-64-linux");
}

/// A kernel's estimated cycles in one step. The heaviest are measured first, in case the run is cut short.
double weight_of(const backend::Kernel& kernel, const backend::Target& target, int uses) {
  const backend::ScheduleSpace space(kernel, target);
  const backend::Traits traits = space.traits(space.closest({}));
  return uses * kernel.points(kernel.all_axes()) *
         std::ranges::find(traits, backend::estimate_trait, &backend::Trait::name)->value;
}

/// A step's first values. If they are large, each matrix of weights keeps only a sample, spread evenly over it.
folder::Values values_of(const backend::Plan& plan, const backend::Target& target) {
  constexpr std::int64_t most_exact_bytes = 1 << 20;
  constexpr std::int64_t sample_size = 256;
  std::vector<ir::VariablePtr> variables = plan.variables;
  for (const ir::NarrowParameter& narrow : plan.narrow_parameters) variables.push_back(narrow.parameter);
  std::erase_if(variables, [](const ir::VariablePtr& one) {
    return one->data.empty() || one->role == ir::Variable::Role::Literal;
  });
  std::int64_t total = 0;
  for (const ir::VariablePtr& variable : variables) total += variable->data.size();
  const backend::Precision precision = effective_precision(target);
  folder::Values values{};
  if (precision != backend::Precision::F32) values.noise = precision == backend::Precision::BF16 ? 0x1p-8 : 0x1p-11;
  for (const ir::VariablePtr& variable : variables) {
    const std::int64_t size = size_of(variable->type);
    const std::int64_t count = variable->data.size() / size;
    auto& [elements, is_sample] = values.tensors[variable->name];
    is_sample = total > most_exact_bytes && variable->role == ir::Variable::Role::Parameter &&
                variable->shape.size() > 1 && count > 4 * sample_size;
    elements.resize(size * (is_sample ? sample_size : count));
    const std::span<std::byte> bytes = std::as_writable_bytes(std::span(elements));
    if (!is_sample) variable->data.read(0, bytes);
    // An odd step, so that the sample is not of one column.
    for (std::int64_t i = 0; is_sample && i < sample_size; ++i)
      variable->data.read(i * ((count / sample_size - 1) | 1) * size, bytes.subspan(i * size, size));
  }
  return values;
}

} // namespace

TrialExport::TrialExport(fs::path folder, const backend::Target& target, const Database& database,
                         ExportOptions options)
    : folder_(std::move(folder)), target_(target), database_(database),
      options_(std::move(options)), manifest_{folder::version, target.halide, options_.seed} {
  check_folder();
  if (!options_.appended.empty()) {
    const folder::Manifest earlier = folder::read_manifest(folder_);
    if (earlier.target != target.halide)
      throw Error(
          fmt::format("{}: its steps are for {}, and not for {}", folder_.string(), earlier.target, target.halide));
    if (earlier.version != folder::version)
      throw Error(fmt::format("{}: an earlier release exported it; export it again", folder_.string()));
    manifest_ = earlier;
    options_.steps += manifest_.steps.size();
    return;
  }
  for (const char* part : {"run", "steps", "kernels", folder::report_file}) {
    if (fs::is_directory(folder_)) fs::remove_all(folder_ / part);
  }
  std::error_code error;
  for (const char* part : {"steps", "kernels"}) {
    if (fs::create_directories(folder_ / part, error); error)
      throw Error(fmt::format("{}: cannot make this folder: {}", folder_.string(), error.message()));
  }
  // With no steps yet, it marks the folder as one that a later export may replace.
  write_file(folder_ / folder::manifest_file, nlohmann::json(manifest_).dump());
  run_tool({installation() / "bin/halograd-runner", "--install", folder_});
}

void TrialExport::check_folder() const {
  if (!fs::is_directory(folder_) || fs::is_empty(folder_)) return;
  if (!fs::exists(folder_ / folder::manifest_file))
    throw Error(fmt::format("{}: it is not empty, and is no earlier export", folder_.string()));
  if (const fs::path results = folder_ / folder::results_file; fs::exists(results) && fs::file_size(results) > 0) {
    throw Error(
        fmt::format("{}: it holds results; import them, then delete it or name another folder", folder_.string()));
  }
}

void TrialExport::write_code(const backend::Plan& plan, const std::vector<backend::Schedule>& schedules,
                             const backend::Target& target, const char* part) const {
  const TemporaryFolder work;
  write_loadable(plan, schedules, target, work.path() / "step.so");
  write_text(folder_ / folder::step_file(manifest_.steps.size(), part), read_file(work.path() / "step.so"));
}

std::int64_t TrialExport::size() const {
  std::int64_t bytes = 0;
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(folder_))
    bytes += file.is_regular_file() ? static_cast<std::int64_t>(file.file_size()) : 0;
  return bytes;
}

int TrialExport::write_inputs(const ir::EntryPoint& entry, const std::vector<runtime::Batch>& batches) const {
  constexpr std::size_t enough_bytes = 1 << 19;
  for (std::size_t i = 0; i < batches.front().lengths.size(); ++i) {
    if (batches.front().lengths[i] == entry.lengths[i]->capacity) continue;
    throw Error(
        fmt::format("a folder of trials runs the axis '{}' at its capacity of {}; give data of that length, or none",
                    entry.lengths[i]->name, entry.lengths[i]->capacity));
  }
  std::string bytes;
  std::size_t count = 0;
  for (; count < std::min<std::size_t>(batches.size(), folder::most_batches) && bytes.size() < enough_bytes; ++count) {
    for (std::size_t i = 0; i < entry.inputs.size(); ++i) {
      const ir::Node& input = *entry.inputs[i];
      bytes.append(static_cast<const char*>(batches[count].inputs[i]),
                   element_count(input.shape) * size_of(input.type));
      bytes.resize(runtime::aligned(std::ssize(bytes)));
    }
  }
  write_file(folder_ / folder::step_file(manifest_.steps.size(), "inputs"), bytes);
  return static_cast<int>(count);
}

folder::Trials TrialExport::trials_for(const backend::Kernel& kernel, const backend::Schedule& incumbent) const {
  Evolution evolution(kernel, target_, options_.seed + digest64(kernel.text()));
  for (const Measurement& earlier : database_.measurements(kernel)) evolution.add(earlier);
  if (evolution.size() >= options_.trials) return {};
  // These two are timed again even if they are known, so that the new ones are compared with them in one run.
  std::vector<Candidate> candidates = {{{.schedule = default_schedule(kernel, target_), .source = "default"}}};
  if (incumbent != candidates[0].measurement.schedule)
    candidates.push_back({{.schedule = incumbent, .source = "search"}});
  int wanted = options_.trials - evolution.size();
  for (const Candidate& known : candidates) wanted -= evolution.claim(known.measurement.schedule) ? 1 : 0;
  std::ranges::copy(propose_round(kernel, evolution, incumbent, options_.guide, std::max(wanted, 0)),
                    std::back_inserter(candidates));
  if (evolution.size() > 0 && candidates.size() == 1) return {};

  const TemporaryFolder work;
  const auto compile = [&](const Candidate& one) {
    return compile_kernel(kernel, one.measurement.schedule, target_, work.path());
  };
  build_candidates(candidates, compile, target_, {});
  const cost::Context context{
      {}, task_summary(kernel), Origin{kernel.text(), target_.halide, 1, "", backend::lowering_version}.fields()};
  folder::Trials trials{describe_buffers(kernel)};
  std::set<std::string> identities;
  for (const Candidate& one : candidates) {
    if (!one.code.source || !identities.insert(identity_of(one.code)).second) continue;
    const cost::Trial trial{.schedule = to_fields(one.measurement.schedule), .source = one.measurement.source};
    trials.candidates.push_back({nlohmann::json::parse(cost::record_text(context, trial)), one.program});
  }
  return trials;
}

void TrialExport::add_step(const ir::Program& program, const backend::Plan& plan, const std::string& entry,
                           const std::vector<runtime::Batch>& batches) {
  const std::size_t number = manifest_.steps.size();
  const std::int64_t before = size();
  const std::int64_t limit =
      before + (options_.most_bytes - before) / static_cast<std::int64_t>(options_.steps - number);
  const std::vector<backend::Schedule> schedules = database_.schedules(plan);
  write_code(plan, schedules, target_, "gpu.so.gz");
  const backend::Target processor = reference_target(target_);
  const backend::Plan reference = make_plan(program, processor, {entry});
  write_code(reference, default_schedules(reference, processor), processor, "cpu.so.gz");
  std::string values;
  nlohmann::json::to_cbor(values_of(plan, target_), values);
  write_text(folder_ / folder::step_file(number, "values.gz"), values);
  folder::Step step{options_.appended.empty() ? plan.name : options_.appended, plan.entry_number(entry),
                    write_inputs(program.entry(entry), batches)};
  step.digest = folder::digest_of_step(folder_, number);
  std::int64_t bytes = size();
  if (bytes > options_.most_bytes) {
    throw Error(fmt::format("step '{}' does not fit a folder of {} MB with its code, constants and one batch",
                            plan.name, options_.most_bytes / 1'000'000));
  }

  const backend::EntryPlan& own = plan.entries[step.entry];
  const backend::ProgramTable table(plan, compile_kernels(plan, schedules, target_), target_, {},
                                    backend::ProgramTable::Launches::Apart);
  std::map<int, int> uses;
  for (const backend::Action& action : own.actions) uses[action.kernel] += static_cast<int>(action.steps);
  uses.erase(-1);
  std::multimap<double, int, std::greater<>> by_weight;
  for (const auto& [kernel, count] : uses) by_weight.emplace(weight_of(plan.kernels[kernel], target_, count), kernel);
  for (const auto& [weight, kernel] : by_weight) {
    const folder::Kernel listed{digest(plan.kernels[kernel].text()),
                                first_stage_of(own, table.origins(step.entry), kernel), uses[kernel]};
    const fs::path file = folder_ / folder::trials_file(listed);
    if (!fs::exists(file)) { // an earlier step may have it too
      const folder::Trials trials =
          bytes < limit ? trials_for(plan.kernels[kernel], schedules[kernel]) : folder::Trials();
      if (!trials.candidates.empty()) {
        write_text(file, nlohmann::json(trials).dump());
        bytes += static_cast<std::int64_t>(fs::file_size(file));
      }
      if (bytes >= limit) {
        fs::remove(file);
        ++report_.left_out;
      }
      if (!fs::exists(file)) continue;
      ++report_.kernels;
      report_.candidates += static_cast<int>(trials.candidates.size());
      options_.progress(report_.candidates);
    }
    step.kernels.push_back(listed);
  }
  manifest_.steps.push_back(std::move(step));
}

ExportReport TrialExport::finish() {
  write_file(folder_ / folder::manifest_file,
             nlohmann::json(manifest_).dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
  write_file(folder_ / "run", run_script);
  fs::permissions(folder_ / "run", fs::perms::owner_exec | fs::perms::group_exec | fs::perms::others_exec,
                  fs::perm_options::add);
  report_.bytes = size();
  return report_;
}

} // namespace halograd::tuning
