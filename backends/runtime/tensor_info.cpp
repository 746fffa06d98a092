#include "backends/runtime/tensor_info.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace halograd::runtime {
namespace {

std::int64_t axis_offset(const halograd_axis_layout& axis, std::int64_t index) {
  return axis.block > 0 ? index / axis.block * axis.stride + index % axis.block : index * axis.stride;
}

/// Calls `copy(stored, plain, bytes)` with byte offsets, for runs that are contiguous on both sides.
template <class Copy>
void for_each_run(const halograd_stored_tensor& tensor, std::int64_t first, std::int64_t count, const Copy& copy) {
  const halograd_tensor_info& info = tensor.info;
  const std::int64_t size = size_of(info.type);
  if (info.rank == 0) return copy(0, 0, count * size);
  const halograd_axis_layout& last = tensor.layout[info.rank - 1];
  const std::int64_t row = info.shape[info.rank - 1];
  for (std::int64_t done = 0; done < count;) {
    std::int64_t start = 0;
    std::int64_t rest = (first + done) / row;
    for (int axis = info.rank - 2; axis >= 0; rest /= info.shape[axis--]) {
      start += axis_offset(tensor.layout[axis], rest % info.shape[axis]);
    }
    const std::int64_t column = (first + done) % row;
    const std::int64_t length = std::min(row - column, count - done);
    const std::int64_t run = last.stride == 1 && last.block == 0 ? length : 1;
    for (std::int64_t i = 0; i < length; i += run)
      copy((start + axis_offset(last, column + i)) * size, (done + i) * size, run * size);
    done += length;
  }
}

} // namespace

std::int64_t size_of(halograd_type type) {
  if (type == HALOGRAD_BOOL || type == HALOGRAD_U8) return 1;
  return type == HALOGRAD_I64 ? 8 : 4;
}

const char* type_name(halograd_type type) {
  constexpr std::array names = {"bool", "u8", "i32", "u32", "i64", "f32"};
  return static_cast<std::size_t>(type) < names.size() ? names.at(type) : "an unknown type";
}

std::int64_t element_count(std::span<const std::int64_t> shape) {
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) count *= extent;
  return count;
}

std::string shape_text(std::span<const std::int64_t> shape) {
  std::string text;
  for (const std::int64_t extent : shape) text.append(text.empty() ? "" : ", ").append(std::to_string(extent));
  return "[" + text + "]";
}

void copy_in(const halograd_stored_tensor& tensor, std::byte* storage, std::int64_t first, std::int64_t count,
             const std::byte* values) {
  for_each_run(tensor, first, count, [&](std::int64_t stored, std::int64_t plain, std::int64_t bytes) {
    std::memcpy(storage + stored, values + plain, bytes);
  });
}

void copy_out(const halograd_stored_tensor& tensor, const std::byte* storage, std::int64_t first, std::int64_t count,
              std::byte* values) {
  for_each_run(tensor, first, count, [&](std::int64_t stored, std::int64_t plain, std::int64_t bytes) {
    std::memcpy(values + plain, storage + stored, bytes);
  });
}

} // namespace halograd::runtime
