#include "autotuner/store/clblast.h"

#include <bit>

#include "autotuner/store/description.h"
#include "backends/gpu/estimate.h"
#include "halograd/dsl.h"

namespace halograd::tuning {
namespace {

using backend::gpu::Mapping;

std::optional<int> whole_number(const cost::Fields& fields, const char* name, int most) {
  const double number = cost::number_in(fields, name).value_or(0);
  return number >= 1 && number <= most && number == std::floor(number) ? std::optional(static_cast<int>(number))
                                                                       : std::nullopt;
}

/// A block takes MWG x NWG results with MDIMC x NDIMC threads. Neighbouring threads differ in M, as ours do in the
/// column. KWG and KWI are often not tuned, and then have the values of CLBlast's own tuner.
std::optional<Mapping> mapping_of(const cost::Fields& schedule) {
  const auto get = [&](const char* name, int otherwise = 0) {
    return whole_number(schedule, name, 1024).value_or(otherwise);
  };
  for (const char* name : {"MWG", "NWG", "MDIMC", "NDIMC", "VWM"}) {
    if (!std::has_single_bit(static_cast<unsigned>(get(name)))) return std::nullopt;
  }
  if (get("MWG") < get("MDIMC") || get("NWG") < get("NDIMC")) return std::nullopt;
  return Mapping{.staged = 1,
                 .lanes = get("VWM"),
                 .threads = get("MDIMC"),
                 .tile = get("MWG") / get("MDIMC"),
                 .unroll = get("KWI", 2),
                 .row_threads = get("NDIMC"),
                 .row_tile = get("NWG") / get("NDIMC"),
                 .chunk = get("KWG", 32)};
}

void rename_decisions(cost::Trial& trial, const Mapping& mapping, const backend::Schedule& usual) {
  const cost::Fields own = cost::sorted(std::exchange(trial.schedule, {}));
  const auto add = [&](const std::string& name, const cost::Value& value, double preferred) {
    trial.schedule.push_back({name, value});
    trial.defaults.push_back(preferred);
  };
  for (const auto& [name, value] : {std::pair("staged", 1),
                                    {"row_tile", mapping.row_tile},
                                    {"column_tile", mapping.tile},
                                    {"column_threads", mapping.threads},
                                    {"row_threads", mapping.row_threads},
                                    {"chunk", mapping.chunk},
                                    {"lanes", mapping.lanes},
                                    {"unroll", mapping.unroll}}) {
    const auto found = std::ranges::find(usual, name, &backend::Decision::name);
    add(name, static_cast<double>(value), found != usual.end() ? static_cast<double>(found->value) : 0);
  }
  // Halograd stages both factors, with the threads as they are arranged for computing.
  const std::map<std::string, int> implied = {{"SA", 1},
                                              {"SB", 1},
                                              {"MDIMA", mapping.threads},
                                              {"NDIMB", mapping.row_threads},
                                              {"VWN", std::min(mapping.row_tile, backend::gpu::vector_lanes)}};
  static const std::set<std::string> translated = {"MWG", "NWG", "MDIMC", "NDIMC", "VWM", "KWG", "KWI"};
  for (const auto& [name, value] : own) {
    const double preferred = implied.contains(name) ? implied.at(name) : 0;
    if (!translated.contains(name) && value != cost::Value(preferred)) add(name, value, preferred);
  }
}

} // namespace

void translate_clblast(cost::Pool& pool) {
  constexpr int longest = 1 << 15;
  const std::optional<int> columns = whole_number(pool.task, "extent0", longest);
  const std::optional<int> rows = whole_number(pool.task, "extent1", longest);
  const auto fits = [](const cost::Trial& trial) {
    const auto is_number = [](const cost::Field& field) { return std::holds_alternative<double>(field.value); };
    return mapping_of(trial.schedule) && std::ranges::all_of(trial.schedule, is_number);
  };
  if (!columns || !rows || !std::ranges::all_of(pool.trials, fits)) return;

  // Both factors lie with the reduction outermost, and a task without its length is square.
  const int depth = whole_number(pool.task, "reduced2", longest).value_or(*columns);
  Step step("product");
  const Tensor a = step.fixed_input("a", {depth, *columns});
  step.output("c", einsum("km,kn->nm", {a, step.fixed_input("b", {depth, *rows})}));
  const backend::Target target = filed_target("cuda", 1, "another GPU", pool.hardware);
  const backend::Plan plan = backend::make_plan(step.program(), target);
  const backend::Kernel& kernel = plan.kernels.back();
  const backend::gpu::KernelAnalysis analysis(kernel);
  if (!analysis.product || !target.gpu) return;
  const backend::gpu::Estimator estimator(analysis, *target.gpu);
  const Description description(kernel, target, pool.hardware);
  cost::Pool described = description.pool();
  described.trials = std::move(pool.trials);
  for (cost::Trial& trial : described.trials) {
    const Mapping mapping = mapping_of(trial.schedule).value_or(Mapping());
    rename_decisions(trial, mapping, description.usual());
    description.derive(trial, estimator.traits(mapping));
  }
  pool = std::move(described);
}

} // namespace halograd::tuning
