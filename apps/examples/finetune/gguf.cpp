#include "apps/examples/finetune/gguf.h"

#include <cstring>

namespace finetune {
namespace {

/// Takes little-endian numbers and texts off the front of the header.
class Cursor {
public:
  Cursor(const Gguf& file, std::string_view bytes) : rest(bytes), file_(file) {}

  std::string_view take(std::uint64_t size) {
    if (size > rest.size()) file_.fail("the file is truncated inside its header");
    return std::exchange(rest, rest.substr(size)).substr(0, size);
  }

  template <class T> T number() {
    T value;
    const std::string_view bytes = take(sizeof value);
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }

  std::string text() { return std::string(take(number<std::uint64_t>())); }

  nlohmann::json value(std::uint32_t type, int depth = 0) {
    switch (type) {
    case 0: return number<std::uint8_t>();
    case 1: return number<std::int8_t>();
    case 2: return number<std::uint16_t>();
    case 3: return number<std::int16_t>();
    case 4: return number<std::uint32_t>();
    case 5: return number<std::int32_t>();
    case 6: return number<float>();
    case 7: return number<std::uint8_t>() != 0;
    case 8: return text();
    case 9: return skip_array(depth);
    case 10: return number<std::uint64_t>();
    case 11: return number<std::int64_t>();
    case 12: return number<double>();
    default: file_.fail("its header has a value of the unknown type " + std::to_string(type));
    }
  }

  std::string_view rest;

private:
  std::uint64_t skip_array(int depth) {
    if (depth > 8) file_.fail("its header has arrays that are nested too deeply");
    const auto type = number<std::uint32_t>();
    const auto count = number<std::uint64_t>();
    for (std::uint64_t i = 0; i < count; ++i) value(type, depth + 1);
    return count;
  }

  const Gguf& file_;
};

} // namespace

Gguf::Gguf(const std::filesystem::path& path) : metadata(nlohmann::json::object()), file_(path) {
  file_.with_contents([&](std::string_view bytes) {
    if (!bytes.starts_with("GGUF")) fail("this is not a GGUF file");
    Cursor cursor(*this, bytes.substr(4));
    if (const auto version = cursor.number<std::uint32_t>(); version != 2 && version != 3)
      fail("it has version " + std::to_string(version) + ", and this example reads 2 and 3, little-endian");
    const auto tensor_count = cursor.number<std::uint64_t>();
    for (auto left = cursor.number<std::uint64_t>(); left > 0; --left) {
      const std::string key = cursor.text();
      metadata[key] = cursor.value(cursor.number<std::uint32_t>());
    }
    for (std::uint64_t i = 0; i < tensor_count; ++i) {
      Tensor& tensor = tensors[cursor.text()];
      const auto rank = cursor.number<std::uint32_t>();
      if (rank > 4) fail("a tensor has more than four axes");
      tensor.shape.resize(rank);
      for (std::uint32_t axis = rank; axis-- > 0;) tensor.shape[axis] = cursor.number<std::int64_t>();
      tensor.type = cursor.number<std::uint32_t>();
      tensor.offset = cursor.number<std::uint64_t>();
    }
    const nlohmann::json alignment = metadata.value("general.alignment", nlohmann::json(32U));
    if (!alignment.is_number_unsigned() || alignment == 0 || alignment > 1 << 30) fail("its alignment is no size");
    const std::uint64_t unit = alignment;
    data_start_ = (bytes.size() - cursor.rest.size() + unit - 1) / unit * unit;
  });
  if (metadata.contains("split.count") && metadata["split.count"] > 1)
    fail("it is one part of a model; join the parts with llama-gguf-split --merge");
}

std::vector<std::uint8_t> Gguf::data(const std::string& name, std::int64_t size) const {
  const std::uint64_t offset = tensors.at(name).offset;
  if (std::cmp_greater(offset, file_.size()) || std::cmp_greater(data_start_ + offset + size, file_.size()))
    fail("the file is truncated: '" + name + "' lies past its end");
  std::vector<std::uint8_t> bytes(size);
  file_.read(static_cast<std::int64_t>(data_start_ + offset), std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

void Gguf::fail(const std::string& cause) const { throw halograd::Error(file_.path() + ": " + cause); }

} // namespace finetune
