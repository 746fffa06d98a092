#include "dsl/step/parameter_update.h"

#include <algorithm>

#include "dsl/ops/support.h"
#include "halograd/interpreter.h"
#include "halograd/random.h"
#include "support/digest.h"

namespace halograd::detail {
namespace {

using ir::NodePtr;

/// Gives the optimizer stand-in variables, so that the same code serves for whole parameters, for some of their rows
/// and for narrow storage. Their reads are replaced as they are assigned, and never reach the step.
class StandInUpdate final : public Update {
public:
  /// `rows` is undefined for all rows.
  StandInUpdate(ParameterUpdate& whole, Tensor rows) : whole_(whole), rows_(std::move(rows)) {
    parameter = stand_in_for(whole.stored_parameter());
    gradient = whole.gradient;
    rate = whole.rate;
    step = whole.step;
  }

  Tensor state(std::string_view name, const Shape& shape, double initial) override {
    if (shape.empty() || shape[0] != parameter.dim(0)) return whole_.state(name, shape, initial);
    return stand_in_for(whole_.stored_state(name, with(shape, 0, whole_.parameter.dim(0)), initial));
  }

  void assign(const Tensor& variable, const Tensor& value) override {
    const Tensor resolved = resolve(value);
    StandIn* const target = find(*variable.node());
    if (target == nullptr) return whole_.assign(variable, resolved);
    const Tensor wide = cast(broadcast_to(resolved, variable.shape()), variable.type());
    target->values.push_back(compute(variable.shape(), [&](const Indices& at) { return wide(at); }).node());
    ++*target->clock;
  }

  void write_back() {
    for (const StandIn& one : stand_ins_) {
      if (one.values.size() == 1) continue;
      const std::vector<Tensor> values = one.form.encode(Tensor(one.values.back()));
      for (std::size_t i = 0; i < values.size(); ++i)
        rows_.defined() ? whole_.assign_rows(one.form.parts[i], rows_, values[i])
                        : whole_.assign(one.form.parts[i], values[i]);
    }
  }

private:
  struct StandIn {
    StoredForm form;
    ir::VariablePtr variable;
    std::shared_ptr<std::int64_t> clock;
    std::vector<NodePtr> values; ///< at each time
  };

  Tensor gathered(const Tensor& whole) const {
    if (!rows_.defined()) return whole;
    const Indices at = ir::open_indices(with(whole.shape(), 0, rows_.dim(0)));
    return Tensor(ir::make_node(ir::compute_node(at, whole(with(at, 0, rows_(at[0]))))));
  }

  Tensor stand_in_for(const StoredForm& form) {
    const ir::VariablePtr first = form.parts[0].node()->variable;
    for (const StandIn& known : stand_ins_) {
      if (known.form.parts[0].node()->variable == first) return Tensor(ir::make_variable_read(known.variable));
    }
    std::vector<Tensor> parts;
    for (const Tensor& part : form.parts) parts.push_back(gathered(part));
    const NodePtr value = form.decode(parts).node();
    const auto clock = std::make_shared<std::int64_t>(0);
    const auto variable = std::make_shared<const ir::Variable>(
        ir::Variable{.name = first->name, .type = value->type, .shape = value->shape, .clock = clock});
    stand_ins_.push_back({form, variable, clock, {value}});
    return Tensor(ir::make_variable_read(variable));
  }

  StandIn* find(const ir::Node& node) {
    const auto found = std::ranges::find(stand_ins_, node.variable, &StandIn::variable);
    return found != stand_ins_.end() ? &*found : nullptr;
  }

  Tensor resolve(const Tensor& value) {
    const auto seen = [&](const NodePtr& node) {
      const StandIn* const one = find(*node);
      return one != nullptr ? one->values.at(node->time) : nullptr;
    };
    std::vector<NodePtr> given = {whole_.gradient.node(), whole_.rate.node(), whole_.step.node()};
    if (rows_.defined()) given.push_back(rows_.dim(0).count());
    return Tensor(ir::with_replaced({value.node()}, seen, given).front());
  }

  ParameterUpdate& whole_;
  Tensor rows_;
  std::vector<StandIn> stand_ins_;
};

} // namespace

Tensor declare_state(StepData& data, Objective& objective, const std::string& name, const Shape& shape, double initial,
                     DType type) {
  ir::Variable variable{
      .name = data.unused_name(name), .role = ir::Variable::Role::Progress, .type = type, .shape = shape};
  if (initial != 0) variable.data = ir::Bytes(Array::of(type, {initial}).bytes());
  Tensor state = data.declare(std::move(variable));
  objective.state.push_back(state.node()->variable);
  return state;
}

ParameterUpdate::ParameterUpdate(StepData& data, Objective& objective, const ir::VariablePtr& variable)
    : data_(data), objective_(objective), prefix_(variable->name + ".") {
  parameter = Tensor(ir::make_variable_read(variable, *data.clock));
  step = Tensor(ir::make_input("", f32, {})); // a stand-in until `count_updates`
}

Tensor ParameterUpdate::typed_state(const std::string& name, const Shape& shape, double initial, DType type) {
  const auto [known, is_new] = states_.try_emplace(name);
  if (is_new) known->second = declare_state(data_, objective_, prefix_ + name, shape, initial, type);
  return known->second;
}

Tensor ParameterUpdate::state(std::string_view name, const Shape& shape, double initial) {
  return typed_state(std::string(name), shape, initial, real_type(parameter.type()));
}

StoredForm ParameterUpdate::stored_parameter() {
  return size_of(parameter.type()) == 2 ? with_remainder(parameter, state("remainder")) : as_it_is(parameter);
}

StoredForm ParameterUpdate::stored_state(std::string_view name, const Shape& shape, double initial) {
  constexpr std::int64_t smallest_narrow = 4096;
  constexpr std::int64_t shortest_group = 16;
  if (objective_.state_type == OptimizerState::Full || element_count(shape) < smallest_narrow)
    return as_it_is(state(name, shape, initial));
  const std::string own(name);
  const Tensor key = derive_key(cast(Tensor(objective_.update_number), i64), digest64(prefix_ + own));
  const bool has_groups = shape.size() > 1 && shape[1].capacity() >= shortest_group && initial == 0;
  if (objective_.state_type == OptimizerState::BF16 || !has_groups)
    return rounded_at_random(typed_state(own, shape, initial, bf16), key);
  const Tensor codes = typed_state(own + "_codes", shape, 0, i8);
  return in_bytes(codes, typed_state(own + "_scales", scales_for_bytes(shape), 0, f32), key);
}

void ParameterUpdate::assign(const Tensor& variable, const Tensor& value) {
  if (objective_.accumulate == 1) return objective_.writes.push_back(data_.write(variable, value));
  Tensor changes(objective_.is_update);
  if (has_gradient_.defined() && variable.rank() > 0 && variable.dim(0) == parameter.dim(0))
    changes = compute(variable.shape(), [&](const Indices& at) { return changes() && has_gradient_(at[0]); });
  objective_.writes.push_back(data_.write(variable, select(changes, value, variable)));
}

void ParameterUpdate::assign_rows(const Tensor& variable, const Tensor& rows, const Tensor& values) {
  const Indices at = ir::open_indices(values.shape());
  const NodePtr assigned = ir::make_node(
      ir::assigning_scatter_node(variable.node(), at, with(at, 0, rows(at[0])), cast(values(at), variable.type())));
  objective_.writes.push_back({.time = (*data_.clock)++, .variable = data_.variable_of(variable), .value = assigned});
}

void ParameterUpdate::leave_rows_without_gradient() {
  const Tensor nonzero = cast(gradient != 0, i32);
  has_gradient_ = (gradient.rank() == 1 ? nonzero : max(flatten(nonzero, 1), 1)) > 0;
}

void ParameterUpdate::run(const Optimizer& optimizer, const Tensor& rows) {
  const std::size_t first_write = objective_.writes.size();
  if (rows.defined() || size_of(parameter.type()) == 2 || objective_.state_type != OptimizerState::Full) {
    StandInUpdate update(*this, rows);
    optimizer.apply(update);
    update.write_back();
  } else {
    optimizer.apply(*this);
  }
  count_updates(first_write, rows);
}

/// Gives the parameter its own count of updates, if the optimizer reads `step`. Moments that start from zero late in a
/// run, as after unfreezing, then get the bias correction of their own age.
void ParameterUpdate::count_updates(std::size_t first_write, const Tensor& rows) {
  const std::span writes = std::span(objective_.writes).subspan(first_write);
  std::vector<NodePtr> values;
  for (const Write& write : writes) values.push_back(write.value);
  std::vector<NodePtr> given = {gradient.node(), rate.node()};
  if (rows.defined()) given.insert(given.end(), {rows.node(), rows.dim(0).count()});
  Tensor count;
  Tensor next;
  const auto own_count = [&](const NodePtr& node) {
    if (node != step.node()) return NodePtr();
    count = declare_state(data_, objective_, prefix_ + "step", {}, 0);
    // The parameter's count never exceeds the objective's, so resetting the objective's count resets all of them.
    next = minimum(count + 1, Tensor(objective_.update_number));
    return next.node();
  };
  values = ir::with_replaced(values, own_count, given);
  for (std::size_t i = 0; i < values.size(); ++i) writes[i].value = values[i];
  if (count.defined()) assign(count, next);
}

} // namespace halograd::detail
