// Walks a file's operators, and adds each to a step.

#include <algorithm>
#include <set>

#include "dsl/import/tflite/operators.h"
#include "dsl/import/tflite/structure.h"
#include "dsl/step/step_data.h"

#include "halograd/ir/node.h"

namespace halograd::detail {
namespace {

using WeightUse = AppliedModel::Weight;

/// For each tensor, whether it is a softmax, or rearranges, picks from or averages softmaxes.
std::vector<bool> made_of_softmaxes(const ModelGraph& graph) {
  const Structure s(graph);
  std::vector<bool> found(graph.producers.size());
  for (int op = 0; op < s.size(); ++op) {
    const auto has = [&](std::int64_t tensor) { return tensor >= 0 && found[tensor]; };
    const Numbers& inputs = graph.operators[op].inputs;
    const auto scaled = s.is(op, {"MUL", "DIV"}) ? s.with_constant(op) : std::nullopt;
    const bool is_averaged = scaled && has(s.output(scaled->other)) && s.contents(scaled->constant).is_uniform() &&
                             s.contents(scaled->constant).least > 0;
    const bool picks = s.moves(op) || s.is(op, {"MEAN", "AVERAGE_POOL_2D", "SLICE", "STRIDED_SLICE", "RESIZE_BILINEAR",
                                                "RESIZE_NEAREST_NEIGHBOR"});
    const bool joins = s.is(op, {"ADD", "ADD_N", "PACK", "CONCATENATION"});
    const bool is_one = s.is(op, {"SOFTMAX"}) || is_averaged || (picks && has(s.input(op, 0))) ||
                        (joins && std::ranges::all_of(inputs, has));
    if (is_one && s.output(op) >= 0) found[s.output(op)] = true;
  }
  return found;
}

class Walker : public Call {
public:
  Walker(const ModelGraph& graph, std::int64_t rows, Step& step, Constants constants, const ImportOptions& options)
      : graph_(graph), rows_(rows), step_(step), constants_(constants), options_(options), budget_(graph) {}

  AppliedModel run(const std::vector<Tensor>& inputs, const Numbers& outputs) {
    const std::vector<int> operators = needed_operators(graph_, outputs);
    require_support(graph_, operators);
    plan_ = plan_weights(graph_);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const bool has_own_batch_axis = std::ssize(graph_.shape_of(graph_.inputs[i])) == inputs[i].rank();
      values_[graph_.inputs[i]] = has_own_batch_axis ? unsqueeze(inputs[i], 1) : inputs[i];
    }
    for (const int number : operators) add(number);
    const std::vector<bool> probabilities = made_of_softmaxes(graph_);
    for (const std::int64_t index : outputs) {
      const Tensor y = value_of(index);
      Shape shape = with(y.shape(), 0, batch_of(inputs));
      if (y.rank() > 1 && y.dim(1) == 1) shape = without(shape, 1);
      result_.outputs.push_back(broadcast_to(with_example_shape(y, part(shape, 1)), shape));
      const Tensor logits = logits_of(index);
      const bool fits =
          logits.defined() && logits.dim(0) == shape[0] && shape.size() > 1 && logits.dim(-1) == shape.back();
      // The softmax of the logarithms of probabilities gives those probabilities back.
      result_.logits.push_back(fits                   ? reshape(logits, shape)
                               : probabilities[index] ? log(maximum(result_.outputs.back(), 1e-30))
                                                      : Tensor());
    }
    return std::move(result_);
  }

  int input_count() const override { return static_cast<int>(op_->inputs.size()); }
  bool has(int input) const override { return weights_.contains(input) || is_in_file(input); }

  bool is_state(int input) const override {
    return is_in_file(input) && graph_.tensor(op_->inputs[input]).is_variable() != 0 &&
           !values_.contains(op_->inputs[input]);
  }

  Tensor input(int input) const override {
    if (!has(input)) fail(fmt::format("it lacks its input {}", input));
    return weights_.contains(input) ? unsqueeze(weights_.at(input), 0) : value_of(op_->inputs[input]);
  }

  Tensor fixed(int number) const override {
    if (weights_.contains(number)) return weights_.at(number);
    const Tensor x = input(number);
    if (x.dim(0) != 1) fail(fmt::format("its input {} must not depend on the model's inputs", number));
    return squeeze(x, 0);
  }

  Numbers integers(int number) const override {
    // An empty list, such as the shape of a scalar, can be no tensor here.
    const auto* shape = is_in_file(number) ? graph_.tensor(op_->inputs[number]).shape() : nullptr;
    if (size_of(shape) == 1 && shape->Get(0) == 0) return {};
    const Tensor x = input(number);
    const bool is_known = x.dim(0) == 1 && element_count(x.shape()) <= most_operands;
    Numbers values;
    for (const Expr& element : is_known ? folder_.formulas(x) : std::vector<Expr>()) {
      if (element->op == ir::Op::Const) values.push_back(element->value.integer);
    }
    if (std::ssize(values) != element_count(x.shape()))
      fail("a shape, an axis or a bound depends on the data, or on too much");
    require_integers(x, "shapes, axes and bounds");
    return values;
  }

  Tensor apply(std::string_view name, std::vector<operators::Value> inputs,
               operators::Attributes attributes) const override {
    const operators::Value result =
        operators::apply_operator(name, {step_, folder_, std::move(inputs), std::move(attributes)}).at(0);
    if (result.kind != operators::Value::Kind::Dense) fail("its result is empty");
    return result.tensor;
  }

  Shape declared_shape() const override {
    const Shape shape = graph_.shape_of(op_->outputs[0]);
    return !shape.empty() && shape[0].divisible_by(rows_) ? with(shape, 0, shape[0].over(rows_)) : shape;
  }
  DType declared_type() const override { return graph_.type_of(op_->outputs[0]); }
  int output_count() const override { return static_cast<int>(op_->outputs.size()); }
  std::int64_t rows() const override { return rows_; }

private:
  bool is_in_file(int input) const { return input < input_count() && op_->inputs[input] >= 0; }

  /// If a gain or a bias is applied after an operator, its fused activation comes after those.
  std::int8_t deferred_activation() const {
    const bool is_followed = weights_.contains(WeightUse::gain_after) || weights_.contains(WeightUse::bias_after);
    return is_followed ? graph_.activation_of(*op_) : std::int8_t{0};
  }

  const void* options_table(schema::Options kind) const override {
    static const flatbuffers::DetachedBuffer empty = [] {
      flatbuffers::FlatBufferBuilder builder;
      builder.Finish(schema::CreateOpaque(builder));
      return builder.Release();
    }();
    const bool is_given = kind != schema::Options::NONE && op_->table->options_type() == kind &&
                          op_->table->options() != nullptr && deferred_activation() == 0;
    return is_given ? op_->table->options() : flatbuffers::GetRoot<schema::Opaque>(empty.data());
  }

  void add(int number) {
    op_ = &graph_.operators[number];
    try {
      weights_.clear();
      for (const PlannedWeight& weight : plan_[number]) declare(number, weight);
      const std::vector<Tensor> results = rule_for(op_->code)->apply(*this).tensors;
      if (results.size() != op_->outputs.size())
        fail(fmt::format("it has {} outputs, and needs {}", op_->outputs.size(), results.size()));
      for (std::size_t i = 0; i < results.size(); ++i) keep(op_->outputs[i], with_weights_after(results[i]));
    } catch (const Error& error) {
      std::string_view cause = error.what();
      if (cause.starts_with(OperatorScope::current() + ": ")) cause.remove_prefix(OperatorScope::current().size() + 2);
      fail(fmt::format("operator {} ({}): {}", number, graph_.name_of(*op_), cause));
    }
  }

  /// The name of a use, before any number. A checkpoint may lack names that end in ".added_bias" or ".added_gain".
  std::string name_for(const PlannedWeight& weight, bool is_scalar) const {
    if (weight.named_after < 0) {
      // Older checkpoints hold no variable for a lone number in an ADD, so its name is one that they may lack.
      return graph_.name_of(op_->inputs[weight.input]) + (is_scalar ? ".added_bias" : "");
    }
    const auto layer = variable_names_.find(weight.named_after);
    return (layer != variable_names_.end() ? layer->second : graph_.name_of(weight.named_after)) +
           (weight.input == WeightUse::gain_after ? ".added_gain" : ".added_bias");
  }

  Tensor new_variable(const std::string& name, const PlannedWeight& weight, const Shape& added_shape) {
    const bool is_added = !added_shape.empty();
    const double neutral = weight.input == WeightUse::gain_after ? 1 : 0;
    const std::int64_t index = is_added ? -1 : graph_.stored_as(op_->inputs[weight.input]);
    if (!is_added && graph_.is_quantized(index) && graph_.shape_of(index).size() > 1) {
      budget_.spend(index);
      return declare_quantized(step_, name, graph_.quantized(index));
    }
    const Tensor first = is_added ? full(added_shape, neutral) : stored(index);
    const bool trains = is_added ? options_.trains_added : weight.trains || constants_ == Constants::Trained;
    if (!trains) return step_.constant(name, first);
    Tensor parameter = step_.parameter(name, first.shape(), [&](const Shape&, const Tensor&) { return Tensor(first); });
    if (is_added) return parameter;
    ir::Variable& variable = *step_.data().variable_of(parameter);
    variable.source_type = graph_.tensor(index).type() == f16_type ? f16 : f32;
    // Training would fill in the zeros, or leave the values that the codes can have.
    variable.frozen = graph_.tensor(index).sparsity() != nullptr || graph_.is_quantized(index);
    return parameter;
  }

  void declare(int number, const PlannedWeight& weight) {
    const std::int64_t tensor = weight.named_after < 0 ? op_->inputs[weight.input] : -1;
    const bool is_scalar =
        tensor >= 0 && !weight.is_declared && element_count(graph_.shape_of(graph_.stored_as(tensor))) == 1;
    if (is_scalar && !weight.trains) return;
    // A tied use takes a name too, so that tying weights changes no other variable's name.
    const std::string wanted = name_for(weight, is_scalar);
    std::string name = wanted;
    while (!names_.insert(name).second)
      name = fmt::format("{}_{}", wanted, ++suffixes_.try_emplace(wanted, 1).first->second);
    const Shape added_shape(weight.added_shape.begin(), weight.added_shape.end());
    if (!options_.ties || !tied_.contains(weight.tie))
      tied_[weight.tie] = {new_variable(name, weight, added_shape), name};
    const auto& [variable, own_name] = tied_.at(weight.tie);
    if (tensor >= 0) variable_names_[tensor] = own_name;
    weights_[weight.input] = variable;
    const ir::Variable& declared = *variable.node()->variable;
    if (declared.formula) return; // it stays in the file as it is
    result_.weights.push_back(
        {number, weight.input, declared.name, declared.role != ir::Variable::Role::Parameter, added_shape, name});
  }

  Tensor with_weights_after(Tensor y) const {
    for (const int place : {WeightUse::gain_after, WeightUse::bias_after}) {
      if (!weights_.contains(place)) continue;
      const Tensor weight = broadcast_to(weights_.at(place), y.shape());
      y = place == WeightUse::gain_after ? y * weight : y + weight;
    }
    return activated(y, deferred_activation());
  }

  void keep(std::int64_t index, const Tensor& value) {
    const Shape example = part(value.shape(), 1);
    if (example.size() > most_model_rank || element_count(example) > most_example_elements)
      fail(fmt::format("its output's shape {} is past the limit of {} axes and 2^28 elements", to_string(example),
                       most_model_rank));
    // The rows must stay the slowest part of the first axis.
    if (rows_ > 1 && value.dim(0) != 1)
      mixes_rows_if(example.empty() || graph_.shape_of(index) != with(example, 0, example[0].times(rows_)));
    values_[index] = named(value, graph_.name_of(index));
  }

  Tensor stored(std::int64_t index) const {
    const Shape shape = graph_.shape_of(index);
    budget_.spend(index);
    return graph_.holds_floats(index) ? constant(shape, graph_.floats_of(index))
                                      : constant(shape, graph_.type_of(index), graph_.data_of(index));
  }

  Tensor value_of(std::int64_t index) const {
    if (!values_.contains(index)) {
      if (graph_.data_of(graph_.stored_as(index)).empty())
        fail(fmt::format("'{}' is no input, constant or output of an earlier operator", graph_.name_of(index)));
      values_[index] = unsqueeze(stored(graph_.stored_as(index)), 0);
    }
    return values_.at(index);
  }

  /// What the tensor is the softmax of, if only reshaping comes after that.
  Tensor logits_of(std::int64_t index) {
    for (std::size_t steps = 0; graph_.producers[index] >= 0 && steps < graph_.operators.size(); ++steps) {
      op_ = &graph_.operators[graph_.producers[index]];
      const std::string name = graph_.name_of(*op_);
      if (name == "SOFTMAX")
        return value_of(op_->inputs[0]) * options<schema::RealOptions>(schema::Options::Softmax).value();
      if (name != "RESHAPE" && name != "SQUEEZE") break;
      index = op_->inputs[0];
    }
    return {};
  }

  const ModelGraph& graph_;
  std::int64_t rows_;
  Step& step_;
  Constants constants_;
  ImportOptions options_;
  mutable CopyBudget budget_;
  mutable operators::Folder folder_;
  std::vector<std::vector<PlannedWeight>> plan_;
  std::map<int, std::pair<Tensor, std::string>> tied_; ///< each variable, and its name without the scope
  std::set<std::string> names_;                        ///< of the uses so far
  std::map<std::string, int> suffixes_;                ///< the last number that each name was given
  std::map<std::int64_t, std::string> variable_names_; ///< for a tensor, of the variable at its latest use
  mutable std::map<std::int64_t, Tensor> values_;
  const ModelGraph::Operator* op_ = nullptr;
  std::map<int, Tensor> weights_; ///< the weights of the operator being applied
  AppliedModel result_;
};

} // namespace

AppliedModel apply_graph(const ModelGraph& graph, std::int64_t rows, Step& step, const std::vector<Tensor>& inputs,
                         const Numbers& outputs, Constants constants, const ImportOptions& options) {
  return Walker(graph, rows, step, constants, options).run(inputs, outputs);
}

} // namespace halograd::detail
