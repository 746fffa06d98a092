// GGUF's block formats as frozen weights. A block's fields become constants of their own, so that a product loads
// vectors of them, and a formula joins them again. A format of your own is added in the same way.

#include <regex>

#include "apps/examples/finetune/gguf.h"
#include "apps/examples/finetune/model.h"

namespace finetune {
namespace {

using namespace halograd;
using Bytes = std::vector<std::uint8_t>;
using Block = const std::uint8_t*;

/// A matrix as the file has it: rows of blocks.
class Blocks {
public:
  Blocks(Step& step, std::string name, Shape shape, std::int64_t length, Bytes bytes)
      : step_(step), name_(std::move(name)), shape_(std::move(shape)), length_(length), bytes_(std::move(bytes)),
        size_(std::ssize(bytes_) / (element_count(shape_) / length)) {}

  /// For each weight, the unsigned integer that `get` takes from its block and its place there.
  Tensor codes(int bits, const std::function<int(Block, int)>& get) const {
    return packed_constant(step_, name_ + ".stored_codes", shape_, bits, gathered(length_, get));
  }

  /// For each weight, the byte of its group, of which a block has `groups`.
  Tensor bytes(const char* field, DType type, std::int64_t groups, const std::function<int(Block, int)>& get) const {
    return spread(field, type, length_ / groups, gathered(groups, get));
  }

  /// For each weight, the f16 at this place of its block.
  Tensor half(const char* field, int place) const {
    return spread(field, f16, length_, gathered(2, [&](Block block, int i) { return block[place + i]; }));
  }

  Tensor whole(DType type) const {
    return step_.constant(name_ + ".stored_values", constant(shape_, type, std::as_bytes(std::span(bytes_))));
  }

private:
  Bytes gathered(std::int64_t count, const std::function<int(Block, int)>& get) const {
    Bytes all;
    for (std::size_t start = 0; start < bytes_.size(); start += size_) {
      for (int i = 0; i < count; ++i) all.push_back(get(&bytes_[start], i));
    }
    return all;
  }

  Tensor spread(const char* field, DType type, std::int64_t group, const Bytes& values) const {
    const Shape shape = {shape_[0], shape_[1].capacity() / group};
    const Tensor stored =
        step_.constant(name_ + ".stored_" + field, constant(shape, type, std::as_bytes(std::span(values))));
    return compute(shape_, [&](const Index& row, const Index& i) { return cast(stored(row, i / group), f32); });
  }

  Step& step_;
  std::string name_;
  Shape shape_;
  std::int64_t length_; ///< of a block, in weights
  Bytes bytes_;
  std::int64_t size_; ///< of a block, in bytes
};

/// Each `run` bytes hold `run` values in their lowest bits, the next `run` in the bits above, and so on.
int field_at(Block bytes, int bits, int run, int i) {
  const int in_run = run * 8 / bits;
  return bytes[i / in_run * run + i % run] >> (i % in_run / run * bits) & ((1 << bits) - 1);
}

/// The codes of a block of 32, from `start` on. With five bits, the highest come first.
Tensor short_codes(const Blocks& blocks, int bits, int start) {
  return blocks.codes(bits, [=](Block b, int i) {
    return bits == 4 ? field_at(b + start, 4, 16, i)
                     : field_at(b + start + 4, 4, 16, i) | field_at(b + start, 1, 1, i) << 4;
  });
}

Tensor centred_blocks(const Blocks& blocks, int bits) {
  const Tensor codes = short_codes(blocks, bits, 2);
  return (codes - (1 << (bits - 1))) * blocks.half("scales", 0);
}

Tensor offset_blocks(const Blocks& blocks, int bits) {
  const Tensor codes = short_codes(blocks, bits, 4);
  const Tensor scales = blocks.half("scales", 0);
  return codes * scales + blocks.half("offsets", 2);
}

Tensor byte_blocks(const Blocks& blocks) {
  const Tensor codes = blocks.bytes("codes", i8, 32, [](Block b, int i) { return b[2 + i]; });
  return codes * blocks.half("scales", 0);
}

/// Eight groups of 32, whose scales and offsets have six bits each, in 12 bytes.
Tensor grouped_blocks(const Blocks& blocks, int bits) {
  const auto six_bits = [](int side) {
    return [side](Block b, int group) {
      const int first = b[4 + 4 * side + group % 4];
      return group < 4 ? first & 63 : (b[8 + group] >> 4 * side & 15) | (first >> 6) << 4;
    };
  };
  const Tensor codes = blocks.codes(bits, [=](Block b, int i) {
    return bits == 4 ? field_at(b + 16, 4, 32, i) : field_at(b + 48, 4, 32, i) | field_at(b + 16, 1, 32, i) << 4;
  });
  const Tensor scale = blocks.half("scales", 0);
  const Tensor offset = blocks.half("offsets", 2);
  const Tensor scales = scale * blocks.bytes("group_scales", u8, 8, six_bits(0));
  return codes * scales - offset * blocks.bytes("group_offsets", u8, 8, six_bits(1));
}

Tensor six_bit_blocks(const Blocks& blocks) {
  const Tensor codes =
      blocks.codes(6, [](Block b, int i) { return field_at(b, 4, 64, i) | field_at(b + 128, 2, 32, i) << 4; });
  const Tensor scale = blocks.half("scales", 208);
  return (codes - 32) *
         (scale * blocks.bytes("group_scales", i8, 16, [](Block b, int group) { return b[192 + group]; }));
}

struct Format {
  const char* name;
  std::int64_t length; ///< of a block, in weights
  std::int64_t size;   ///< in bytes
  std::function<Tensor(const Blocks&)> formula;
};

const Format& format_of(const Gguf& file, const std::string& name) {
  static const std::map<std::uint32_t, Format> formats = {
      {0, {"F32", 1, 4, [](const Blocks& b) { return b.whole(f32); }}},
      {1, {"F16", 1, 2, [](const Blocks& b) { return b.whole(f16); }}},
      {2, {"Q4_0", 32, 18, [](const Blocks& b) { return centred_blocks(b, 4); }}},
      {3, {"Q4_1", 32, 20, [](const Blocks& b) { return offset_blocks(b, 4); }}},
      {6, {"Q5_0", 32, 22, [](const Blocks& b) { return centred_blocks(b, 5); }}},
      {7, {"Q5_1", 32, 24, [](const Blocks& b) { return offset_blocks(b, 5); }}},
      {8, {"Q8_0", 32, 34, byte_blocks}},
      {12, {"Q4_K", 256, 144, [](const Blocks& b) { return grouped_blocks(b, 4); }}},
      {13, {"Q5_K", 256, 176, [](const Blocks& b) { return grouped_blocks(b, 5); }}},
      {14, {"Q6_K", 256, 210, six_bit_blocks}},
      {30, {"BF16", 1, 2, [](const Blocks& b) { return b.whole(bf16); }}}};
  const std::uint32_t type = file.tensors.at(name).type;
  if (formats.contains(type)) return formats.at(type);
  std::string known;
  for (const auto& [number, format] : formats) known.append(known.empty() ? "" : ", ").append(format.name);
  file.fail("'" + name + "' has the type number " + std::to_string(type) + ", and this example reads " + known);
}

std::string name_in_file(std::string name) {
  static const std::vector<std::pair<std::regex, const char*>> renames = {
      {std::regex("^model.embed_tokens"), "token_embd"},
      {std::regex("^model.norm"), "output_norm"},
      {std::regex("^lm_head"), "output"},
      {std::regex("^model.layers"), "blk"},
      {std::regex("input_layernorm"), "attn_norm"},
      {std::regex("post_attention_layernorm"), "ffn_norm"},
      {std::regex("self_attn.o_proj"), "attn_output"},
      {std::regex("self_attn.(.)_proj"), "attn_$1"},
      {std::regex("mlp.([a-z]+)_proj"), "ffn_$1"}};
  for (const auto& [pattern, text] : renames) name = std::regex_replace(name, pattern, text);
  return name;
}

/// A Llama's file has the features that rotate together as neighbours. The model has them half a head apart.
Bytes with_halves_apart(const Bytes& bytes, std::int64_t rows, std::int64_t head) {
  const std::int64_t size = std::ssize(bytes) / rows;
  Bytes moved(bytes.size());
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t place = row / head * head + row % 2 * (head / 2) + row % head / 2;
    std::copy_n(&bytes[row * size], size, &moved[place * size]);
  }
  return moved;
}

} // namespace

void take_weights(Step& step, const Gguf& file, const Config& config) {
  std::set<std::string> used = {"rope_freqs.weight"};
  for (const Tensor& parameter : step.parameters()) {
    const std::string own = step.name_of(parameter);
    const std::string& name = *used.insert(name_in_file(own)).first;
    const Shape& shape = parameter.shape();
    if (!file.tensors.contains(name) || file.tensors.at(name).shape != capacities(shape))
      file.fail("it has no tensor '" + name + "' of shape " + to_string(shape));
    const Format& format = format_of(file, name);
    if (format.length > 1 && (shape.size() != 2 || shape[1].capacity() % format.length != 0))
      file.fail("the rows of '" + name + "' are no whole blocks of " + format.name);
    Bytes bytes = file.data(name, element_count(shape) / format.length * format.size);
    if (file.metadata.at("general.architecture") == "llama" && std::regex_search(name, std::regex("attn_[qk][.]")))
      bytes = with_halves_apart(bytes, shape[0].capacity(), config.head_width);
    store_as(step, parameter, format.formula({step, own, shape, format.length, std::move(bytes)}));
  }
  for (const auto& [name, tensor] : file.tensors) {
    if (!used.contains(name)) file.fail("it has the tensor '" + name + "', which this example does not compute with");
  }
}

} // namespace finetune
