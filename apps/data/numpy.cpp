// NumPy's .npy and .npz.

#include <algorithm>
#include <array>
#include <charconv>

#include <fmt/core.h>
#include <zip.h>

#include "apps/data/data_file.h"
#include "backends/runtime/checkpoint/conversion.h"
#include "halograd/error.h"
#include "support/gzip.h"

namespace halograd::data {
namespace {

constexpr std::size_t longest_header = 1 << 16;
constexpr zip_int64_t most_members = 1024;

/// The text of a Python dict from a key's value on, or nothing.
std::string_view value_of(std::string_view header, std::string_view key) {
  for (const char quote : {'\'', '"'}) {
    const std::size_t at = header.find(fmt::format("{0}{1}{0}", quote, key));
    if (at == std::string_view::npos) continue;
    return header.substr(std::min(header.find_first_not_of(": ", at + key.size() + 2), header.size()));
  }
  return {};
}

/// From text such as "(3, 4), }". Python 2 wrote an L after each number.
std::optional<Extents> parse_shape(std::string_view text) {
  if (!text.starts_with('(')) return std::nullopt;
  Extents shape;
  for (std::size_t at = 1; (at = text.find_first_not_of(", L", at)) != std::string_view::npos;) {
    if (text[at] == ')') return shape;
    const auto [end, error] = std::from_chars(&text[at], text.data() + text.size(), shape.emplace_back());
    if (error != std::errc()) break;
    at = end - text.data();
  }
  return std::nullopt;
}

/// From text such as "f8".
std::string dtype_for(std::string_view code) {
  if (code == "b1") return "BOOL";
  const bool is_number = code.size() == 2 && std::string_view("fiu").find(code[0]) != std::string_view::npos;
  return is_number ? fmt::format("{:c}{}", code[0] - 'a' + 'A', 8 * (code[1] - '0')) : "";
}

/// Memory grows with what is really there, whatever size the archive claims.
std::string unpacked(zip_t* archive, zip_int64_t member, const std::string& subject, std::size_t room) {
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(archive, member, 0), zip_fclose);
  if (!file) throw Error(fmt::format("{} cannot be unpacked: {}", subject, zip_strerror(archive)));
  const auto too_large = [&] { return Error(subject + " is past the limit of 2 GiB for a .npz; save it as .npy"); };
  if (zip_stat_t stated{}; zip_stat_index(archive, member, 0, &stated) == 0 && stated.size > room) throw too_large();
  std::string bytes;
  std::string piece(std::size_t{1} << 16, '\0');
  for (zip_int64_t count = 0; (count = zip_fread(file.get(), piece.data(), piece.size())) != 0;) {
    if (count < 0) throw Error(fmt::format("{} is damaged: {}", subject, zip_file_strerror(file.get())));
    if (bytes.append(piece, 0, count).size() > room) throw too_large();
  }
  return bytes;
}

std::unique_ptr<zip_t, void (*)(zip_t*)> open_archive(std::string_view bytes, const std::string& file) {
  zip_source_t* const source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr);
  zip_t* const archive = source != nullptr ? zip_open_from_source(source, ZIP_RDONLY, nullptr) : nullptr;
  if (archive != nullptr) return {archive, zip_discard};
  zip_source_free(source);
  throw Error(fmt::format("{}: the archive is truncated or damaged", file));
}

} // namespace

FileArray parse_npy(const Bytes& bytes, const std::string& file, const std::string& name) {
  FileArray array{file, name};
  const auto refusal = [&](const std::string& cause) { return Error(array.subject() + " " + cause); };
  const std::string_view all = bytes.view;
  if (!all.starts_with(npy_magic)) throw refusal("is not a .npy array");
  if (all.size() < 12) throw refusal("is truncated inside its header");
  if (all[6] < 1 || all[6] > 3)
    throw refusal(fmt::format("has version {:d} of .npy, and halograd reads up to 3", all[6]));
  const std::size_t start = all[6] == 1 ? 10 : 12;
  std::size_t length = 0;
  for (std::size_t at = start; at-- > 8;) length = length << 8 | static_cast<unsigned char>(all[at]);
  if (length > longest_header) throw refusal("has a header past the limit of 64 KiB");
  if (start + length > all.size()) throw refusal("is truncated inside its header");

  const std::string_view header = all.substr(start, length);
  std::string_view type = value_of(header, "descr");
  const std::string_view order = value_of(header, "fortran_order");
  const std::optional<Extents> shape = parse_shape(value_of(header, "shape"));
  if (type.starts_with('[')) throw refusal("is an array of records; save its fields as arrays of their own");
  if (type.size() < 3 || !shape || !(order.starts_with("True") || order.starts_with("False")))
    throw refusal("has a malformed header");
  const bool is_big_endian = type[1] == '>';
  type = type.substr(2, std::min<std::size_t>(type.find(type[0], 2) - 2, 16));
  if (type.starts_with('O')) throw refusal("holds pickled Python objects, and not numbers");
  array.dtype = dtype_for(type);
  if (runtime::dtype_size(array.dtype) == 0)
    throw refusal(fmt::format("has NumPy's type '{}'; save it as floats or integers", type));
  array.shape = *shape;
  array.bytes = bytes.from(start + length);
  array.check_size();
  if (is_big_endian) array.swap_bytes();
  if (order.starts_with("True")) array.reverse_axes();
  return array;
}

std::string npy_header(DType type, const Extents& shape) {
  if (type == bf16) throw Error("a .npy file cannot hold bf16; write safetensors");
  const char kind = type == boolean ? 'b' : to_string(type)[0];
  std::string text = fmt::format("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': (",
                                 size_of(type) == 1 ? '|' : '<', kind, size_of(type));
  for (const std::int64_t extent : shape) text += fmt::format("{}, ", extent);
  text += ")}";
  text.resize((text.size() + 11 + 63) / 64 * 64 - 11, ' '); // so that the data is aligned
  const std::size_t length = text.size() + 1;
  return std::string(npy_magic) + '\1' + '\0' + static_cast<char>(length % 256) + static_cast<char>(length / 256) +
         text + '\n';
}

std::vector<FileArray> parse_npz(const Bytes& bytes, const std::string& file) {
  const auto archive = open_archive(bytes.view, file);
  const zip_int64_t members = zip_get_num_entries(archive.get(), 0);
  if (members > most_members)
    throw Error(fmt::format("{}: it has {} members, and the limit is {}", file, members, most_members));
  std::vector<FileArray> arrays;
  std::size_t room = largest_unzipped;
  for (zip_int64_t i = 0; i < members; ++i) {
    const char* const given = zip_get_name(archive.get(), i, 0);
    std::string name = given != nullptr ? given : "";
    if (!name.ends_with(".npy") || name.starts_with("__MACOSX/")) continue;
    name.resize(name.size() - 4);
    const Bytes own = Bytes::of(unpacked(archive.get(), i, fmt::format("{}: '{}'", file, name), room));
    room -= own.view.size();
    try {
      arrays.push_back(parse_npy(own, file, name));
    } catch (const Error& error) { // such as the names of the classes, which nothing needs
      arrays.push_back({.file = file, .name = name, .fault = error.what()});
    }
  }
  if (arrays.empty())
    throw Error(
        fmt::format("{}: this is a zip file without .npy arrays, such as .pt or .xlsx; save it as .npz or CSV", file));
  return arrays;
}

} // namespace halograd::data
