#include "backends/runtime/checkpoint/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <system_error>
#include <utility>

#include "backends/runtime/checkpoint/conversion.h"
#include "backends/runtime/checkpoint/json.h"
#include "backends/runtime/system/system.h"

namespace halograd::runtime {
namespace {

using json = StrictJson;

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

constexpr std::uint64_t longest_header = 100'000'000; // the format's own limit

} // namespace

SafetensorsFile::SafetensorsFile(const std::string& path) : path_(path), parts_(path) {
  const auto text_at = [&](std::uint64_t offset, std::uint64_t size) {
    const std::span part = parts_.at(offset, static_cast<std::size_t>(std::min(size, parts_.size() - offset)));
    return std::string_view(reinterpret_cast<const char*>(part.data()), part.size());
  };
  const std::string_view bytes = text_at(0, sizeof(std::uint64_t) + 1);
  std::uint64_t header_size = 0;
  if (bytes.empty()) fail("the file is empty");
  if (bytes.size() <= sizeof header_size) fail("the file is truncated, or is not safetensors");
  std::memcpy(&header_size, bytes.data(), sizeof header_size);
  if (bytes[sizeof header_size] != '{' || header_size > longest_header) {
    fail(bytes.starts_with("PK") ? "this is a zip file, such as .pt or .npz, and not safetensors"
                                 : "this is not a safetensors file");
  }
  if (header_size > parts_.size() - sizeof header_size) fail("the file is truncated inside its header");
  try {
    parse_header(text_at(sizeof header_size, header_size), sizeof header_size + header_size);
  } catch (const json::exception& error) {
    fail(std::string("its header is malformed: ") + error.what());
  }
}

void SafetensorsFile::parse_header(std::string_view header, std::uint64_t data_offset) {
  const std::uint64_t data_bytes = parts_.size() - data_offset;
  const json document = parse_json(header, 4);
  for (const auto& [name, item] : document.items()) {
    if (name == "__metadata__") {
      if (!item.is_null()) item.get_to(metadata);
      continue;
    }
    Tensor tensor{name, item.at("dtype"), item.at("shape"), 0};
    const std::array<std::uint64_t, 2> span = item.at("data_offsets");
    std::int64_t size = dtype_size(tensor.dtype);
    // A type that we cannot convert is an error only if that tensor is read.
    bool sound = true;
    const bool known = size > 0;
    for (const std::int64_t extent : tensor.shape) {
      sound = sound && extent >= 0 && (extent == 0 || size <= INT64_MAX / extent);
      size *= sound ? extent : 1;
    }
    if (!sound || span[0] > span[1] || (known && span[1] - span[0] != static_cast<std::uint64_t>(size)))
      fail("the data of '" + name + "' does not have the size of " + tensor.dtype + " " + shape_text(tensor.shape));
    if (span[1] > data_bytes)
      fail("the file is truncated: '" + name + "' needs " + std::to_string(span[1] - data_bytes) + " more bytes");
    tensor.offset = data_offset + span[0];
    tensors.emplace(name, std::move(tensor));
  }
}

void SafetensorsFile::read(const Tensor& tensor, std::int64_t first, std::int64_t count, halograd_type type,
                           std::byte* out) const {
  const std::int64_t size = dtype_size(tensor.dtype);
  if (size == 0) fail("'" + tensor.name + "' has the type " + tensor.dtype + ", which cannot be converted");
  const std::span part = parts_.at(tensor.offset + first * size, static_cast<std::size_t>(count * size));
  const std::byte* const from = part.data();
  if (const std::int64_t done = convert(tensor.dtype, from, count, type, out); done < count) {
    fail("'" + tensor.name + "' holds " + element_text(tensor.dtype, from + done * size) + " at row-major position " +
         std::to_string(first + done) + ", which does not fit " + type_name(type));
  }
  parts_.forget(part);
}

void SafetensorsFile::fail(const std::string& cause) const {
  throw RuntimeError(HALOGRAD_BAD_FILE, path_ + ": " + cause);
}

void write_safetensors(const std::string& path, std::vector<TensorToWrite> tensors,
                       const std::map<std::string, std::string>& metadata) try {
  // Widest types first, which leaves every tensor aligned to its own type.
  std::stable_sort(tensors.begin(), tensors.end(),
                   [](const auto& a, const auto& b) { return size_of(a.type) > size_of(b.type); });
  json document = json::object();
  if (!metadata.empty()) document["__metadata__"] = metadata;
  std::int64_t offset = 0;
  for (const TensorToWrite& tensor : tensors) {
    const std::int64_t end = offset + element_count(tensor.shape) * size_of(tensor.type);
    document[tensor.name] = {
        {"dtype", dtype_of(tensor.type)}, {"shape", tensor.shape}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string header = json_text(document);
  header.resize((header.size() + 7) / 8 * 8, ' ');
  const std::uint64_t header_size = header.size();

  const std::unique_ptr<os::NewFile> file = os::replace_file(path);
  file->append(&header_size, sizeof header_size);
  file->append(header.data(), header.size());
  std::vector<std::byte> piece(elements_per_piece * sizeof(std::int64_t));
  for (const TensorToWrite& tensor : tensors) {
    const std::int64_t total = element_count(tensor.shape);
    for (std::int64_t first = 0; first < total; first += elements_per_piece) {
      const std::int64_t count = std::min(elements_per_piece, total - first);
      tensor.produce(first, count, piece.data());
      file->append(piece.data(), count * size_of(tensor.type));
    }
  }
  file->commit();
} catch (const std::system_error& error) {
  throw RuntimeError(HALOGRAD_BAD_FILE, path + ": cannot write: " + error.code().message());
}

} // namespace halograd::runtime
