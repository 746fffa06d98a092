#include <algorithm>
#include <bit>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "dsl/ir/source_line.h"
#include "dsl/step/step_data.h"
#include "halograd/step_file.h"
#include "support/files.h"
#include "support/running_digest.h"

namespace halograd {
namespace {

using detail::Objective;
using detail::Write;
using ir::Node;
using ir::NodePtr;
using nlohmann::json;

class Writer {
public:
  /// With `as_settings`, an objective of built-in optimizers is stored as its settings and not as its writes.
  Writer(const detail::StepData& step, bool as_settings) : step_(step), as_settings_(as_settings) {
    for (const detail::EntryData& entry : step.entries) {
      for (const Objective& objective : entry.objectives) {
        if (is_stored_as_settings(objective)) left_out_.insert(objective.state.begin(), objective.state.end());
      }
    }
  }

  /// The file's JSON. It must be made before `write` is called.
  std::string describe_step() {
    for (const auto& declared : step_.variables) {
      if (!left_out_.contains(declared)) variable(declared);
    }
    json document{{"name", step_.name},
                  {"lengths", nodes(step_.lengths)},
                  {"inputs", nodes(step_.inputs)},
                  {"time", *step_.clock}};
    for (const detail::EntryData& data : step_.entries) document["entries"].push_back(entry(data));
    document["writes_on_use"] = writes(step_.writes_on_use);
    for (const auto& declared : step_.variables) {
      if (declared->formula) document["formulas"].push_back({variable(declared), node(declared->formula)});
    }
    document["variables"] = std::move(variables_);
    document["nodes"] = std::move(nodes_);
    return document.dump(-1, ' ', false, json::error_handler_t::replace);
  }

  void write(const std::string& text, const Append& append) const {
    const auto append_body = [&](const Append& to) {
      to(text);
      for (const ir::Bytes& data : blobs_)
        data.for_each_piece([&](std::int64_t, std::span<const std::byte> piece) { to(as_text(piece)); });
    };
    RunningDigest body;
    append_body([&](std::string_view piece) { body.add(piece.data(), piece.size()); });
    append(fmt::format("{} {} {} {} {}\n", detail::step_magic, detail::step_version, text.size(), blob_size_,
                       body.text()));
    append_body(append);
  }

  /// Whether the user's code reads optimizer state, which settings alone would recreate too late for that read.
  bool used_left_out_state() const { return used_left_out_; }

private:
  bool is_stored_as_settings(const Objective& objective) const {
    return as_settings_ && std::ranges::all_of(objective.groups, [](const Objective::Group& group) {
             return group.optimizer.settings.has_value();
           });
  }

  std::size_t variable(const ir::VariablePtr& v) {
    used_left_out_ |= left_out_.contains(v);
    const auto [known, is_new] =
        variable_ids_.emplace(std::pair(v->role == ir::Variable::Role::Literal, v->name), variables_.size());
    if (!is_new) return known->second;
    json& item =
        variables_.emplace_back(json{{"name", v->name}, {"role", to_string(v->role)}, {"type", to_string(v->type)}});
    item["shape"] = capacities(v->shape);
    if (v->rate_multiplier != 1) item["rate_multiplier"] = v->rate_multiplier;
    if (v->frozen) item["frozen"] = true;
    if (v->frozen_type) item["frozen_type"] = to_string(*v->frozen_type);
    if (v->source_type != f32) item["source_type"] = to_string(v->source_type);
    if (!v->data.empty()) {
      RunningDigest content;
      v->data.for_each_piece(
          [&](std::int64_t, std::span<const std::byte> piece) { content.add(piece.data(), piece.size()); });
      const auto [stored, is_first] = blob_offsets_.emplace(content.text(), blob_size_);
      if (is_first) blob_size_ += blobs_.emplace_back(v->data).size();
      item["data"] = {stored->second, v->data.size()};
    }
    return known->second;
  }

  json shape(const Shape& dims) const {
    json list = json::array();
    for (const Dim& dim : dims) {
      list.push_back(dim.is_counted() ? json{dim.capacity(), node_ids_.at(dim.count().get()), dim.scale()}
                                      : json(dim.capacity()));
    }
    return list;
  }

  /// Rows of [operation, type, arguments, value], and the rows of the body and the targets.
  void add_expressions(const Node& n, json& item) const {
    ir::ExprMap<std::size_t> ids;
    const auto ids_of = [&](const std::vector<Expr>& list) {
      json result = json::array();
      for (const Expr& e : list) result.push_back(ids.at(e.get()));
      return result;
    };
    for (const Expr& e : ir::postorder(n.expressions())) {
      json row{ir::info(e->op).name, to_string(e->type), ids_of(e->args)};
      // JSON has no infinity or NaN, so a float is stored as its bits.
      if (e->op == ir::Op::Const && is_float(e->type))
        row.push_back(std::bit_cast<std::int64_t>(e->value.real));
      else if (e->op == ir::Op::Read)
        row.push_back(node_ids_.at(e->tensor.get()));
      else if (e->args.empty())
        row.push_back(e->value.integer);
      ids.emplace(e.get(), ids.size());
      item["expressions"].push_back(std::move(row));
    }
    item["results"] = ids_of(n.expressions());
  }

  json describe(const NodePtr& n) {
    json item{{"kind", detail::node_kind_names.at(static_cast<std::size_t>(n->kind))}};
    for (const auto& [capacity, count] : step_.batch_counts) {
      if (count == n) item["capacity"] = capacity;
    }
    if (n->variable) item.update({{"variable", variable(n->variable)}, {"time", n->time}});
    if (n->kind == Node::Kind::Input)
      item.update({{"name", n->name}, {"type", to_string(n->type)}, {"shape", shape(n->shape)}});
    if (n->kind == Node::Kind::Length) item.update({{"name", n->name}, {"capacity", n->capacity}});
    if (n->is_leaf()) return item;
    if (n->kind == Node::Kind::Loop) {
      item["base"] = node_ids_.at(n->base.get());
      for (const auto& [carry, next] : n->links) item["links"].push_back(nodes({carry, next}));
      return item;
    }
    if (!n->name.empty()) item["source"] = ir::without_folder(n->name);
    if (!n->label.empty()) item["label"] = n->label;
    if (n->kind == Node::Kind::Carry) item.update({{"time_axis", n->time_axis}, {"reversed", n->is_reversed}});
    item.update({{"shape", shape(n->shape)}, {"domain", shape(n->domain)}, {"reducer", to_string(n->reducer)}});
    add_expressions(*n, item);
    if (n->base) item["base"] = node_ids_.at(n->base.get());
    if (!n->checks.empty()) item["checks"] = checks(n->checks);
    if (const auto& custom = n->custom_gradient) {
      item["custom_gradient"] = {{"cotangent", node(custom->cotangent)},
                                 {"inputs", nodes(custom->inputs)},
                                 {"gradients", nodes(custom->gradients)}};
    }
    return item;
  }

  std::size_t node(const NodePtr& root) {
    const auto is_stored = [&](const NodePtr& n) { return node_ids_.contains(n.get()); };
    for (const NodePtr& n : ir::everything_under({root}, is_stored)) {
      nodes_.push_back(describe(n));
      node_ids_.emplace(n.get(), nodes_.size() - 1);
    }
    return node_ids_.at(root.get());
  }

  json nodes(const std::vector<NodePtr>& list) {
    json ids = json::array();
    for (const NodePtr& n : list) ids.push_back(node(n));
    return ids;
  }

  json checks(const std::vector<ir::Check>& list) {
    json items = json::array();
    for (const ir::Check& check : list) {
      items.push_back({{"subject", check.subject},
                       {"nodes", nodes(nodes_of(check))},
                       {"inner_extents", check.inner_extents},
                       {"skips", check.skips}});
    }
    return items;
  }

  json writes(const std::vector<Write>& list) {
    json items = json::array();
    for (const Write& write : list) {
      items.push_back({{"time", write.time}, {"variable", variable(write.variable)}, {"value", node(write.value)}});
      if (write.trigger) items.back()["trigger"] = node(write.trigger);
    }
    return items;
  }

  json settings(const Objective& o) {
    json item{{"name", o.name},
              {"time", o.time},
              {"loss", node(o.loss)},
              {"rate", variable(o.rate)},
              {"rate_factor", node(o.rate_factor)},
              {"update_number", node(o.update_number)},
              {"is_update", node(o.is_update)},
              {"clip_norm", o.clip_norm},
              {"accumulate", o.accumulate},
              {"skip_non_finite", o.skip_non_finite},
              {"mean_rows", o.normalization == GradientNormalization::Mean},
              {"state", detail::optimizer_state_names.at(static_cast<std::size_t>(o.state_type))}};
    for (const Objective::Group& group : o.groups) {
      const OptimizerSettings described = group.optimizer.settings.value_or(OptimizerSettings());
      json parameters = json::array();
      for (const ir::VariablePtr& parameter : group.parameters) parameters.push_back(variable(parameter));
      item["groups"].push_back(
          {{"optimizer", described.name}, {"settings", described.values}, {"parameters", parameters}});
    }
    return item;
  }

  json entry(const detail::EntryData& data) {
    json item{
        {"name", data.name}, {"training", data.training}, {"outputs", json::array()}, {"objectives", json::array()}};
    for (const auto& output : data.outputs)
      item["outputs"].push_back({{"name", output.name}, {"value", node(output.value)}});
    std::vector<Write> all_writes = data.writes;
    std::vector<ir::Check> all_checks = data.checks;
    for (const Objective& objective : data.objectives) {
      if (is_stored_as_settings(objective)) {
        item["objectives"].push_back(settings(objective));
      } else {
        all_writes.insert(all_writes.end(), objective.writes.begin(), objective.writes.end());
        all_checks.insert(all_checks.end(), objective.checks.begin(), objective.checks.end());
      }
    }
    item["writes"] = writes(all_writes);
    item["checks"] = checks(all_checks);
    return item;
  }

  const detail::StepData& step_;
  bool as_settings_;
  std::set<ir::VariablePtr> left_out_;
  bool used_left_out_ = false;
  json variables_ = json::array();
  json nodes_ = json::array();
  std::vector<ir::Bytes> blobs_;
  std::int64_t blob_size_ = 0;
  std::map<std::pair<bool, std::string>, std::size_t> variable_ids_;
  std::map<std::string, std::size_t> blob_offsets_;
  ir::NodeMap<std::size_t> node_ids_;
};

void write_step(const Step& step, const Append& append) {
  step.program(); // reports mistakes now, to the step's author
  for (const bool as_settings : {true, false}) {
    Writer writer(step.data(), as_settings);
    const std::string text = writer.describe_step();
    if (!writer.used_left_out_state()) return writer.write(text, append);
  }
}

} // namespace

std::string serialize(const Step& step) {
  std::string bytes;
  write_step(step, [&](std::string_view piece) { bytes += piece; });
  return bytes;
}

void save_step(const Step& step, const std::filesystem::path& path) {
  write_in_pieces(path, [&](const Append& append) { write_step(step, append); });
}

} // namespace halograd
