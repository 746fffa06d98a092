#include "apps/command/profile.h"

#include <cstring>

#include "autotuner/hardware/hardware.h"

namespace halograd::command {
namespace {

using backend::Action;
using backend::Kernel;

/// The kernel with each axis that the data counts, such as a batch's distinct ids, cut to that count.
Kernel as_run(Kernel kernel, const backend::EntryPlan& plan, const Action& action,
              const std::vector<std::int64_t>& lengths, const std::function<std::string()>& capture) {
  if (!action.subject.empty()) return kernel; // each block has its own counts
  std::string operands;
  for (Kernel::Axis& axis : kernel.axes) {
    if (axis.count < 0 || plan.storage[action.storage[axis.count]].node == plan.entry.batch_count) continue;
    const auto named = std::ranges::find(plan.entry.lengths, plan.storage[action.storage[axis.count]].node);
    if (named != plan.entry.lengths.end()) {
      axis.extent = std::min(lengths[named - plan.entry.lengths.begin()] * axis.scale, axis.extent);
      continue;
    }
    if (operands.empty()) operands = capture();
    std::int64_t at = 0;
    for (const Kernel::Buffer& buffer : std::span(kernel.buffers).first(axis.count))
      at += buffer.read ? buffer.elements * size_of(buffer.type) : 0;
    std::int32_t count = 0;
    std::memcpy(&count, &operands.at(at), sizeof count);
    axis.extent = std::clamp<std::int64_t>(count * axis.scale, 1, axis.extent);
  }
  return kernel;
}

/// The bytes that all slices of a fusion group move. A tensor that every slice reads whole counts once.
double bytes_of(Kernel kernel, const backend::EntryPlan& plan, const Action& action) {
  const double of_one = bytes_moved(kernel);
  for (std::size_t i = 0; i < kernel.buffers.size(); ++i) {
    Kernel::Buffer& buffer = kernel.buffers[i];
    const backend::Storage& storage = plan.storage[action.storage[i]];
    if (!storage.is_local && storage.bytes == buffer.elements * size_of(buffer.type)) buffer.elements = 0;
  }
  if (action.is_in_loop) return of_one * static_cast<double>(action.slices);
  return of_one + static_cast<double>(action.slices - 1) * bytes_moved(kernel);
}

void find_limits(Profile& profile, const Session& session, const halograd_program& program,
                 const tuning::Database& database) {
  if (session.machine.target.gpu) {
    const cost::Fields stated = session.machine.hardware(database).fields;
    const auto rate = [&](const char* name) {
      const double value = cost::number_in(stated, name).value_or(0);
      return value > 0 ? 1e9 * value : NAN;
    };
    profile.peak_flops = rate("gflops");
    profile.peak_bytes = rate("memory_gbps");
    return;
  }
  constexpr int long_enough = 3072; // rows, so that starting the threads does not count
  profile.peak_flops = tuning::probe_flops(session.machine.target, long_enough);
  // The cache that serves a step depends on how much memory it goes through.
  const auto used =
      static_cast<double>(program.weights_bytes + program.frozen_bytes + program.progress_bytes + program.arena_bytes);
  profile.peak_bytes = tuning::probe_bandwidth(session.machine.target, std::clamp(used, 0x1p19, 0x1p27));
  // A kernel that did better has shown that the machine can. Small ones, those with a guard and those that skip masked
  // columns may not do all the operations that they count.
  for (const Profile::Row& row : profile.rows) {
    if (row.type != "contraction" || row.flops <= 1e7) continue;
    const Kernel& kernel = session.plan.kernels[row.kernel];
    const auto may_stop_early = [&](const Kernel::Axis& axis) { return axis.count >= 0 && row.is_in_blocks; };
    if (kernel.reductions[0].guard < 0 && std::ranges::none_of(kernel.axes, may_stop_early))
      profile.peak_flops = std::max(profile.peak_flops, row.flops / row.seconds);
  }
}

} // namespace

std::string shape_text(const Kernel& kernel, const Action& action) {
  return (action.fusion_group >= 0 || action.slices > 1 ? std::to_string(action.slices) + " of " : "") +
         kernel.shape_text();
}

Profile take_profile(const Session& session, const std::vector<backend::Schedule>& schedules, const std::string& entry,
                     const tuning::Database& database, double budget) {
  session.machine.check_can_measure();
  data::Dataset data = session.dataset(entry);
  const backend::Executable executable(session.plan, session.machine.target, schedules);
  tuning::StepTimer timer = session.timer(executable, entry, data);
  const std::vector<double> seconds = timer.profile(executable, budget);
  const backend::EntryPlan& plan = session.plan.entries[session.plan.entry_number(entry)];
  std::map<int, Kernel> as_they_ran;
  Profile profile;
  std::vector<double> steps(plan.actions.size(), 1); // at the data's lengths
  for (std::size_t i = 0; i < plan.actions.size(); ++i) {
    const Action& action = plan.actions[i];
    if (action.loop.is_shared || action.kind != Action::Kind::Loop) continue;
    const auto named = std::ranges::find(plan.entry.lengths, plan.storage[action.storage.back()].node);
    const std::int64_t turns = named != plan.entry.lengths.end()
                                   ? data.lengths()[named - plan.entry.lengths.begin()] * action.loop.scale
                                   : action.loop.turns;
    for (double& own : std::span(steps).subspan(i + 1, action.loop.body)) own *= static_cast<double>(turns);
  }
  for (const Action& action : plan.actions) {
    Profile::Row& row = profile.rows.emplace_back(
        Profile::Row{.kernel = action.kernel, .tensors = action.label, .seconds = seconds[profile.rows.size()]});
    if (action.kernel < 0) {
      row.type = action.kind == Action::Kind::Check  ? "check"
                 : action.kind == Action::Kind::Zero ? "zero"
                 : action.kind == Action::Kind::Loop ? "loop"
                                                     : "copy"; // so is an exchange, without the other ranks
      if (action.kind == Action::Kind::Check) row.tensors = action.check.subject;
      for (const int used : action.storage) row.bytes += static_cast<double>(plan.storage[used].bytes);
      continue;
    }
    const Kernel& kernel = session.plan.kernels[action.kernel];
    const auto capture = [&] { return timer.operands(executable, action.kernel); };
    // Finding a count runs the step up to the kernel, so that is done once for each.
    if (!as_they_ran.contains(action.kernel))
      as_they_ran[action.kernel] = as_run(kernel, plan, action, data.lengths(), capture);
    const Kernel& live = as_they_ran.at(action.kernel);
    row.type = kernel.type();
    row.is_in_blocks = !action.subject.empty();
    row.shape = shape_text(kernel, action);
    row.flops = live.flops() * static_cast<double>(action.slices) * steps[profile.rows.size() - 1];
    row.bytes = bytes_of(live, plan, action) * steps[profile.rows.size() - 1];
  }
  find_limits(profile, session, executable.program(), database);
  return profile;
}

std::string chrome_trace(const Profile& profile, const std::string& title) {
  using nlohmann::json;
  json events = {{{"name", "process_name"}, {"ph", "M"}, {"pid", 1}, {"tid", 1}, {"args", {{"name", title}}}}};
  double start = 0;
  for (const Profile::Row& row : profile.rows) {
    events.push_back({{"name", row.shape.empty() ? row.type : row.type + " " + row.shape},
                      {"cat", row.type},
                      {"ph", "X"},
                      {"ts", start},
                      {"dur", 1e6 * row.seconds},
                      {"pid", 1},
                      {"tid", 1},
                      {"args",
                       {{"kernel", row.kernel},
                        {"tensors", row.tensors},
                        {"gflops", row.flops / row.seconds / 1e9},
                        {"gbps", row.bytes / row.seconds / 1e9},
                        {"over_roofline", row.seconds / profile.roofline_of(row)}}}});
    start += 1e6 * row.seconds;
  }
  return json{{"traceEvents", events}}.dump(-1, ' ', false, json::error_handler_t::replace) + "\n";
}

} // namespace halograd::command
