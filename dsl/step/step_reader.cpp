#include <bit>
#include <sstream>

#include "dsl/ir/loops.h"
#include "dsl/ir/support.h"
#include "dsl/step/scaling.h"
#include "dsl/step/step_data.h"
#include "halograd/frozen.h"
#include "halograd/step_file.h"

#include "support/strict_json.h"

namespace halograd {
namespace {

using detail::Objective;
using detail::Write;
using ir::Node;
using ir::NodePtr;

void require(bool holds, std::string_view what) {
  if (!holds) fail(fmt::format("the step is malformed: {}", what));
}

std::string text(const StrictJson& item, const char* key) { return item.at(key).get<std::string>(); }

/// Whether a read would mean the same with another batch size: the batch axis, and no other, is indexed by it.
bool follows_batch(const Expr& read, const NodePtr& count) {
  for (std::size_t axis = 0; axis < read->args.size(); ++axis) {
    const Dim& dim = read->tensor->shape[axis];
    const Expr& index = read->args[axis];
    if (index->has_read) continue;
    const Indices used = ir::indices_in({index});
    const bool by_batch = std::ranges::any_of(used, [&](const Expr& i) { return i->dim.count() == count; });
    const bool on_batch = dim.count() == count;
    if (on_batch ? !by_batch : by_batch && !ir::always_below(ir::normalize(index), dim)) return false;
  }
  return true;
}

/// Whether `e` is `count` times something else.
bool is_proportional(const Expr& e, const NodePtr& count) {
  if (e->op != ir::Op::Mul) return e->tensor == count;
  const auto has_count = [&](const Expr& factor) {
    return std::ranges::any_of(ir::postorder({factor}), [&](const Expr& part) { return part->tensor == count; });
  };
  return is_proportional(e->args[0], count) ? !has_count(e->args[1])
                                            : is_proportional(e->args[1], count) && !has_count(e->args[0]);
}

class Reader {
public:
  Reader(const ir::Bytes& blob, const StepOverrides& overrides, std::int64_t old_batch)
      : blob_(blob), overrides_(overrides), old_batch_(old_batch) {}

  Step read(const StrictJson& document) {
    step_->name = text(document, "name");
    detail::check_name("a step", step_->name);
    for (const StrictJson& item : document.at("variables")) add_variable(item);
    for (const StrictJson& item : document.at("nodes")) nodes_.push_back(read_node(item));
    step_->inputs = nodes(document.at("inputs"));
    for (const NodePtr& input : step_->inputs) require(input->kind == Node::Kind::Input, "an input is computed");
    require(!step_->inputs.empty() && step_->inputs[0]->type == i64 && step_->inputs[0]->shape.empty(), "no seed");
    step_->seed = Tensor(step_->inputs[0]);

    step_->entry(ir::initialize_entry);

    Step step(step_);
    for (const StrictJson& pair : document.value("formulas", StrictJson::array()))
      store_as(step, Tensor(ir::make_variable_read(variable(pair.at(0)))), Tensor(node(pair.at(1))), {});
    choose_what_trains(step);
    for (const StrictJson& item : document.at("entries")) add_entry(item);
    step_->writes_on_use = writes(document.at("writes_on_use"));
    for (Write& write : step_->writes_on_use) step_->adapt(write);
    if (overrides_.optimizer && !replaced_optimizer_)
      fail("its optimizer cannot be replaced: \"train\" has none, or one of the user's own");
    if (overrides_.optimizer_state && !has_settings_)
      fail(
          "its optimizer's state cannot be changed: it has none, or one of the user's own; set MinimizeOptions::state");
    *step_->clock = document.at("time").get<std::int64_t>();
    return step;
  }

private:
  const NodePtr& node(const StrictJson& id) const { return nodes_.at(id.get<std::size_t>()); }
  const ir::VariablePtr& variable(const StrictJson& id) const { return variables_.at(id.get<std::size_t>()); }

  std::vector<NodePtr> nodes(const StrictJson& ids) const {
    std::vector<NodePtr> list;
    for (const StrictJson& id : ids) list.push_back(node(id));
    return list;
  }

  NodePtr scalar(const StrictJson& id, DType type) const {
    require(node(id)->shape.empty() && node(id)->type == type, "a scalar has the wrong shape or type");
    return node(id);
  }

  Dim counted_dim(const StrictJson& item) const {
    const NodePtr count = scalar(item.at(1), i32);
    const auto capacity = item.at(0).get<std::int64_t>();
    const auto scale = item.at(2).get<std::int64_t>();
    require(scale > 0 && scale <= max_extent && capacity % scale == 0, "an axis's scale");
    if (count->kind == Node::Kind::BatchCount) return Dim::with_count(count, batch_of_.at(count.get()) * scale, scale);
    require(count->kind != Node::Kind::Length || capacity / scale == count->capacity, "a named axis's capacity");
    Dim dim = Dim::with_count(count, capacity, scale);
    if (!rebatched_ || std::ranges::count(ir::operands(*count), rebatched_) == 0) return dim;
    if (!is_proportional(dim, rebatched_) || capacity % (old_batch_ * scale) != 0)
      fail("its batch size cannot be changed, because the capacity of another axis follows from it");
    return Dim::with_count(count, element_count({capacity / old_batch_, batch_of_.at(rebatched_.get())}), scale);
  }

  Shape shape(const StrictJson& list) const {
    Shape dims;
    for (const StrictJson& item : list)
      dims.push_back(item.is_array() ? counted_dim(item) : Dim(item.get<std::int64_t>()));
    for (const Dim& dim : dims) check_shape({dim});
    return dims;
  }

  void add_variable(const StrictJson& item) {
    ir::Variable v{.name = text(item, "name"),
                   .role = ir::parse_role(text(item, "role")),
                   .type = parse_dtype(text(item, "type")),
                   .shape = shape(item.at("shape")),
                   .rate_multiplier = item.value("rate_multiplier", 1.0),
                   .frozen = item.value("frozen", false),
                   .source_type = parse_dtype(item.value("source_type", "f32"))};
    if (item.contains("frozen_type")) v.frozen_type = parse_frozen_type(text(item, "frozen_type"));
    check_shape(v.shape);
    if (item.contains("data")) {
      const std::int64_t start = item["data"].at(0);
      const std::int64_t size = item["data"].at(1);
      require(size == size_of(v.type) || size == element_count(v.shape) * size_of(v.type), "a constant's length");
      require(start >= 0 && start <= blob_.size() - size, "a constant's place");
      v.data = {size, [blob = blob_, start](std::int64_t offset, std::span<std::byte> out) {
                  blob.read(start + offset, out);
                }};
      // Small ones are read now, so that a step without large weights does not depend on its file.
      if (v.role == ir::Variable::Role::Literal || size <= 1 << 16) v.data = ir::Bytes(v.data.all());
    }
    if (v.role == ir::Variable::Role::Literal)
      variables_.push_back(std::make_shared<const ir::Variable>(std::move(v)));
    else
      variables_.push_back(step_->declare(std::move(v)).node()->variable);
  }

  std::vector<Expr> expressions(const StrictJson& item, const Shape& domain) const {
    std::vector<Expr> rows;
    const auto rows_at = [&](const StrictJson& ids) {
      std::vector<Expr> list;
      for (const StrictJson& id : ids) list.push_back(rows.at(id.get<std::size_t>()));
      return list;
    };
    for (const StrictJson& row : item.at("expressions")) {
      const ir::Op op = ir::parse_op(row.at(0).get<std::string>());
      const DType type = parse_dtype(row.at(1).get<std::string>());
      const std::int64_t value = row.size() > 3 ? row[3].get<std::int64_t>() : 0;
      if (op == ir::Op::Const) {
        require(ir::Range{value, value}.within(ir::range_of(type)), "a constant's range");
        rows.push_back(is_float(type) ? ir::make_const(type, {.real = std::bit_cast<double>(value)})
                                      : ir::make_number(type, value));
      } else if (op == ir::Op::Index) {
        rows.push_back(ir::make_index(value, domain.at(value)));
      } else if (op == ir::Op::Read) {
        rows.push_back(ir::make_read(nodes_.at(value), rows_at(row.at(2))));
        if (rebatched_ && !follows_batch(rows.back(), rebatched_))
          fail("its batch size cannot be changed, because its source uses that size as a plain number");
      } else {
        rows.push_back(ir::make_op(op, type, rows_at(row.at(2))));
      }
    }
    return rows_at(item.at("results"));
  }

  NodePtr read_computed(const StrictJson& item, Node::Kind kind) const {
    Node n{.kind = kind,
           .shape = shape(item.at("shape")),
           .domain = shape(item.at("domain")),
           .reducer = ir::parse_reducer(text(item, "reducer"))};
    check_shape(n.shape);
    const std::vector<Expr> results = expressions(item, n.domain);
    n.body = results.at(0);
    n.type = n.body.type();
    n.targets.assign(results.begin() + 1, results.end());
    n.name = item.value("source", "");
    n.label = item.value("label", "");
    const bool integers = std::ranges::none_of(n.targets, [](const Expr& e) { return is_float(e.type()); });
    require(!n.has_targets() || (integers && n.targets.size() == n.shape.size()), "a scatter's targets");
    if (kind == Node::Kind::Carry) {
      n.time_axis = item.at("time_axis");
      n.is_reversed = item.at("reversed");
      require(n.time_axis >= 0 && n.time_axis < std::ssize(n.shape) && n.reducer == ir::Reducer::None &&
                  n.domain == without(n.shape, n.time_axis) && n.shape[n.time_axis].capacity() > 1 &&
                  std::ranges::equal(without(n.targets, n.time_axis), ir::bound_indices(n.domain), ir::same) &&
                  !n.targets[n.time_axis]->has_index,
              "a loop's carry");
    } else if (kind == Node::Kind::Scatter) {
      if (item.contains("base")) n.base = node(item["base"]);
      require(n.reducer == ir::Reducer::Sum || (n.is_assigning_scatter() && n.base), "a scatter's reduction");
      require(!n.base || (n.base->shape == n.shape && n.base->type == n.type), "a scatter's base");
    } else if (kind == Node::Kind::Unique) {
      if (rebatched_) fail("its batch size cannot be changed, because the capacity of a unique follows from it");
      require(n.domain.size() == 1 && n.shape == Shape{ir::UniqueParts(n.domain[0].capacity()).size} &&
                  (n.type == i32 || n.type == i64) && n.reducer == ir::Reducer::None && n.targets.size() == 1 &&
                  n.targets[0].type() == boolean,
              "a unique");
    } else {
      require(n.targets.empty() && n.domain.size() >= n.shape.size() &&
                  std::equal(n.shape.begin(), n.shape.end(), n.domain.begin()) &&
                  (n.reducer == ir::Reducer::None) == (n.domain.size() == n.shape.size()),
              "a computation's axes");
    }
    n.checks = checks(item.value("checks", StrictJson::array()));
    if (const auto custom = item.find("custom_gradient"); custom != item.end()) {
      const ir::CustomGradient rule{node(custom->at("cotangent")), nodes(custom->at("inputs")),
                                    nodes(custom->at("gradients"))};
      require(rule.inputs.size() == rule.gradients.size(), "a custom gradient");
      n.custom_gradient = rule;
    }
    return ir::make_node(std::move(n));
  }

  NodePtr read_batch_count(const StrictJson& item) {
    NodePtr count = ir::make_batch_count();
    auto capacity = item.at("capacity").get<std::int64_t>();
    if (capacity == old_batch_) {
      capacity = overrides_.batch.value_or(capacity);
      rebatched_ = count;
    }
    check_shape({capacity});
    batch_of_[count.get()] = capacity;
    step_->batch_counts.emplace(capacity, count);
    return count;
  }

  NodePtr read_length(const StrictJson& item) {
    const Dim axis = Step(step_).axis(text(item, "name"), item.at("capacity"), {});
    return axis.count();
  }

  NodePtr read_loop(const StrictJson& item) const {
    std::vector<ir::Link> links;
    for (const StrictJson& ends : item.at("links")) {
      const auto& [carry, next] = links.emplace_back(ir::Link{node(ends.at(0)), node(ends.at(1))});
      require(carry->kind == Node::Kind::Carry && carry->type == next->type && carry->shape == next->shape, "a link");
    }
    return ir::with_links(node(item.at("base")), std::move(links));
  }

  NodePtr read_node(const StrictJson& item) {
    const auto kind = ir::parse_enum<Node::Kind>(detail::node_kind_names, text(item, "kind"), "kind of node");
    switch (kind) {
    case Node::Kind::Input: {
      NodePtr input = ir::make_input(text(item, "name"), parse_dtype(text(item, "type")), shape(item.at("shape")));
      check_shape(input->shape);
      const auto is_given = [](const Dim& dim) { return !dim.is_counted() || dim.count()->is_leaf(); };
      require(input->name.empty() || std::ranges::all_of(input->shape, is_given), "an input's axes");
      return input;
    }
    case Node::Kind::BatchCount: return read_batch_count(item);
    case Node::Kind::Length: return read_length(item);
    case Node::Kind::Loop: return read_loop(item);
    case Node::Kind::Training:
      return ir::make_node({.kind = kind,
                            .type = boolean,
                            .variable = item.contains("variable") ? variable(item["variable"]) : nullptr});
    case Node::Kind::Variable: return ir::make_variable_read(variable(item.at("variable")), item.at("time"));
    default: return read_computed(item, kind);
    }
  }

  std::vector<ir::Check> checks(const StrictJson& items) const {
    std::vector<ir::Check> list;
    for (const StrictJson& item : items) {
      ir::Check check{
          .subject = text(item, "subject"), .inner_extents = item.at("inner_extents"), .skips = item.at("skips")};
      check_shape(Shape(check.inner_extents.begin(), check.inner_extents.end()));
      const StrictJson& parts = item.at("nodes");
      if (parts.size() == 1) {
        check.value = scalar(parts[0], f32);
      } else {
        check.position = scalar(parts.at(0), i32);
        check.value = scalar(parts.at(1), i64);
        check.limit = scalar(parts.at(2), i32);
      }
      list.push_back(std::move(check));
    }
    return list;
  }

  std::vector<Write> writes(const StrictJson& items) const {
    std::vector<Write> list;
    for (const StrictJson& item : items) {
      const Write write{item.at("time"), variable(item.at("variable")), node(item.at("value")),
                        item.contains("trigger") ? node(item["trigger"]) : nullptr};
      require(write.variable->clock && write.variable->shape == write.value->shape &&
                  write.variable->type == write.value->type,
              "an assignment's shape or type");
      list.push_back(write);
    }
    return list;
  }

  void choose_what_trains(Step& step) {
    std::set<ir::VariablePtr> trained_before;
    for (const auto& v : step_->variables) {
      if (!v->frozen) trained_before.insert(v);
    }
    for (const LoraOptions& options : overrides_.lora) add_lora(step, options, {});
    if (overrides_.trainable) step.train_only(*overrides_.trainable, {});
    for (const std::string& scope : overrides_.freeze) freeze(scope);
    for (const auto& v : step_->variables) {
      if (v->frozen && trained_before.contains(v)) newly_frozen_.insert(v);
    }
  }

  /// Adapters train with the optimizer of their matrix. A parameter that the flags choose joins the only loss.
  void add_chosen_parameters(Objective& o, bool is_only_loss) const {
    std::set<ir::VariablePtr> listed;
    for (const Objective::Group& group : o.groups) listed.insert(group.parameters.begin(), group.parameters.end());
    for (Objective::Group& group : o.groups) {
      for (const ir::VariablePtr& parameter : std::vector(group.parameters)) {
        for (const ir::VariablePtr& factor : step_->adapter_of(*parameter)) {
          const bool is_new = std::ranges::find(variables_, factor) == variables_.end();
          if (is_new && listed.insert(factor).second) group.parameters.push_back(factor);
        }
      }
    }
    if (!is_only_loss || (!overrides_.trainable && overrides_.lora.empty())) return;
    for (const auto& v : step_->variables) {
      if (v->role == ir::Variable::Role::Parameter && !listed.contains(v)) o.groups.at(0).parameters.push_back(v);
    }
  }

  void freeze(const std::string& scope) {
    bool found = false;
    for (const auto& v : step_->variables) {
      if (v->role == ir::Variable::Role::Parameter && detail::in_scope(v->name, scope)) found = v->frozen = true;
    }
    if (!found) fail(fmt::format("it has no parameter under '{}' to freeze", scope));
  }

  Objective objective(const StrictJson& item, bool overridable, bool is_only_loss) {
    Objective o{.name = text(item, "name"),
                .time = item.at("time"),
                .loss = step_->adapted(scalar(item.at("loss"), real_type(node(item.at("loss"))->type))),
                .rate = variable(item.at("rate")),
                .rate_factor = node(item.at("rate_factor")),
                .update_number = scalar(item.at("update_number"), f32),
                .is_update = scalar(item.at("is_update"), boolean),
                .clip_norm = item.at("clip_norm"),
                .accumulate = item.at("accumulate"),
                .skip_non_finite = item.at("skip_non_finite")};
    o.state_type = overrides_.optimizer_state.value_or(
        ir::parse_enum<OptimizerState>(detail::optimizer_state_names, item.value("state", "full"), "optimizer state"));
    has_settings_ = true;
    if (item.value("mean_rows", false)) o.normalization = GradientNormalization::Mean;
    for (const StrictJson& group : item.at("groups")) {
      o.groups.push_back({{}, make_optimizer({text(group, "optimizer"), group.at("settings")})});
      for (const StrictJson& id : group.at("parameters")) o.groups.back().parameters.push_back(variable(id));
    }
    add_chosen_parameters(o, overridable && is_only_loss);
    if (overridable && overrides_.optimizer) {
      for (Objective::Group& group : o.groups) group.optimizer = *overrides_.optimizer;
      step_->initialize(Tensor(ir::make_variable_read(o.rate)),
                        constant({}, {static_cast<float>(overrides_.optimizer->learning_rate)}));
      replaced_optimizer_ = true;
    }
    o.skip_non_finite |= overridable && overrides_.skip_non_finite;
    detail::expand(*step_, o);
    return o;
  }

  void add_entry(const StrictJson& item) {
    detail::EntryData entry{.name = text(item, "name"),
                            .training = item.at("training"),
                            .writes = writes(item.at("writes")),
                            .checks = checks(item.at("checks"))};
    detail::check_name("an entry point", entry.name);
    for (ir::Check& check : entry.checks)
      check.skips |= !check.position && entry.name == ir::train_entry && overrides_.skip_non_finite;
    for (const StrictJson& output : item.at("outputs"))
      entry.outputs.push_back({text(output, "name"), node(output.at("value"))});
    step_->adapt(entry);
    for (const StrictJson& o : item.at("objectives"))
      entry.objectives.push_back(objective(o, entry.name == ir::train_entry, item.at("objectives").size() == 1));
    for (const Write& write : entry.writes) {
      if (newly_frozen_.contains(write.variable) && entry.name != ir::initialize_entry)
        fail(fmt::format("'{}' cannot be frozen, because the step's own code assigns to it", write.variable->name));
    }
    detail::EntryData& slot = step_->entry(entry.name);
    slot = std::move(entry);
  }

  const ir::Bytes& blob_;
  const StepOverrides& overrides_;
  std::int64_t old_batch_; ///< the batch size to replace, or 0
  std::shared_ptr<detail::StepData> step_ = std::make_shared<detail::StepData>();
  std::vector<ir::VariablePtr> variables_;
  std::vector<NodePtr> nodes_;
  ir::NodeMap<std::int64_t> batch_of_;
  NodePtr rebatched_;
  std::set<ir::VariablePtr> newly_frozen_;
  bool replaced_optimizer_ = false;
  bool has_settings_ = false; ///< of some objective
};

/// Fails if an entry point with this batch size seems to compute with it as a number, which a new size would not reach.
void require_resizable(const Step& step, const ir::Program& program, std::int64_t batch) {
  for (const detail::EntryData& entry : step.data().entries) {
    if (program.entry(entry.name).batch != batch) continue;
    std::vector<NodePtr> roots;
    for (const auto& output : entry.outputs) roots.push_back(output.value);
    for (const Write& write : entry.writes) roots.push_back(write.value);
    for (const Write& write : step.data().writes_on_use) roots.push_back(write.value);
    if (const std::optional<double> number = detail::ScalingAnalysis(roots).batch_size_as_number()) {
      fail(fmt::format("its batch size cannot be changed, because '{}' computes with the number {:g}, which may stand "
                       "for the batch of {}. Change the size in the source, or use mean or length(dim) there",
                       entry.name, *number, batch));
    }
  }
}

} // namespace

Step detail::read_step(std::string_view text, const ir::Bytes& blob, const StepOverrides& overrides) {
  try {
    const StrictJson document = StrictJson::parse(text);
    std::int64_t old_batch = 0;
    if (overrides.batch) {
      const Step unchanged = Reader(blob, {}, 0).read(document);
      const ir::Program stored = unchanged.program();
      const bool trains = std::ranges::count(stored.entries, ir::train_entry, &ir::EntryPoint::name) > 0;
      old_batch = stored.entry(trains ? ir::train_entry : ir::predict_entry).batch;
      if (old_batch == 0) fail("it has no batch axis to resize");
      if (old_batch != overrides.batch) require_resizable(unchanged, stored, old_batch);
    }
    return Reader(blob, overrides, old_batch == overrides.batch ? 0 : old_batch).read(document);
  } catch (const StrictJson::exception& error) {
    fail(fmt::format("the step is malformed: {}", error.what()));
  } catch (const std::out_of_range&) {
    fail("the step is malformed: it refers to something that it does not hold");
  }
}

} // namespace halograd
