// Recurrent layers that a file holds as one operator.

#include "dsl/import/tflite/operators.h"
#include "halograd/scan.h"

namespace halograd::detail {
namespace {

using Tensors = std::vector<Tensor>;

Tensor if_given(const Call& call, int input) { return call.has(input) ? call.fixed(input) : Tensor(); }

Tensor clipped(const Tensor& x, double limit) { return limit > 0 ? minimum(maximum(x, -limit), limit) : x; }

/// circle's layer, as ONE runs it: inputs 1 and 2 are for the sequence, and 3 and 4 for the state. Its gates are in the
/// order update, reset and new, and the reset comes after the product.
Results gru(const Call& call) {
  const Tensor given = call.input(0);
  call.mixes_rows_if(true);
  if (given.rank() != 4 || (given.dim(1) != 1 && given.dim(2) != 1)) fail("its input is not one sequence");
  const Tensor from_inputs = linear(with_example_shape(given, {-1, given.dim(3)}), call.fixed(1), if_given(call, 2));
  const Tensor start = with_example_shape(call.input(5), {-1});
  const auto advance = [&](const Tensors& state, const Tensors& now) {
    const Tensors x = chunk(now[0], 3, 1);
    const Tensors h = chunk(linear(state[0], call.fixed(3), if_given(call, 4)), 3, 1);
    const Tensor update = sigmoid(x[0] + h[0]);
    const Tensor next = update * state[0] + (1 - update) * tanh(x[2] + sigmoid(x[1] + h[1]) * h[2]);
    return Scanned{{next}, {next}};
  };
  const Scanned all =
      scan({broadcast_to(start, {batch_of({given, start}), start.dim(1)})}, {from_inputs}, advance, {.axis = 1});
  const Shape shape = call.declared_shape();
  return with_example_shape(element_count(shape) == start.dim(1).capacity() ? all.carries[0] : all.outputs[0], shape);
}

/// TensorFlow Lite's layer. Each kind of weight has an input for each gate, in the order input, forget, cell, output.
/// Without an input gate, that is 1 less the forget gate.
class Lstm {
public:
  static constexpr int input_weights = 1;
  static constexpr int state_weights = 5;
  static constexpr int peepholes = 9; ///< the cell gate has none
  static constexpr int biases = 12;
  static constexpr int projection = 16; ///< then its bias
  static constexpr int states = 18;     ///< the output, then the cell
  static constexpr int norm_gains = 20;

  explicit Lstm(const Call& call) : call_(call), options_(call.options<schema::LstmOptions>(schema::Options::Lstm)) {}

  Tensor run() const {
    const Tensor x = call_.input(0);
    const bool is_time_major = options_.time_major() != 0;
    call_.mixes_rows_if(is_time_major);
    if (x.rank() != 4) fail("its input must have three axes");
    if (options_.diagonal() != 0) fail("diagonal recurrent weights are not supported");
    const Shape rows{x.dim(0), x.dim(is_time_major ? 2 : 1)};
    const Tensor recurrent = call_.fixed(state_weights + 3);
    Tensors from_inputs;
    for (int gate = first_gate(); gate < 4; ++gate) from_inputs.push_back(linear(x, call_.fixed(input_weights + gate)));
    return scan({start(states, joined(rows, {recurrent.dim(-1)})), start(states + 1, joined(rows, {recurrent.dim(0)}))},
                from_inputs, std::bind_front(&Lstm::advance, this), {.axis = is_time_major ? 1 : 2})
        .outputs[0];
  }

private:
  int first_gate() const { return call_.has(input_weights) ? 0 : 1; }

  Tensor start(int input, const Shape& shape) const {
    if (call_.is_state(input)) return zeros(shape);
    return broadcast_to(with_example_shape(call_.input(input), part(shape, 1)), shape);
  }

  Scanned advance(const Tensors& state, const Tensors& from_inputs) const {
    const auto total = [&](int gate, const Tensor& cell) {
      Tensor sum = from_inputs[gate - first_gate()] + linear(state[0], call_.fixed(state_weights + gate));
      if (const int peephole = peepholes + std::min(gate, 2); gate != 2 && call_.has(peephole))
        sum += cell * call_.fixed(peephole);
      if (call_.has(norm_gains + gate)) sum = layer_norm(sum, call_.fixed(norm_gains + gate), {}, 1e-8);
      return sum + call_.fixed(biases + gate);
    };
    const Tensor forget = sigmoid(total(1, state[1]));
    const Tensor admit = first_gate() == 0 ? sigmoid(total(0, state[1])) : 1 - forget;
    const Tensor cell =
        clipped(forget * state[1] + admit * activated(total(2, {}), options_.activation()), options_.cell_clip());
    Tensor output = sigmoid(total(3, cell)) * activated(cell, options_.activation());
    if (call_.has(projection)) {
      output =
          clipped(linear(output, call_.fixed(projection), if_given(call_, projection + 1)), options_.projection_clip());
    }
    return {{output, cell}, {output}};
  }

  const Call& call_;
  const schema::LstmOptions& options_;
};

} // namespace

std::vector<OperatorRule> recurrent_rules() {
  return {{"GRU", gru, {1, 2, 3, 4}, {{2, 1}, {4, 3}}},
          {"UNIDIRECTIONAL_SEQUENCE_LSTM",
           [](const Call& call) { return Lstm(call).run(); },
           {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 20, 21, 22, 23}}};
}

} // namespace halograd::detail
