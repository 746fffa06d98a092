// The nodes that stand for a quantised weight: DequantizeLinear of constants, and ONNX Runtime's MatMulNBits.

#include <regex>

#include <fmt/core.h>

#include "dsl/import/onnx/walker.h"
#include "dsl/import/quantized.h"

namespace halograd::onnx {
namespace {

using detail::QuantizedWeight;
using operators::Type;

bool has_input(const Node& node, std::size_t number) { return number < node.inputs.size() && node.inputs[number] >= 0; }

const Stored* constant_at(const Model& model, const Node& node, std::size_t number) {
  if (!has_input(node, number)) return nullptr;
  const std::optional<Stored>& stored = model.values[node.inputs[number]].stored;
  return stored && stored->count() > 0 ? &*stored : nullptr;
}

/// 0 unless the tensor holds integers of 2, 4 or 8 bits.
int code_bits(const Stored& tensor) {
  const std::string name = Type::name_of(tensor.code);
  return std::set<std::string>{"u2", "i2", "u4", "i4", "u8", "i8"}.contains(name) ? name[1] - '0' : 0;
}

/// Rows of `length` codes from the lowest bits up, each in `row_bytes` of its own.
std::vector<std::uint8_t> unpacked_codes(const Stored& tensor, int bits, std::int64_t rows, std::int64_t length,
                                         std::int64_t row_bytes) {
  if (tensor.raw.size() != element_count({rows, row_bytes})) {
    fail(fmt::format("'{}' has {} bytes, and needs {}", detail::printable(tensor.name), tensor.raw.size(),
                     element_count({rows, row_bytes})));
  }
  const std::vector<std::byte> bytes = tensor.raw.all();
  // Flipping the sign bit makes a signed code unsigned. Its zero point is flipped alike.
  const int flip = Type::name_of(tensor.code)[0] == 'i' ? 1 << (bits - 1) : 0;
  std::vector<std::uint8_t> codes(rows * length);
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t i = 0; i < length; ++i) {
      const int byte = std::to_integer<int>(bytes[row * row_bytes + i * bits / 8]);
      codes[row * length + i] = (byte >> (i * bits % 8) & ((1 << bits) - 1)) ^ flip;
    }
  }
  return codes;
}

std::vector<std::uint8_t> all_codes(const Stored& tensor) {
  const int bits = code_bits(tensor);
  return unpacked_codes(tensor, bits, 1, tensor.count(), ir::ceil_div(tensor.count() * bits, 8));
}

std::vector<float> as_floats(const std::vector<std::uint8_t>& codes) { return {codes.begin(), codes.end()}; }

QuantizedWeight dequantized_constant(const Model& model, const Node& node, const operators::Call& call) {
  const Stored& codes = *constant_at(model, node, 0);
  const Stored* const zeros = constant_at(model, node, 2);
  QuantizedWeight weight{codes.shape, codes.shape, code_bits(codes), all_codes(codes),
                         constant_at(model, node, 1)->floats()};
  const bool is_signed = Type::name_of(codes.code)[0] == 'i';
  weight.zeros = zeros != nullptr ? as_floats(all_codes(*zeros))
                                  : std::vector{static_cast<float>(is_signed ? 1 << (weight.bits - 1) : 0)};
  if (weight.scales.size() == 1) return weight;
  const int axis = operators::axis_among(call.integer("axis", 1), std::ssize(codes.shape));
  const bool has_blocks = call.integer("block_size", 0) != 0;
  if (has_blocks) std::ranges::fill(weight.block, 1);
  weight.block[axis] = has_blocks ? operators::positive(call.integer("block_size"), "block size") : 1;
  return weight;
}

QuantizedWeight blocked_matrix(const Model& model, const Node& node, const operators::Call& call) {
  const std::int64_t rows = operators::positive(call.integer("N"), "N");
  const std::int64_t length = operators::positive(call.integer("K"), "K");
  const std::int64_t block = operators::positive(call.integer("block_size"), "block size");
  const std::int64_t bits = call.integer("bits", 4);
  if ((bits != 2 && bits != 4 && bits != 8) || block % 8 != 0 || call.flag("weight_prepacked"))
    fail("its matrix must have 2, 4 or 8 bits, in blocks of whole bytes, and not be prepacked");
  const std::int64_t blocks = ir::ceil_div(length, block);
  QuantizedWeight weight{{rows, length}, {1, block}, static_cast<int>(bits)};
  weight.codes = unpacked_codes(*constant_at(model, node, 1), weight.bits, rows, length, blocks * block * bits / 8);
  weight.scales = constant_at(model, node, 2)->floats();
  const Stored* const zeros = constant_at(model, node, 3);
  weight.zeros = zeros == nullptr ? std::vector{static_cast<float>(1 << (bits - 1))}
                 : zeros->is_float()
                     ? zeros->floats()
                     : as_floats(unpacked_codes(*zeros, weight.bits, rows, blocks, ir::ceil_div(blocks * bits, 8)));
  return weight;
}

/// As the matrix was called before it was quantised, as far as the file shows, so that adapters find it.
std::string matrix_name(const Model& model, const Node& node, const Node* user) {
  static const std::regex quantizers_mark(R"((_quantized|(_DQ)?_Q\d+(G\d+)?)$)");
  if (user != nullptr && !user->layer.empty()) return user->layer + (user->is({"MatMul"}) ? ".weight_t" : ".weight");
  const std::string own = detail::printable(model.values[node.inputs[node.is({block_product}) ? 1 : 0]].name);
  return std::regex_replace(own, quantizers_mark, "");
}

} // namespace

std::vector<int> quantized_inputs(const Model& model, const Node& node) {
  const std::size_t first = node.is({block_product}) ? 1 : 0;
  if (!node.is({block_product, "DequantizeLinear"})) return {};
  const Stored* const codes = constant_at(model, node, first);
  const Stored* const scales = constant_at(model, node, first + 1);
  const Stored* const zeros = constant_at(model, node, first + 2);
  if (codes == nullptr || scales == nullptr || code_bits(*codes) == 0 || codes->shape.size() < 2 ||
      !scales->is_float() || has_input(node, first + 3) || (first == 1 && Type::name_of(codes->code) != "u8"))
    return {};
  if (!has_input(node, first + 2)) return {node.inputs[first], node.inputs[first + 1]};
  if (zeros == nullptr || (zeros->code != codes->code && (first == 0 || !zeros->is_float()))) return {};
  return {node.inputs[first], node.inputs[first + 1], node.inputs[first + 2]};
}

std::set<int> Import::declare_quantized_weights(const std::function<bool(int)>& trains) {
  std::map<int, const Node*> users;
  for (auto node = model->main.nodes.rbegin(); node != model->main.nodes.rend(); ++node) {
    for (const int need : node->needs()) users[need] = &*node;
  }
  std::set<int> taken;
  std::set<int> needed(model->main.outputs.begin(), model->main.outputs.end());
  std::map<std::pair<std::vector<int>, std::map<std::string, Numbers>>, Tensor> declared; // by inputs and attributes
  for (const Node& node : model->main.nodes) {
    std::vector<int> inputs = node.outputs.size() == 1 ? quantized_inputs(*model, node) : std::vector<int>();
    if (std::ranges::any_of(inputs, trains)) inputs.clear();
    for (const int need : node.needs()) (std::ranges::count(inputs, need) > 0 ? taken : needed).insert(need);
    if (inputs.empty()) continue;
    const bool is_product = node.is({block_product});
    decltype(declared)::key_type key = {inputs, {}};
    for (const auto& [name, attribute] : node.attributes) key.second[name] = attribute.integers;
    if (!declared.contains(key)) {
      operators::Folder folder;
      const operators::Call call{step, folder, {}, node.attributes};
      declared[key] = detail::declare_quantized(
          step, matrix_name(*model, node, is_product ? &node : users[node.outputs[0]]),
          is_product ? blocked_matrix(*model, node, call) : dequantized_constant(*model, node, call));
    }
    quantized[&node] = declared.at(key);
  }
  std::erase_if(taken, [&](int number) { return needed.contains(number); });
  return taken;
}

} // namespace halograd::onnx
