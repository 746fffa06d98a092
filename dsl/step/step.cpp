// Declaring a step's inputs and variables.

#include <cmath>

#include <fmt/format.h>

#include "dsl/ops/support.h"
#include "dsl/step/step_data.h"
#include "support/adapter_names.h"
#include "support/digest.h"
#include "support/name_pattern.h"

namespace halograd {
namespace {

using detail::StepData;
using Role = ir::Variable::Role;

/// The full name for `name` in the current scope. Under `share` the same calls give the same names again.
std::string claim(StepData& step, std::string_view name, const std::function<bool(const std::string&)>& is_used) {
  StepData::Frame& frame = step.frames.back();
  const auto is_taken = [&](const std::string& full) {
    return frame.shared ? frame.taken.contains(full) : is_used(full);
  };
  return *frame.taken.insert(detail::free_name(frame.prefix + std::string(name), is_taken)).first;
}

Tensor shared_variable(const StepData& step, const ir::Variable& wanted) {
  const auto found = step.by_name.find(wanted.name);
  if (found == step.by_name.end()) fail(fmt::format("there is no '{}' to share", wanted.name));
  const ir::Variable& known = *found->second;
  if (known.role != wanted.role || known.type != wanted.type || capacities(known.shape) != capacities(wanted.shape)) {
    fail(fmt::format("'{}' is a {} of {} {}, and cannot be shared as a {} of {} {}", known.name, to_string(known.role),
                     to_string(known.type), to_string(known.shape), to_string(wanted.role), to_string(wanted.type),
                     to_string(wanted.shape)));
  }
  return Tensor(ir::make_variable_read(found->second, *step.clock));
}

Tensor declare(StepData& step, std::string_view name, Role role, DType type, const Shape& shape,
               const Initializer& initializer) {
  detail::check_name("a variable", name);
  const ir::Variable variable{.name = claim(step, name, [&](const std::string& n) { return step.by_name.contains(n); }),
                              .role = role,
                              .type = type,
                              .shape = shape};
  if (step.frames.back().shared) return shared_variable(step, variable);
  Tensor tensor = step.declare(variable);
  if (initializer) step.initialize(tensor, initializer(tensor.shape(), derive_key(step.seed, digest64(variable.name))));
  return tensor;
}

Tensor add_input(StepData& step, std::string_view name, DType type, Shape shape, bool batched) {
  detail::check_name("an input", name);
  check_shape(shape);
  for (Dim& dim : shape) {
    if (!ir::is_named(dim))
      dim = dim.capacity();
    else if (!dim.count()->is_leaf())
      fail(fmt::format("an axis of '{}' is computed from another; name it, and compute the other from it", name));
  }
  if (batched) {
    if (!shape.empty() && shape[0].is_counted())
      fail(fmt::format("axis 0 of '{}' is the batch, and cannot be a named one; declare it with fixed_input", name));
    if (shape.empty()) fail(fmt::format("'{}' has no batch axis; declare it with fixed_input", name));
    auto count = step.batch_counts.find(shape[0].capacity());
    if (count == step.batch_counts.end())
      count = step.batch_counts.emplace(shape[0].capacity(), ir::make_batch_count());
    shape[0] = Dim::with_count(count->second, shape[0].capacity());
  }
  return Tensor(step.inputs.emplace_back(ir::make_input(std::string(name), type, std::move(shape))));
}

/// The parameters under `scope`, for a change that an earlier `minimize` would have missed.
std::vector<std::shared_ptr<ir::Variable>> untrained(const Step& step, std::string_view scope) {
  std::vector<std::shared_ptr<ir::Variable>> chosen;
  for (const Tensor& parameter : step.parameters(scope)) chosen.push_back(step.data().variable_of(parameter));
  for (const detail::EntryData& entry : step.data().entries) {
    for (const detail::Objective& objective : entry.objectives) {
      for (const detail::Write& write : objective.writes) {
        if (write.variable->role == Role::Parameter && detail::in_scope(write.variable->name, scope))
          fail(fmt::format("'{}' is already being trained; do this before minimize", write.variable->name));
      }
    }
  }
  return chosen;
}

} // namespace

Tensor as_layer(const Step& step, const Tensor& result) {
  const std::string& prefix = step.data().frames.back().prefix;
  return prefix.empty() ? result : named(result, prefix.substr(0, prefix.size() - 1));
}

Scope::~Scope() { step_->frames.pop_back(); }

Step::Step(std::string_view name, Location where) : data_(std::make_shared<StepData>()) {
  const OperatorScope scope("Step", where);
  detail::check_name("a step", name);
  data_->name = name;
  data_->seed = add_input(*data_, "seed", i64, {}, false);
  data_->entry(ir::initialize_entry);
}

const std::string& Step::name() const { return data_->name; }

Dim Step::axis(std::string_view name, std::int64_t capacity, Location where) {
  const OperatorScope scope("axis", where);
  detail::check_name("an axis", name);
  check_shape({capacity});
  for (const ir::NodePtr& known : data_->lengths) {
    if (known->name == name && known->capacity == capacity) return Dim::with_count(known, capacity);
  }
  const ir::Node length{.kind = ir::Node::Kind::Length, .type = i32, .name = std::string(name), .capacity = capacity};
  return Dim::with_count(data_->lengths.emplace_back(ir::make_node(length)), capacity);
}

Tensor Step::input(std::string_view name, const Shape& shape, DType type, Location where) {
  const OperatorScope scope("input", where);
  return add_input(*data_, name, type, shape, true);
}

Tensor Step::fixed_input(std::string_view name, const Shape& shape, DType type, Location where) {
  const OperatorScope scope("fixed_input", where);
  return add_input(*data_, name, type, shape, false);
}

Tensor Step::parameter(std::string_view name, const Shape& shape, const Initializer& initializer, Location where) {
  return parameter(name, shape, initializer, f32, where);
}

Tensor Step::parameter(std::string_view name, const Shape& shape, const Initializer& initializer, DType type,
                       Location where) {
  const OperatorScope scope("parameter", where);
  if (!is_float(type)) fail(fmt::format("a parameter holds floats, not {}; use state or constant", to_string(type)));
  return declare(*data_, name, Role::Parameter, type, shape, initializer);
}

Tensor Step::state(std::string_view name, const Shape& shape, DType type, const Initializer& initializer,
                   Location where) {
  const OperatorScope scope("state", where);
  const Initializer typed = [&](const Shape& s, const Tensor& key) {
    const Tensor value = initializer(s, key);
    return value.type() == type ? value : cast(value, type);
  };
  return declare(*data_, name, Role::State, type, shape, initializer ? typed : Initializer());
}

Tensor Step::counter(std::string_view name, Location where) {
  const OperatorScope scope("counter", where);
  return declare(*data_, name, Role::Progress, i64, {}, {});
}

Tensor Step::scalar(std::string_view name, double value, Location where) {
  const OperatorScope scope("scalar", where);
  return declare(*data_, name, Role::Scalar, f32, {}, init::values({static_cast<float>(value)}));
}

Tensor Step::constant(std::string_view name, const Tensor& value, Location where) {
  const OperatorScope scope("constant", where);
  return declare(*data_, name, Role::Constant, value.type(), value.shape(),
                 [&](const Shape&, const Tensor&) { return value; });
}

Scope Step::scope(std::string_view name, Location where) {
  const OperatorScope scope("scope", where);
  if (name.empty()) {
    data_->frames.push_back(data_->frames.back());
    return Scope(data_);
  }
  detail::check_name("a scope", name);
  const std::string full = claim(*data_, name, [&](const std::string& n) { return data_->scopes.contains(n); });
  data_->scopes.insert(full);
  data_->frames.push_back({.prefix = full + ".", .shared = data_->frames.back().shared});
  return Scope(data_);
}

Scope Step::share(std::string_view name, Location where) {
  const OperatorScope scope("share", where);
  const std::string prefix = data_->frames.back().prefix + (name.empty() ? "" : std::string(name) + ".");
  data_->frames.push_back({.prefix = prefix, .shared = true});
  return Scope(data_);
}

Tensor Step::tensor(std::string_view name, Location where) const {
  const OperatorScope scope("tensor", where);
  const auto found = data_->by_name.find(name);
  if (found == data_->by_name.end()) fail(fmt::format("step '{}' has no variable '{}'", data_->name, name));
  return Tensor(ir::make_variable_read(found->second, *data_->clock));
}

std::string Step::name_of(const Tensor& variable, Location where) const {
  const OperatorScope scope("name_of", where);
  return data_->variable_of(variable)->name;
}

std::vector<Tensor> Step::parameters(std::string_view scope, Location where) const {
  const OperatorScope operator_scope("parameters", where);
  std::vector<Tensor> found;
  for (const auto& variable : data_->variables) {
    if (variable->role == Role::Parameter && detail::in_scope(variable->name, scope))
      found.push_back(tensor(variable->name));
  }
  if (found.empty() && !scope.empty()) fail(fmt::format("step '{}' has no parameter under '{}'", data_->name, scope));
  return found;
}

std::vector<Tensor> Step::trainable_parameters(std::string_view scope, Location where) const {
  std::vector<Tensor> found = parameters(scope, where);
  std::erase_if(found, [](const Tensor& parameter) { return parameter.node()->variable->frozen; });
  return found;
}

void Step::freeze(std::string_view scope, Location where) {
  const OperatorScope operator_scope("freeze", where);
  for (const auto& variable : untrained(*this, scope)) variable->frozen = true;
}

void Step::train_only(std::string_view pattern, Location where) {
  const OperatorScope operator_scope("train_only", where);
  const NamePattern<Error> chosen{std::string(pattern)};
  const std::vector<std::shared_ptr<ir::Variable>> all = untrained(*this, {});
  if (std::ranges::none_of(all, [&](const auto& variable) { return chosen.matches(variable->name); })) {
    fail(fmt::format("no parameter's whole name matches '{}'{}", pattern,
                     all.empty() ? ""
                                 : fmt::format("; they run from '{}' to '{}'", all.front()->name, all.back()->name)));
  }
  for (const auto& variable : all)
    variable->frozen = !chosen.matches(variable->name) && !adapter::is_factor(variable->name);
}

void Step::set_rate_multiplier(std::string_view scope, double multiplier, Location where) {
  const OperatorScope operator_scope("set_rate_multiplier", where);
  if (!std::isfinite(multiplier) || multiplier < 0) fail(fmt::format("the multiplier is {}", multiplier));
  for (const auto& variable : untrained(*this, scope)) variable->rate_multiplier = multiplier;
}

Tensor Step::training(const Tensor& parameter) const {
  ir::Node node{.kind = ir::Node::Kind::Training, .type = boolean};
  if (parameter.defined()) node.variable = data_->variable_of(parameter);
  return Tensor(ir::make_node(std::move(node)));
}

Tensor Step::random_key() {
  if (!data_->call_key.defined()) {
    const Tensor key = data_->declare({.name = data_->unused_name("random_key"), .role = Role::Progress, .type = i64});
    data_->initialize(key, derive_key(data_->seed, 0));
    data_->call_key = derive_key(key, 0);
    assign_on_use(data_->call_key, key, key + 1);
  }
  Tensor key = derive_key(data_->call_key, data_->draws++);
  for (const Tensor& step : open_loop_steps()) key = derive_key(key, step());
  return key;
}

ir::Program Step::program() const { return detail::with_narrow_parameters(detail::resolve(*data_)); }

void check_subset(const Step& model, const Step& trained, Location where) {
  const OperatorScope scope("check_subset", where);
  std::vector<std::string> offenders;
  for (const auto& variable : model.data().variables) {
    if (variable->role == Role::Progress || variable->role == Role::Scalar) continue;
    const auto found = trained.data().by_name.find(variable->name);
    if (found == trained.data().by_name.end()) {
      offenders.push_back(fmt::format("'{}' is missing", variable->name));
    } else if (const ir::Variable& other = *found->second;
               other.type != variable->type || other.shape != variable->shape) {
      offenders.push_back(fmt::format("'{}' is {} {}, not {} {}", variable->name, to_string(other.type),
                                      to_string(other.shape), to_string(variable->type), to_string(variable->shape)));
    }
  }
  if (!offenders.empty()) {
    fail(fmt::format("'{}' cannot take its weights from '{}': {}", model.name(), trained.name(),
                     fmt::join(offenders, "; ")));
  }
}

} // namespace halograd
