// RNN, GRU and LSTM. Their inputs are the sequence, the two weights, the biases, the lengths and the first states.

#include "dsl/import/operators/table.h"
#include "halograd/scan.h"

namespace halograd::operators {
namespace {

using Activation = std::function<Tensor(const Tensor&)>;

/// Each direction's activations in turn. They take their settings from two lists that they all share.
std::vector<Activation> activations_of(const Call& call, const std::vector<std::string>& usual, int directions) {
  const auto attribute = [&](const char* name) { return call.has(name) ? call.attributes.at(name) : Attribute(); };
  std::vector<std::string> names = call.has("activations") ? attribute("activations").texts : joined(usual, usual);
  if (names.size() < usual.size() * directions) fail("it has too few activations");
  names.resize(usual.size() * directions);
  std::array<std::vector<double>, 2> settings = {attribute("activation_alpha").reals,
                                                 attribute("activation_beta").reals};
  const std::map<std::string, int> setting_counts = {
      {"Relu", 0},       {"Tanh", 0},      {"Sigmoid", 0},         {"Softsign", 0},
      {"Softplus", 0},   {"LeakyRelu", 1}, {"ThresholdedRelu", 1}, {"Elu", 1},
      {"HardSigmoid", 2}};
  std::vector<Activation> all;
  for (const std::string& name : names) {
    if (!setting_counts.contains(name)) fail(fmt::format("its activation '{}' is not supported", name));
    Attributes own;
    for (int i = 0; i < setting_counts.at(name) && !settings.at(i).empty(); ++i) {
      own[i == 0 ? "alpha" : "beta"] = settings.at(i).front();
      settings.at(i).erase(settings.at(i).begin());
    }
    all.emplace_back([&call, name, own](const Tensor& x) {
      return apply_operator(name, {call.step, call.folder, {x}, own})[0].tensor;
    });
  }
  return all;
}

/// One direction of a layer.
struct Direction {
  const Call& call;
  int number;
  std::int64_t width;
  std::span<const Activation> activations;

  Tensor weight(int input) const { return call.has(input) ? pick(call.input(input), 0, number) : Tensor(); }
  /// Gates `begin` up to `end` of a weight or a bias.
  Tensor gates(const Tensor& all, int begin, int end) const {
    return all.defined() ? slice(all, 0, begin * width, end * width) : all;
  }
  Tensor by_gate(const Tensor& x) const { return reshape(x, {x.dim(0), -1, width}); }
  Tensor activated(int which, const Tensor& x) const {
    const double limit = call.real("clip", 0);
    return activations[which](limit > 0 ? clamp(x, -limit, limit) : x);
  }
};

/// The next states, with the hidden one first, from those before and the input's products [batch, gates, width].
using Cell = Tensors (*)(const Direction&, const Tensors& state, const Tensor& from_input);

Tensors plain_cell(const Direction& d, const Tensors& state, const Tensor& from_input) {
  return {d.activated(0, pick(from_input, 1, 0) + linear(state[0], d.weight(2)))};
}

/// The gates are update, reset and new.
Tensors gru_cell(const Direction& d, const Tensors& state, const Tensor& from_input) {
  const bool resets_last = d.call.flag("linear_before_reset");
  const Tensor from_state = d.by_gate(
      linear(state[0], d.gates(d.weight(2), 0, resets_last ? 3 : 2), d.gates(d.weight(3), 3, resets_last ? 6 : 5)));
  const Tensor keep = d.activated(0, pick(from_input, 1, 0) + pick(from_state, 1, 0));
  const Tensor reset = d.activated(0, pick(from_input, 1, 1) + pick(from_state, 1, 1));
  const Tensor recalled = resets_last
                              ? reset * pick(from_state, 1, 2)
                              : linear(reset * state[0], d.gates(d.weight(2), 2, 3), d.gates(d.weight(3), 5, 6));
  const Tensor candidate = d.activated(1, pick(from_input, 1, 2) + recalled);
  return {candidate + keep * (state[0] - candidate)};
}

/// The gates are input, output, forget and cell.
Tensors lstm_cell(const Direction& d, const Tensors& state, const Tensor& from_input) {
  const Tensor all = from_input + d.by_gate(linear(state[0], d.weight(2)));
  const auto gate = [&](int number, const Tensor& cell) {
    return d.activated(0, d.call.has(7) ? pick(all, 1, number) + d.gates(d.weight(7), number, number + 1) * cell
                                        : pick(all, 1, number));
  };
  const Tensor admit = gate(0, state[1]);
  const Tensor cell = (d.call.flag("input_forget") ? 1 - admit : gate(2, state[1])) * state[1] +
                      admit * d.activated(1, pick(all, 1, 3));
  return {gate(1, cell) * d.activations[2](cell), cell};
}

struct Layer {
  Cell cell;
  int gates;
  int states;
  std::vector<std::string> activations;

  /// `x` is [batch, time, inputs], and `live` says which of its steps count.
  Scanned run(const Direction& d, const Tensor& x, const Tensor& live, bool is_reversed) const {
    Tensors initial;
    for (int input = 5; input < 5 + states; ++input) {
      const Shape shape = {x.dim(0), d.width};
      initial.push_back(d.call.has(input)
                            ? broadcast_to(pick(d.call.input(input), d.call.flag("layout") ? 1 : 0, d.number), shape)
                            : zeros(shape));
    }
    Tensor bias = d.gates(d.weight(3), 0, gates);
    if (bias.defined() && cell != gru_cell) bias = bias + d.gates(d.weight(3), gates, 2 * gates);
    Tensors inputs = {linear(x, d.weight(1), bias)};
    if (live.defined()) inputs.push_back(live);
    const auto advance = [&](const Tensors& state, const Tensors& now) {
      Tensors next = cell(d, state, d.by_gate(now[0]));
      for (std::size_t i = 0; live.defined() && i < next.size(); ++i) next[i] = select(now[1], next[i], state[i]);
      return Scanned{next, {next[0]}};
    };
    return scan(initial, inputs, advance, {.axis = 1, .reverse = is_reversed});
  }

  Results operator()(const Call& call) const {
    for (const int input : {0, 1, 2}) require_rank(call.input(input), 3, 3);
    const bool is_batch_first = call.flag("layout");
    Tensor x = is_batch_first ? call.input(0) : transpose(call.input(0), 0, 1);
    const std::string way = call.choice("direction", {"forward", "reverse", "bidirectional"});
    const int directions = way == "bidirectional" ? 2 : 1;
    const std::vector<Activation> all = activations_of(call, activations, directions);
    Tensor live;
    if (call.has(4)) {
      live = unsqueeze(arange(x.dim(1)) < unsqueeze(checked_lengths(call.input(4), x.dim(0), x.dim(1), 0), 1), 2);
      x = select(live, x, 0.0);
    }
    std::vector<Tensors> results(1 + states);
    for (int number = 0; number < directions; ++number) {
      const Direction d{call, number, call.input(2).dim(2).capacity(),
                        std::span(all).subspan(number * activations.size())};
      const Scanned one = run(d, x, live, number == 1 || way == "reverse");
      results[0].push_back(live.defined() ? select(live, one.outputs[0], 0.0) : one.outputs[0]);
      for (int i = 0; i < states; ++i) results[1 + i].push_back(one.carries[i]);
    }
    const Tensor y = stack(results[0], 2);
    Tensors outputs = {is_batch_first ? y : permute(y, {1, 2, 0, 3})};
    for (int i = 0; i < states; ++i) outputs.push_back(stack(results[1 + i], is_batch_first ? 1 : 0));
    return outputs;
  }
};

} // namespace

Rules recurrent_rules() {
  return {{"RNN", Layer{plain_cell, 1, 1, {"Tanh"}}, {1, 2, 3}},
          {"GRU", Layer{gru_cell, 3, 1, {"Sigmoid", "Tanh"}}, {1, 2, 3}},
          {"LSTM", Layer{lstm_cell, 4, 2, {"Sigmoid", "Tanh", "Tanh"}}, {1, 2, 3, 7}}};
}

} // namespace halograd::operators
