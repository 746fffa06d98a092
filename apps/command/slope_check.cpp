#include "apps/command/kernel_check.h"
#include "apps/trainer/batches.h"

#include <cmath>

namespace halograd::command {
namespace {

using Floats = std::map<std::string, std::vector<float>>;

/// Runs entry points on one batch, and puts back what they change, so that each call draws the same random numbers.
class Repeater {
public:
  Repeater(const Session& session, runtime::Instance& instance, const ExposedLoss& loss, const runtime::Batch& batch)
      : session_(session), instance_(instance), batch_(batch), batch_entry_(session.program.entry(loss.entry)) {}

  Floats run(const std::string& name) const {
    const ir::EntryPoint& entry = session_.program.entry(name);
    std::map<const halograd_stored_tensor*, std::vector<std::byte>> before;
    for (const ir::EntryPoint::Update& update : entry.updates) {
      const halograd_stored_tensor* const tensor = instance_.find(update.variable->name);
      instance_.engine().read(tensor->place, before.try_emplace(tensor, tensor->place.bytes).first->second.data());
    }
    runtime::Batch own{{}, batch_.examples};
    for (const ir::NodePtr& input : entry.inputs)
      own.inputs.push_back(
          batch_.inputs.at(std::ranges::find(batch_entry_.inputs, input) - batch_entry_.inputs.begin()));
    for (const ir::NodePtr& axis : entry.lengths)
      own.lengths.push_back(
          batch_.lengths.at(std::ranges::find(batch_entry_.lengths, axis) - batch_entry_.lengths.begin()));
    std::vector<std::vector<std::byte>> bytes;
    std::vector<void*> outputs;
    for (const auto& [output, value] : entry.outputs)
      outputs.push_back(bytes.emplace_back(element_count(value->shape) * size_of(value->type)).data());
    if (trainer::run_batch(instance_, session_.plan.entry_number(name), own, outputs.data()) < HALOGRAD_OK)
      throw Error(fmt::format("{}: {}: {}", session_.path, name, instance_.error()));
    for (const auto& [tensor, stored] : before) instance_.engine().write(tensor->place, stored.data());
    Floats results;
    for (std::size_t i = 0; i < bytes.size(); ++i) {
      const auto& [output, value] = entry.outputs[i];
      std::vector<float>& own = results.try_emplace(output, element_count(value->shape)).first->second;
      runtime::convert_for(output.c_str(), static_cast<halograd_type>(value->type), bytes[i].data(), std::ssize(own),
                           HALOGRAD_F32, reinterpret_cast<std::byte*>(own.data()));
      bytes[i] = {};
    }
    return results;
  }

private:
  const Session& session_;
  runtime::Instance& instance_;
  const runtime::Batch& batch_;
  const ir::EntryPoint& batch_entry_;
};

/// The relative error of the gradients in `group`, when the loss should change by about `change` each way.
double slope_error(runtime::Instance& instance, const std::function<double()>& loss, const Floats& group,
                   double change) {
  double squares = 0;
  Floats start;
  for (const auto& [name, gradient] : group) {
    for (const double element : gradient) squares += element * element;
    instance.get(name, HALOGRAD_F32, start.try_emplace(name, gradient.size()).first->second.data(), gradient.size());
  }
  if (squares == 0) return 0;
  double predicted = 0;
  double measured = 0;
  for (const double sign : {1.0, -1.0, 0.0}) {
    for (const auto& [name, gradient] : group) {
      std::vector<float> moved = start.at(name);
      for (std::size_t i = 0; i < moved.size(); ++i)
        moved[i] = static_cast<float>(moved[i] + sign * change / squares * gradient[i]);
      instance.set(name, HALOGRAD_F32, moved.data(), moved.size());
      instance.get(name, HALOGRAD_F32, moved.data(), moved.size()); // with the rounding of the step
      for (std::size_t i = 0; i < moved.size(); ++i)
        predicted += sign * gradient[i] * (static_cast<double>(moved[i]) - start.at(name)[i]);
    }
    if (sign != 0) measured += sign * loss();
  }
  return std::abs(measured / predicted - 1);
}

} // namespace

void check_slopes(const Session& session, runtime::Instance& instance, const ExposedLoss& loss,
                  const runtime::Batch& batch, const Comparison& note) {
  constexpr std::size_t most_groups = 4;
  constexpr double tolerance = 0.03;
  const Repeater repeater(session, instance, loss, batch);
  Floats gradients = repeater.run(loss.gradient_entry);
  const auto value = [&]() -> double { return repeater.run(loss.value_entry).at("loss")[0]; };
  const double scale = std::max(std::abs(value()), 1e-3);
  const auto& outputs = session.program.entry(loss.gradient_entry).outputs;
  const std::size_t each = (outputs.size() + most_groups - 1) / most_groups;
  for (std::size_t first = 0; first < outputs.size(); first += each) {
    const std::size_t end = std::min(first + each, outputs.size());
    Floats group;
    for (std::size_t i = first; i < end; ++i) group.insert(gradients.extract(outputs[i].name));
    // A long step meets curvature and kinks, and a short one is lost in rounding. One of these lies between.
    double error = INFINITY;
    for (const double share : {1e-3, 1e-4, 1e-2, 1e-5}) {
      if (!(error <= tolerance)) error = std::fmin(error, slope_error(instance, value, group, share * scale));
    }
    note(fmt::format("{}: those from '{}' to '{}' differ from finite differences, as they may under stop_gradient or a "
                     "custom gradient",
                     loss.gradient_entry, outputs[first].name, outputs[end - 1].name),
         error, tolerance);
  }
}

} // namespace halograd::command
