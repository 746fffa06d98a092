#include <cmath>
#include <utility>

#include "dsl/ops/support.h"
#include "halograd/nn.h"
#include "halograd/scan.h"

namespace halograd {

Tensor checked_lengths(const Tensor& lengths, const Dim& batch, const Dim& steps, std::int64_t least) {
  if (!lengths.defined()) return full({batch}, steps);
  require_integers(lengths, "lengths");
  if (capacities(lengths.shape()) != capacities({batch}))
    fail(fmt::format("the lengths have shape {}, and the batch has {} examples", to_string(lengths.shape()),
                     batch.capacity()));
  // Reading the length's own position makes one that is out of range an error, which names its example.
  const Tensor possible = arange(steps + 1);
  const Tensor checked = compute({batch}, [&](const Index& b) { return possible(lengths(b)); });
  return with_check(checked, ir::length_check("the length of a sequence", min(checked)(), least, steps.capacity()));
}

namespace nn {
namespace {

/// The state after one step, with the hidden one first. It takes the state before, and the gates' products with the
/// input and with the hidden state, each [batch, gates, width].
using Cell = std::function<std::vector<Tensor>(const std::vector<Tensor>& state, const Tensor& from_input,
                                               const Tensor& from_state)>;

struct Kind {
  std::int64_t gates;
  std::size_t states;
  bool adds_products; ///< so the two biases can be added beforehand
  Cell cell;
};

class Recurrence {
public:
  Recurrence(Step& step, const Tensor& x, std::int64_t width, const RecurrentOptions& options, Kind kind)
      : step_(step), width_(width), options_(options), kind_(std::move(kind)), finals_(kind_.states) {
    if (x.rank() != 3) fail(fmt::format("shape {} is not [batch, time, inputs]", to_string(x.shape())));
    if (options.layers < 1) fail(fmt::format("it has {} layers", options.layers));
    if (options.cell.defined() && kind_.states < 2) fail("only an LSTM has a cell");
    if (options.relu && kind_.gates > 1) fail("only nn::rnn can use relu");
    if (options.lengths.defined())
      live_ = unsqueeze(arange(x.dim(1)) < unsqueeze(checked_lengths(options.lengths, x.dim(0), x.dim(1), 1), 1), 2);
  }

  Recurrent run(Tensor x) {
    if (live_.defined()) x = select(live_, x, 0.0);
    for (int layer = 0; layer < options_.layers; ++layer) {
      if (layer > 0 && options_.dropout > 0) x = dropout(step_, x, options_.dropout);
      std::vector<Tensor> outputs{direction(x, layer, false)};
      if (options_.bidirectional) outputs.push_back(direction(x, layer, true));
      x = concat(outputs, 2);
      if (live_.defined()) x = select(live_, x, 0.0);
    }
    return {as_layer(step_, x), stack(finals_[0], 0), kind_.states > 1 ? stack(finals_[1], 0) : Tensor()};
  }

private:
  Tensor first_state(const Tensor& given, const Tensor& x) const {
    const std::int64_t count = std::int64_t{options_.layers} * (options_.bidirectional ? 2 : 1);
    if (!given.defined()) return zeros({x.dim(0), width_}, real_type(x.type()));
    const Tensor all = given.rank() == 2 ? unsqueeze(given, 0) : given;
    if (capacities(all.shape()) != capacities({count, x.dim(0), width_}))
      fail_shapes(x, given, fmt::format("the first state must be [{}, batch, {}]", count, width_));
    return compute({x.dim(0), width_}, [&](const Index& b, const Index& j) {
      return cast(all(finals_[0].size(), b, j), real_type(x.type()));
    });
  }

  Tensor direction(const Tensor& x, int layer, bool is_reversed) {
    const double bound = 1 / std::sqrt(static_cast<double>(width_));
    const auto parameter = [&](const char* name, const Shape& shape) {
      return step_.parameter(fmt::format("{}_l{}{}", name, layer, is_reversed ? "_reverse" : ""), shape,
                             init::uniform(-bound, bound), real_type(x.type()));
    };
    const std::int64_t rows = kind_.gates * width_;
    const Tensor input_weight = parameter("weight_ih", {rows, x.dim(2)});
    const Tensor state_weight = parameter("weight_hh", {rows, width_});
    Tensor input_bias = options_.bias ? parameter("bias_ih", {rows}) : Tensor();
    Tensor state_bias = options_.bias ? parameter("bias_hh", {rows}) : Tensor();
    if (options_.bias && kind_.adds_products) input_bias += std::exchange(state_bias, {});

    std::vector<Tensor> initial{first_state(options_.hidden, x)};
    if (kind_.states > 1) initial.push_back(first_state(options_.cell, x));
    std::vector<Tensor> inputs{halograd::linear(x, input_weight, input_bias)};
    if (live_.defined()) inputs.push_back(live_);
    const auto advance = [&](const std::vector<Tensor>& state, const std::vector<Tensor>& now) {
      const auto by_gate = [&](const Tensor& all) { return reshape(all, {x.dim(0), kind_.gates, width_}); };
      std::vector<Tensor> next =
          kind_.cell(state, by_gate(now[0]), by_gate(halograd::linear(state[0], state_weight, state_bias)));
      for (std::size_t i = 0; live_.defined() && i < next.size(); ++i) next[i] = select(now[1], next[i], state[i]);
      return Scanned{next, {next[0]}};
    };
    const Scanned all = scan(initial, inputs, advance, {.axis = 1, .reverse = is_reversed});
    for (std::size_t i = 0; i < kind_.states; ++i) finals_[i].push_back(all.carries[i]);
    return all.outputs[0];
  }

  Step& step_;
  std::int64_t width_;
  const RecurrentOptions& options_;
  Kind kind_;
  Tensor live_;                             ///< [batch, time, 1], if the examples have lengths
  std::vector<std::vector<Tensor>> finals_; ///< for each kind of state, of the directions so far
};

std::vector<Tensor> lstm_cell(const std::vector<Tensor>& state, const Tensor& from_input, const Tensor& from_state) {
  const Tensor gates = from_input + from_state;
  const Tensor cell = sigmoid(pick(gates, 1, 1)) * state[1] + sigmoid(pick(gates, 1, 0)) * tanh(pick(gates, 1, 2));
  return {sigmoid(pick(gates, 1, 3)) * tanh(cell), cell};
}

std::vector<Tensor> gru_cell(const std::vector<Tensor>& state, const Tensor& from_input, const Tensor& from_state) {
  const Tensor reset = sigmoid(pick(from_input, 1, 0) + pick(from_state, 1, 0));
  const Tensor keep = sigmoid(pick(from_input, 1, 1) + pick(from_state, 1, 1));
  const Tensor candidate = tanh(pick(from_input, 1, 2) + reset * pick(from_state, 1, 2));
  return {candidate + keep * (state[0] - candidate)};
}

} // namespace

Recurrent lstm(Step& step, std::string_view name, const Tensor& x, std::int64_t width, const RecurrentOptions& options,
               Location where) {
  const OperatorScope operator_scope("nn::lstm", where);
  const Scope scope = step.scope(name);
  return Recurrence(step, x, width, options, {4, 2, true, lstm_cell}).run(x);
}

Recurrent gru(Step& step, std::string_view name, const Tensor& x, std::int64_t width, const RecurrentOptions& options,
              Location where) {
  const OperatorScope operator_scope("nn::gru", where);
  const Scope scope = step.scope(name);
  return Recurrence(step, x, width, options, {3, 1, false, gru_cell}).run(x);
}

Recurrent rnn(Step& step, std::string_view name, const Tensor& x, std::int64_t width, const RecurrentOptions& options,
              Location where) {
  const OperatorScope operator_scope("nn::rnn", where);
  const Scope scope = step.scope(name);
  const auto cell = [&](const std::vector<Tensor>&, const Tensor& from_input, const Tensor& from_state) {
    const Tensor total = pick(from_input + from_state, 1, 0);
    return std::vector{options.relu ? relu(total) : tanh(total)};
  };
  return Recurrence(step, x, width, options, {1, 1, true, cell}).run(x);
}

} // namespace nn
} // namespace halograd
