#include "apps/data/data_file.h"

#include <fmt/core.h>

#include "backends/runtime/checkpoint/conversion.h"
#include "backends/runtime/checkpoint/safetensors.h"
#include "halograd/error.h"
#include "support/gzip.h"
#include "support/text_file.h"

namespace halograd::data {
namespace {

/// The high bytes of its header's length are zero, which no text has before a brace.
bool is_safetensors(std::string_view bytes) {
  return bytes.size() > 8 && bytes.substr(5, 4) == std::string_view("\0\0\0{", 4);
}

/// Calls a reader that opens the file itself. Its errors name a pipe as the user did, and not by its copy's path.
template <class Read> auto read_by_path(const OpenFile& file, const Read& read) {
  try {
    return read(file.path());
  } catch (const std::runtime_error& error) {
    const std::string_view message = error.what();
    if (file.path() == file.name() || !message.starts_with(file.path())) throw;
    throw Error(fmt::format("{}{}", file.name(), message.substr(file.path().size())));
  }
}

std::vector<FileArray> read_safetensors(const std::string& path, const std::shared_ptr<const OpenFile>& opened) {
  const auto file = read_by_path(
      *opened, [](const std::string& own) { return std::make_shared<const runtime::SafetensorsFile>(own); });
  const runtime::Pages& pages = file->parts().pages();
  std::vector<FileArray> arrays;
  for (const auto& [name, tensor] : file->tensors) {
    const std::int64_t size = runtime::dtype_size(tensor.dtype);
    const std::string_view view(reinterpret_cast<const char*>(pages.data() + tensor.offset),
                                size > 0 ? size * runtime::element_count(tensor.shape) : 0);
    arrays.push_back({path, name, tensor.dtype, tensor.shape, {view, file, &pages, opened}});
    FileArray& array = arrays.back();
    if (size == 0)
      array.fault = fmt::format("{} has the type {}, which cannot be converted", array.subject(), array.dtype);
  }
  return arrays;
}

} // namespace

DataFile read_data_file(const std::string& path, const TableFormat& format) {
  using Kind = DataFile::Kind;
  const auto refusal = [&](const char* cause) { return Error(fmt::format("{}: {}", path, cause)); };
  Bytes bytes = Bytes::mapped(path);
  const bool is_raw = path.ends_with(".raw") || path.ends_with(".bin");
  if (!is_raw && bytes.view.starts_with("\x1F\x8B\x08") && !is_safetensors(bytes.view))
    bytes = Bytes::of(read_by_path(*bytes.file, read_unzipped));
  if (bytes.view.empty()) throw refusal("the file is empty");
  if (is_safetensors(bytes.view) && !path.ends_with(".raw")) {
    if (bytes.mapping == nullptr) throw refusal("this is gzipped safetensors; unpack it first");
    return {Kind::Safetensors, read_safetensors(path, bytes.file)};
  }
  if (is_raw) return {Kind::Raw, {{path, "", "U8", {std::ssize(bytes.view)}, bytes}}};
  if (bytes.view.starts_with(npy_magic)) return {Kind::Arrays, {parse_npy(bytes, path)}};
  if (bytes.view.starts_with("PK\x03\x04") || bytes.view.starts_with("PK\x05\x06"))
    return {Kind::Arrays, parse_npz(bytes, path)};
  if (is_idx(bytes.view)) return {Kind::Arrays, {parse_idx(bytes, path)}};

  const bool is_utf16 = bytes.view.starts_with("\xFF\xFE") || bytes.view.starts_with("\xFE\xFF");
  if (!is_utf16 && bytes.view.substr(0, 4096).find('\0') != std::string_view::npos) {
    throw refusal("this is not a safetensors, .npy, .npz, IDX or CSV file, or it is truncated. A file of bare numbers "
                  "needs the extension .raw");
  }
  if (bytes.view.size() > largest_unzipped) throw refusal("it holds more than 2 GiB of text; save it as .npy");
  return {Kind::Table, {}, parse_table(decode_text(std::string(bytes.view)), path, format)};
}

} // namespace halograd::data
