// Undoes what converters do to variables. They write biases and gains as constants of ADD and MUL, leave out those that
// are still all 0 or all 1, and merge equal constants whether they were one variable or several.

#include <algorithm>
#include <set>

#include "dsl/import/tflite/operators.h"
#include "dsl/import/tflite/structure.h"

namespace halograd::detail {
namespace {

using Weight = AppliedModel::Weight;

/// A layer here is an operator with a constant matrix, filter or table, which is its kernel.
class WeightPlanner {
public:
  explicit WeightPlanner(const ModelGraph& graph)
      : s_(graph), plan_(s_.size()), kernels_(s_.size()), before_(s_.size(), -1), after_(s_.size(), -1) {}

  std::vector<std::vector<PlannedWeight>> run() {
    for (int op = 0; op < s_.size(); ++op) list_constants(op);
    find_neighbouring_layers();
    for (int op = 0; op < s_.size(); ++op) {
      if (s_.is(op, {"ADD"})) judge_addition(op);
    }
    for (const Norm& norm : find_norms(s_)) complete_norm(norm);
    for (int op = 0; op < s_.size(); ++op) complete_layer(op);
    tie_uses();
    return std::move(plan_);
  }

private:
  const OperatorRule& rule_of(int op) const {
    static const OperatorRule unknown;
    const OperatorRule* rule = rule_for(s_.graph.operators[op].code);
    return rule != nullptr ? *rule : unknown;
  }

  PlannedWeight& at(InputSlot slot) { return *std::ranges::find(plan_[slot.op], slot.input, &PlannedWeight::input); }

  void list_constants(int op) {
    const std::vector<int>& weights = rule_of(op).weights;
    for (int input = 0; input < std::ssize(s_.graph.operators[op].inputs); ++input) {
      if (s_.stored({op, input}) >= 0)
        plan_[op].push_back({.input = input, .is_declared = std::ranges::count(weights, input) > 0});
    }
    for (const int input : weights) {
      const std::optional<InputSlot> slot = s_.constant_behind({op, input});
      if (!slot) continue;
      at(*slot).trains = true;
      if (s_.extents(s_.input(op, input)).size() < 2 || s_.is(op, {"PRELU", "INSTANCE_NORM", "RMS_NORM"})) continue;
      kernel_slots_.insert(*slot);
      if (!kernels_[op]) kernels_[op] = slot;
    }
  }

  void find_neighbouring_layers() {
    for (int op = 0; op < s_.size(); ++op) {
      for (const InputSlot& user : s_.users(op)) {
        if (user.op >= 0) before_[user.op] = std::max(before_[user.op], kernels_[op] ? op : before_[op]);
      }
    }
    for (int op = s_.size() - 1; op >= 0; --op) {
      for (const InputSlot& user : s_.users(op)) {
        const int layer = user.op < 0 || kernels_[user.op] ? user.op : after_[user.op];
        if (layer >= 0 && (after_[op] < 0 || layer < after_[op])) after_[op] = layer;
      }
    }
  }

  /// The biases that a layer has room for. A product with a constant matrix has room only after it.
  std::vector<OperatorRule::Bias> biases_of(int op) const {
    if (!kernels_[op]) return {};
    if (!s_.is(op, {"BATCH_MATMUL"})) return rule_of(op).biases;
    if (s_.constant_behind({op, 0})) return {};
    const auto* options = s_.graph.operators[op].table->options_as_BatchMatmul();
    return {{Weight::bias_after, 1, options != nullptr && options->second() != 0 ? -2 : -1}};
  }

  /// 0 unless its kernel is a constant.
  std::int64_t length_of(int op, const OperatorRule::Bias& bias) const {
    const Numbers shape = s_.extents(s_.input(op, bias.kernel));
    if (shape.size() < 2 || !s_.constant_behind({op, bias.kernel})) return 0;
    return shape[bias.axis < 0 ? std::ssize(shape) + bias.axis : bias.axis];
  }

  /// The layers whose results reach `op`'s by rearranging and adding alone.
  std::vector<int> layers_summed_in(int op, int reach = Structure::reach) const {
    if (op < 0 || reach == 0 || s_.graph.activation_of(s_.graph.operators[op]) != 0) return {};
    if (kernels_[op]) return {op};
    if (s_.moves(op)) return layers_summed_in(s_.source(op, 0), reach - 1);
    if (!s_.is(op, {"ADD"}) || s_.with_constant(op)) return {};
    return joined(layers_summed_in(s_.source(op, 0), reach / 2), layers_summed_in(s_.source(op, 1), reach / 2));
  }

  bool feeds_softmax(int op) const {
    for (int steps = 0; steps < Structure::reach; ++steps) {
      op = s_.sole_user(op);
      if (!s_.moves(op) && !s_.is(op, {"ADD", "MUL", "DIV", "SELECT", "SELECT_V2"})) break;
    }
    return s_.is(op, {"SOFTMAX", "LOG_SOFTMAX"});
  }

  /// Whether the constant is the layer's bias. If so, the layer's own all-zero bias is only a placeholder.
  bool adopt_as_bias(int layer, const Contents& added) {
    const std::vector<OperatorRule::Bias> biases = biases_of(layer);
    if (biases.size() != 1 || length_of(layer, biases[0]) != added.count) return false;
    const std::optional<InputSlot> own =
        biases[0].input >= 0 ? s_.constant_behind({layer, biases[0].input}) : std::nullopt;
    if (own && !s_.contents(*own).is_all(0)) return added.count > 1;
    if (own) at(*own).trains = false;
    biased_.insert(layer);
    return true;
  }

  void judge_addition(int op) {
    const std::optional<Structure::WithConstant> operands = s_.with_constant(op);
    if (!operands || s_.contents(operands->constant).is_mask) return;
    const Contents& added = s_.contents(operands->constant);
    bool is_bias = false;
    for (const int layer : layers_summed_in(operands->other)) is_bias = adopt_as_bias(layer, added) || is_bias;
    // Between two layers the constant is a table of positions or a batch norm's offset. Before the first layer and
    // after the last it converts the data's units, and before a softmax it is an attention mask.
    const bool is_learned = before_[op] >= 0 && after_[op] >= 0 && added.count > 1 && !added.is_sinusoid &&
                            (!added.is_uniform() || added.is_all(0)) && !feeds_softmax(op);
    if (is_bias || is_learned) at(operands->constant).trains = true;
    const auto scaled =
        is_learned && s_.is(operands->other, {"MUL"}) ? s_.with_constant(operands->other) : std::nullopt;
    if (!scaled) return;
    const Contents& gain = s_.contents(scaled->constant);
    if (gain.count == added.count && !gain.is_mask && !gain.is_uniform()) at(scaled->constant).trains = true;
  }

  /// Whether only dense layers take the result. Their weights can learn whatever a gain or an offset before them could.
  bool is_absorbed(int op, int reach = Structure::reach) const {
    if (reach == 0 || s_.graph.activation_of(s_.graph.operators[op]) != 0) return false;
    return std::ranges::all_of(s_.users(op), [&](const InputSlot& user) {
      if (s_.moves(user.op)) return user.input == 0 && is_absorbed(user.op, reach - 1);
      return s_.is(user.op, {"FULLY_CONNECTED", "BATCH_MATMUL"}) && user.input == 0 && kernels_[user.op];
    });
  }

  void complete_norm(const Norm& norm) {
    if (norm.gain) at(*norm.gain).trains = true;
    if (norm.offset) at(*norm.offset).trains = true;
    if (norm.offset || !norm.is_mean || is_absorbed(norm.last)) return;
    const std::int64_t gain = norm.gain ? s_.input(norm.gain->op, norm.gain->input) : -1;
    const Numbers shape = norm.gain ? s_.extents(gain) : norm.features;
    const Numbers result = s_.extents(s_.output(norm.last));
    const auto fits = [](std::int64_t own, std::int64_t extent) { return own == 1 || (own > 1 && own == extent); };
    if (shape.empty() || shape.size() > result.size() ||
        !std::equal(shape.rbegin(), shape.rend(), result.rbegin(), fits))
      return;
    const std::int64_t named_after = norm.gain ? gain : s_.output(norm.last);
    if (!norm.gain) add(norm.last, Weight::gain_after, shape, named_after);
    if (norm.is_centred) add(norm.last, Weight::bias_after, shape, named_after);
  }

  void complete_layer(int op) {
    if (biased_.contains(op)) return;
    for (const OperatorRule::Bias& bias : biases_of(op)) {
      if (length_of(op, bias) < 1 || (bias.input >= 0 && s_.input(op, bias.input) >= 0)) continue;
      const InputSlot kernel = *s_.constant_behind({op, bias.kernel});
      add(op, bias.input, {length_of(op, bias)}, s_.input(kernel.op, kernel.input));
    }
  }

  void add(int op, int input, Numbers shape, std::int64_t named_after) {
    plan_[op].push_back({.input = input, .trains = true, .added_shape = std::move(shape), .named_after = named_after});
  }

  /// Whether separate variables could have had these values, as they do before any training.
  bool could_be_merged(InputSlot slot) const {
    const Contents& contents = s_.contents(slot);
    if (contents.is_all(0)) return true;
    return !kernel_slots_.contains(slot) && contents.is_uniform() && (contents.count > 1 || contents.is_all(1));
  }

  int number_for(const Numbers& key) { return ties_.emplace(key, static_cast<int>(ties_.size())).first->second; }

  /// Uses of a tensor are one variable. Where the tensor proves nothing, uses are one variable only if they have the
  /// same place beside calls of one layer, as the two halves of a Siamese network have.
  int tie_of(int op, const PlannedWeight& weight) {
    const bool is_added = weight.named_after >= 0;
    const std::int64_t tensor = is_added ? -1 : s_.stored({op, weight.input});
    if (!is_added && !could_be_merged({op, weight.input})) return number_for({tensor});
    const bool is_in_layer = kernels_[op] && at(*kernels_[op]).tie >= 0;
    const int layer = is_in_layer ? op : before_[op] >= 0 ? before_[op] : after_[op];
    // A later layer has no tie number yet, so its kernel's tensor identifies it.
    const std::int64_t kernel = layer < 0 ? -1 : layer > op ? s_.stored(*kernels_[layer]) : at(*kernels_[layer]).tie;
    // A layer that takes another's kernel transposed is a layer of its own.
    const bool is_rearranged = layer >= 0 && kernels_[layer]->op != layer;
    const Numbers place =
        joined({tensor, s_.graph.operators[op].code, weight.input, layer > op ? 1 : 0, kernel, is_rearranged ? 1 : 0},
               weight.added_shape);
    return number_for(joined(place, {earlier_uses_[{layer, place}]++}));
  }

  void tie_uses() {
    std::set<int> trained;
    for (int op = 0; op < s_.size(); ++op) {
      for (PlannedWeight& weight : plan_[op]) {
        weight.tie = tie_of(op, weight);
        if (weight.trains) trained.insert(weight.tie);
      }
    }
    for (int op = 0; op < s_.size(); ++op) {
      for (PlannedWeight& weight : plan_[op]) {
        // An epsilon or a scale that happens to equal a bias of one element is no use of that bias.
        const bool is_scalar = weight.named_after < 0 && s_.contents({op, weight.input}).count == 1;
        weight.trains = weight.trains || (!is_scalar && trained.contains(weight.tie));
      }
    }
  }

  Structure s_;
  std::vector<std::vector<PlannedWeight>> plan_;
  std::vector<std::optional<InputSlot>> kernels_;
  std::set<InputSlot> kernel_slots_;
  std::vector<int> before_; ///< the last layer that each operator depends on, or -1
  std::vector<int> after_;  ///< the first layer that depends on it, or -1
  std::set<int> biased_;    ///< layers whose bias is an ADD
  std::map<Numbers, int> ties_;
  std::map<std::pair<int, Numbers>, std::int64_t> earlier_uses_;
};

} // namespace

std::vector<std::vector<PlannedWeight>> plan_weights(const ModelGraph& graph) { return WeightPlanner(graph).run(); }

} // namespace halograd::detail
