#include "dsl/import/onnx/message.h"

#include <algorithm>

namespace halograd::onnx {
namespace {

using Wire = protozero::pbf_wire_type;

[[noreturn]] void fail_damaged() { fail("this is no ONNX model, or it is truncated or damaged"); }

} // namespace

Message::Message(std::string_view bytes) try {
  constexpr std::size_t most_fields = 1 << 22;
  protozero::pbf_reader reader(bytes.data(), bytes.size());
  const auto position = [&] { return bytes.size() - reader.length(); };
  for (std::size_t start = 0; reader.next(); start = position()) {
    if (fields_.size() == most_fields) fail("a list in it has more than the limit of 2^22 items");
    Field& field = fields_.emplace_back(Field{reader.tag(), reader.wire_type(), {}, {}, 0});
    const std::size_t value = position();
    if (field.kind == Wire::varint) {
      field.integer = reader.get_int64();
    } else if (field.kind == Wire::length_delimited) {
      const protozero::data_view view = reader.get_view();
      field.bytes = {view.data(), view.size()};
    } else {
      reader.skip();
      field.bytes = bytes.substr(value, position() - value);
    }
    field.whole = bytes.substr(start, position() - start);
  }
} catch (const protozero::exception&) {
  fail_damaged();
}

bool Message::has(std::uint32_t number) const { return std::ranges::count(fields_, number, &Field::number) > 0; }

std::int64_t Message::integer(std::uint32_t number) const {
  const auto last = std::ranges::find(fields_.rbegin(), fields_.rend(), number, &Field::number);
  return last != fields_.rend() ? last->integer : 0;
}

std::string_view Message::text(std::uint32_t number) const {
  const std::vector<std::string_view> all = texts(number);
  return all.empty() ? std::string_view() : all.back();
}

std::vector<std::string_view> Message::texts(std::uint32_t number) const {
  std::vector<std::string_view> all;
  for (const Field& field : fields_) {
    if (field.number == number && field.kind == Wire::length_delimited) all.push_back(field.bytes);
  }
  return all;
}

std::vector<std::int64_t> Message::integers(std::uint32_t number) const try {
  std::vector<std::int64_t> all;
  for (const Field& field : fields_) {
    if (field.number == number && field.kind == Wire::varint) all.push_back(field.integer);
    if (field.number != number || field.kind != Wire::length_delimited) continue;
    const char* const end = field.bytes.data() + field.bytes.size();
    for (const char* next = field.bytes.data(); next != end;)
      all.push_back(static_cast<std::int64_t>(protozero::decode_varint(&next, end)));
  }
  return all;
} catch (const protozero::exception&) {
  fail_damaged();
}

std::string Message::fixed_bytes(std::uint32_t number) const {
  std::string all;
  for (const Field& field : fields_) {
    if (field.number == number) all += field.bytes;
  }
  return all;
}

std::vector<std::pair<std::string_view, std::string_view>> Message::entries(std::uint32_t number) const {
  std::vector<std::pair<std::string_view, std::string_view>> all;
  for (const std::string_view bytes : texts(number)) {
    const Message entry(bytes);
    all.emplace_back(entry.text(1), entry.text(2));
  }
  return all;
}

} // namespace halograd::onnx
