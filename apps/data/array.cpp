#include "apps/data/array.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include <fmt/core.h>

#include "backends/runtime/checkpoint/conversion.h"
#include "halograd/error.h"

namespace halograd::data {

Bytes Bytes::mapped(const std::string& path) {
  const std::shared_ptr<const OpenFile> file = OpenFile::open(path);
  const auto pages = std::make_shared<const runtime::Pages>(file->path());
  return {{reinterpret_cast<const char*>(pages->data()), pages->size()}, pages, pages.get(), file};
}

Bytes Bytes::of(std::string bytes) {
  const auto owned = std::make_shared<const std::string>(std::move(bytes));
  return {*owned, owned};
}

std::string FileArray::subject() const { return name.empty() ? file + ": it" : fmt::format("{}: '{}'", file, name); }
std::int64_t FileArray::elements() const { return runtime::element_count(shape); }

const std::byte* FileArray::at(std::int64_t element) const {
  return reinterpret_cast<const std::byte*>(bytes.view.data()) + element * runtime::dtype_size(dtype);
}

void FileArray::read(std::int64_t first, std::int64_t count, DType type, void* out) const {
  const std::int64_t done =
      runtime::convert(dtype, at(first), count, static_cast<halograd_type>(type), static_cast<std::byte*>(out));
  if (done == count) return;
  throw Error(fmt::format("{} holds {} at row-major position {}, which does not fit {}", subject(),
                          runtime::element_text(dtype, at(first + done)), first + done,
                          runtime::type_name(static_cast<halograd_type>(type))));
}

void FileArray::check_size() const {
  if (shape.size() > max_rank)
    throw Error(fmt::format("{} has {} axes, and the limit is {}", subject(), shape.size(), max_rank));
  const std::string text = runtime::shape_text(shape);
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(count, std::max<std::int64_t>(extent, 1), &count) || count > max_elements)
      throw Error(fmt::format("{} has shape {}, and the limit is 2^40 elements", subject(), text));
  }
  const std::int64_t needed = elements() * runtime::dtype_size(dtype);
  if (needed > std::ssize(bytes.view))
    throw Error(fmt::format("{} is truncated: {} {} needs {} more bytes", subject(), dtype, text,
                            needed - std::ssize(bytes.view)));
  if (needed < std::ssize(bytes.view))
    throw Error(fmt::format("{} has {} bytes after its {} {}; a file may hold only one array", subject(),
                            std::ssize(bytes.view) - needed, dtype, text));
}

void FileArray::swap_bytes() {
  const std::int64_t size = runtime::dtype_size(dtype);
  if (size == 1) return;
  std::string copy(bytes.view);
  for (auto element = copy.begin(); element != copy.end(); element += size) std::reverse(element, element + size);
  bytes = Bytes::of(std::move(copy));
}

void FileArray::reverse_axes() {
  const std::int64_t size = runtime::dtype_size(dtype);
  Extents strides;
  for (std::int64_t stride = size; const std::int64_t extent : shape)
    strides.push_back(std::exchange(stride, stride * extent));
  std::string copy(bytes.view.size(), '\0');
  Extents position(shape.size());
  for (std::int64_t to = 0, from = 0; to < std::ssize(copy); to += size) {
    std::memcpy(&copy[to], &bytes.view[from], size);
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      from += strides[axis];
      if (++position[axis] < shape[axis]) break;
      from -= strides[axis] * std::exchange(position[axis], 0);
    }
  }
  bytes = Bytes::of(std::move(copy));
}

void FileArray::forget(std::size_t largest_kept) const {
  if (bytes.mapping != nullptr && bytes.mapping->size() > largest_kept) bytes.mapping->forget(at(0), bytes.view.size());
}

void FileArray::copy_rows(std::int64_t first, std::span<const std::int64_t> rows, std::byte* out) const {
  // A mapping is the fastest way to the rows as long as its pages can all stay. But the system reads and maps up to
  // megabytes around each page that is touched, which is wasted on a file that is too large to stay.
  constexpr std::size_t largest_mapped_file = 256 << 20;
  constexpr std::size_t largest_mapped_member = 16 << 20; // of a larger file
  const std::int64_t size = at(elements() / shape[0]) - at(0);
  const std::byte* const all = at(0) + first * size;
  if (bytes.mapping != nullptr && bytes.mapping->size() > largest_mapped_file &&
      bytes.view.size() > largest_mapped_member) {
    std::vector<std::int64_t> offsets;
    offsets.reserve(rows.size());
    for (const std::int64_t row : rows) offsets.push_back(all - bytes.mapping->data() + row * size);
    return bytes.file->read_scattered(offsets, size, out);
  }
  // Shuffled rows miss the cache. Prefetching them together overlaps the misses.
  for (const std::int64_t row : rows) __builtin_prefetch(all + row * size);
  for (std::int64_t i = 0; i < std::ssize(rows); ++i) std::memcpy(out + i * size, all + rows[i] * size, size);
}

} // namespace halograd::data
