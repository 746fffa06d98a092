// The tensors in a model's file, and in the files beside it.

#include "dsl/import/onnx/message.h"
#include "dsl/import/onnx/model.h"
#include "support/half.h"

#include <charconv>
#include <cstring>

namespace halograd::onnx {
namespace {

namespace fs = std::filesystem;
using operators::Type;

/// Calls `f` with a value of the C++ type that a file stores for this code, if halograd has that type.
template <class F> void with_element(std::int64_t code, const F& f) {
  const std::string name = Type::name_of(code);
  const auto is = [&](std::string_view own, auto value) { return name == own && (f(value), true); };
  static_cast<void>(is("f32", float{}) || is("f64", double{}) || is("f16", Half{}) || is("bf16", BrainFloat{}) ||
                    is("bool", std::uint8_t{}) || is("u8", std::uint8_t{}) || is("i8", std::int8_t{}) ||
                    is("u16", std::uint16_t{}) || is("i16", std::int16_t{}) || is("i32", std::int32_t{}) ||
                    is("u32", std::uint32_t{}) || is("i64", std::int64_t{}));
}

std::int64_t width_of(std::int64_t code) {
  std::int64_t width = 0;
  with_element(code, [&](auto element) { width = sizeof element; });
  return width;
}

template <class T> auto as_held(T element) {
  if constexpr (std::is_integral_v<T>)
    return static_cast<std::int32_t>(+element);
  else if constexpr (std::is_arithmetic_v<T>)
    return static_cast<float>(element);
  else
    return widened(element);
}

ir::Bytes part_of(const std::shared_ptr<const InputFile>& file, std::int64_t start, std::int64_t size) {
  return {size, [file, start](std::int64_t offset, std::span<std::byte> out) { file->read(start + offset, out); }};
}

/// The elements of a tensor that lists them as numbers, and not as raw bytes.
ir::Bytes listed_data(const Message& message, std::int64_t width) {
  std::string bytes = message.fixed_bytes(tensor_field::floats) + message.fixed_bytes(tensor_field::doubles);
  for (const auto field : {tensor_field::int32s, tensor_field::int64s, tensor_field::uint64s}) {
    for (const std::int64_t number : message.integers(field))
      bytes.append(reinterpret_cast<const char*>(&number), width);
  }
  const auto all = std::as_bytes(std::span(bytes));
  return ir::Bytes(std::vector(all.begin(), all.end()));
}

bool lies_in(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

/// Links are followed, so that a model cannot have another file of the user's read and exported. A hub's cache links
/// both the model and its data into one other folder, which therefore counts too.
fs::path confined(const fs::path& model, const std::string& location) {
  const fs::path path = model.parent_path() / location;
  std::error_code ignored; // opening it reports what matters
  const fs::path real = fs::weakly_canonical(fs::absolute(path), ignored);
  const bool is_inside =
      lies_in(real, fs::canonical(fs::absolute(model).parent_path(), ignored)) ||
      (fs::is_symlink(path, ignored) && real.parent_path() == fs::canonical(model, ignored).parent_path());
  if (location.empty() || fs::path(location).is_absolute() || location.find('\0') != std::string::npos || !is_inside)
    fail(fmt::format("its external data '{}' is outside the model's folder", detail::printable(location)));
  return path;
}

} // namespace

std::int64_t Stored::count() const { return element_count(Shape(shape.begin(), shape.end())); }

bool Stored::is_float() const { return Type::of(code).value_or(Type{i32}).held == f32; }

ir::Bytes Stored::held() const {
  const std::int64_t width = width_of(code);
  if (width == size_of(Type::of(code).value_or(Type()).held)) return raw;
  const auto convert = [raw = raw, code = code, width](std::int64_t offset, std::span<std::byte> out) {
    std::vector<std::byte> given(out.size() / 4 * width);
    raw.read(offset / 4 * width, given);
    with_element(code, [&](auto element) {
      for (std::size_t i = 0; i < out.size() / 4; ++i) {
        std::memcpy(&element, &given[i * sizeof element], sizeof element);
        const auto wide = as_held(element);
        std::memcpy(&out[4 * i], &wide, 4);
      }
    });
  };
  return {count() * 4, convert};
}

std::vector<float> Stored::floats(std::int64_t most) const {
  std::vector<float> values(std::min(count(), most));
  held().read(0, std::as_writable_bytes(std::span(values)));
  return values;
}

operators::Value Stored::literal() const {
  const Type type = Type::of(code).value_or(Type());
  const Shape dims(shape.begin(), shape.end());
  if (count() == 0) return operators::Value::empty(dims, type);
  std::vector<std::byte> bytes = held().all();
  if (type.held == boolean)
    std::ranges::transform(bytes, bytes.begin(), [](std::byte b) { return std::byte(b != std::byte{0}); });
  operators::Value value = constant(dims, type.held, bytes);
  value.type = type;
  value.is_typed = true;
  return value;
}

std::string encoded(std::span<const float> values, std::int64_t code) {
  std::string bytes;
  bytes.reserve(values.size() * width_of(code));
  with_element(code, [&]<class T>(T element) {
    for (const float value : values) {
      if constexpr (std::is_same_v<T, Half>) element = as_half(value);
      if constexpr (std::is_same_v<T, BrainFloat>) element = as_brain_float(value);
      if constexpr (std::is_floating_point_v<T>) element = value;
      if (std::isfinite(value) && !std::isfinite(static_cast<double>(as_held(element))))
        fail(fmt::format("{} does not fit {}", value, Type::name_of(code)));
      bytes.append(reinterpret_cast<const char*>(&element), sizeof element);
    }
  });
  return bytes;
}

ir::Bytes TensorReader::external_data(const std::string& name, const std::map<std::string, std::string>& entries,
                                      std::int64_t size) {
  const auto number = [&](const char* key, std::int64_t otherwise) {
    if (!entries.contains(key)) return otherwise;
    const std::string& text = entries.at(key);
    std::int64_t value = -1;
    if (std::from_chars(text.data(), text.data() + text.size(), value).ptr != text.data() + text.size() || value < 0)
      fail(fmt::format("the {} of the external data of '{}' is no number of bytes", key, name));
    return value;
  };
  const std::string location = entries.contains("location") ? entries.at("location") : "";
  if (!external_files.contains(location))
    external_files[location] = std::make_shared<const InputFile>(confined(file_->path(), location));
  const std::shared_ptr<const InputFile>& file = external_files.at(location);
  const std::int64_t offset = number("offset", 0);
  const std::int64_t length = number("length", size > 0 ? size : std::max<std::int64_t>(file->size() - offset, 0));
  if (offset > file->size() || length > file->size() - offset) {
    fail(fmt::format("'{}' lies past the end of {}, which has {} bytes: that file is truncated, or is another model's",
                     name, detail::printable(file->path()), file->size()));
  }
  return part_of(file, offset, length);
}

Stored TensorReader::read(std::string_view bytes) {
  const Message message(bytes);
  Stored tensor{.name = std::string(message.text(tensor_field::name)),
                .code = message.integer(tensor_field::type),
                .shape = message.integers(tensor_field::dims),
                .place = place_of(bytes),
                .is_external = message.integer(tensor_field::location) == 1};
  const std::string name = detail::printable(tensor.name);
  const auto is_extent = [](std::int64_t extent) { return extent >= 0 && extent <= max_extent; };
  if (tensor.shape.size() > max_rank || !std::ranges::all_of(tensor.shape, is_extent) || tensor.count() > max_elements)
    fail(fmt::format("the shape of '{}' is negative, or past the limits of {} axes and 2^40 elements", name, max_rank));
  const std::int64_t width = width_of(tensor.code);
  if (tensor.is_external) {
    const auto entries = message.entries(tensor_field::external);
    tensor.raw = external_data(name, {entries.begin(), entries.end()}, tensor.count() * width);
  } else if (const std::string_view raw = message.text(tensor_field::raw); !raw.empty()) {
    tensor.raw = part_of(file_, place_of(raw), std::ssize(raw));
  } else {
    tensor.raw = listed_data(message, std::max<std::int64_t>(width, 1)); // narrower codes are listed as packed bytes
  }
  if (width > 0 && tensor.raw.size() != tensor.count() * width) {
    fail(fmt::format("'{}' has {} bytes, and {} {} needs {}", name, tensor.raw.size(), Type::name_of(tensor.code),
                     to_string(Shape(tensor.shape.begin(), tensor.shape.end())), tensor.count() * width));
  }
  return tensor;
}

} // namespace halograd::onnx
