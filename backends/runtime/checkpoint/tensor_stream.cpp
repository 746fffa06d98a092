#include "backends/runtime/checkpoint/tensor_stream.h"

#include "backends/runtime/checkpoint/coded_stream.h"
#include "backends/runtime/checkpoint/conversion.h"

#include "backends/runtime/checkpoint/safetensors.h"

#include <algorithm>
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
    for (int axis = info.rank - 2; axis >= 0; rest /= info.shape[axis--])
      start += axis_offset(tensor.layout[axis], rest % info.shape[axis]);
    const std::int64_t column = (first + done) % row;
    const std::int64_t length = std::min(row - column, count - done);
    const auto one_by_one = [&](auto bytes) {
      for (std::int64_t i = 0; i < length; ++i)
        copy((start + (column + i) * last.stride) * bytes, (done + i) * bytes, bytes);
    };
    if (last.block == 0 && last.stride != 1 && size <= 4) { // most matrices, so each size has a loop of its own
      size == 4   ? one_by_one(std::integral_constant<std::int64_t, 4>())
      : size == 2 ? one_by_one(std::integral_constant<std::int64_t, 2>())
                  : one_by_one(std::integral_constant<std::int64_t, 1>());
    } else {
      for (std::int64_t i = 0, run = 0; i < length; i += run) {
        run = last.block > 0     ? std::min(last.block - (column + i) % last.block, length - i)
              : last.stride == 1 ? length
                                 : 1;
        copy((start + axis_offset(last, column + i)) * size, (done + i) * size, run * size);
      }
    }
    done += length;
  }
}

bool is_row_major(const halograd_stored_tensor& tensor) {
  std::int64_t stride = 1;
  for (int axis = tensor.info.rank - 1; axis >= 0; stride *= tensor.info.shape[axis--]) {
    if (tensor.layout[axis].stride != stride || tensor.layout[axis].block != 0) return false;
  }
  return true;
}

} // namespace

void for_each_piece(const halograd_tensor_info& info,
                    const std::function<void(std::int64_t, std::int64_t, std::span<std::byte>)>& visit) {
  const std::int64_t total = element_count(shape_of(info));
  std::vector<std::byte> room(std::min(total, elements_per_piece) * size_of(info.type));
  for (std::int64_t first = 0; first < total; first += elements_per_piece) {
    const std::int64_t count = std::min(elements_per_piece, total - first);
    visit(first, count, std::span(room).first(count * size_of(info.type)));
  }
}

void lay_out(const halograd_stored_tensor& tensor, std::int64_t first, std::int64_t count, const std::byte* values,
             std::byte* storage) {
  for_each_run(tensor, first, count,
               [=](auto stored, auto plain, auto bytes) { std::memcpy(storage + stored, values + plain, bytes); });
}

void convert_for(const char* name, halograd_type from_type, const std::byte* from, std::int64_t count,
                 halograd_type to_type, std::byte* to) {
  const std::int64_t done = convert(dtype_of(from_type), from, count, to_type, to);
  if (done == count) return;
  throw RuntimeError(HALOGRAD_INVALID_ARGUMENT,
                     "the value " + element_text(dtype_of(from_type), from + done * size_of(from_type)) + " of '" +
                         name + "' does not fit " + type_name(to_type));
}

Producer transposing(Producer matrix, std::int64_t rows, std::int64_t columns) {
  return [=, all = std::vector<float>()](std::int64_t first, std::int64_t count, std::byte* out) mutable {
    if (first == 0) {
      all.resize(rows * columns);
      matrix(0, rows * columns, reinterpret_cast<std::byte*>(all.data()));
    }
    for (std::int64_t i = first; i < first + count; ++i)
      std::memcpy(out + (i - first) * sizeof(float), &all[i % rows * columns + i / rows], sizeof(float));
    if (first + count == rows * columns) all = std::vector<float>();
  };
}

TensorStream::TensorStream(Engine& engine, const halograd_stored_tensor& tensor)
    : engine_(engine), tensor_(tensor), on_host_(engine.host_address(tensor.place)),
      coded_(tensor.coding != HALOGRAD_PLAIN ? std::make_shared<CodedStream>(engine, tensor) : nullptr) {}

halograd_place TensorStream::part(std::int64_t first, std::int64_t count) const {
  const std::int64_t size = size_of(tensor_.info.type);
  return {tensor_.place.block, tensor_.place.offset + first * size, count * size};
}

bool TensorStream::is_last(std::int64_t first, std::int64_t count) const {
  return first + count == element_count(shape_of(tensor_.info));
}

void TensorStream::read(std::int64_t first, std::int64_t count, std::byte* values) {
  if (coded_) return coded_->read(first, count, values);
  if (is_row_major(tensor_)) return engine_.read(part(first, count), values);
  if (on_host_ == nullptr && first == 0) {
    copy_.resize(tensor_.place.bytes);
    engine_.read(tensor_.place, copy_.data());
  }
  const std::byte* const storage = on_host_ != nullptr ? on_host_ : copy_.data();
  for_each_run(tensor_, first, count,
               [&](auto stored, auto plain, auto bytes) { std::memcpy(values + plain, storage + stored, bytes); });
  if (is_last(first, count)) copy_ = std::vector<std::byte>();
}

void TensorStream::write(std::int64_t first, std::int64_t count, const std::byte* values) {
  if (coded_) return coded_->write(first, count, values);
  if (is_row_major(tensor_)) return engine_.write(part(first, count), values);
  if (on_host_ == nullptr) copy_.resize(tensor_.place.bytes);
  lay_out(tensor_, first, count, values, on_host_ != nullptr ? on_host_ : copy_.data());
  if (on_host_ == nullptr && is_last(first, count)) engine_.write(tensor_.place, copy_.data());
}

void TensorStream::read_as(halograd_type type, std::int64_t first, std::int64_t count, std::byte* values) {
  if (type == tensor_.info.type) return read(first, count, values);
  std::vector<std::byte> own(count * size_of(tensor_.info.type));
  read(first, count, own.data());
  convert_for(tensor_.info.name, tensor_.info.type, own.data(), count, type, values);
}

void TensorStream::write_from(halograd_type type, std::int64_t first, std::int64_t count, const std::byte* values) {
  std::vector<std::byte> own(count * size_of(tensor_.info.type));
  convert_for(tensor_.info.name, type, values, count, tensor_.info.type, own.data());
  write(first, count, own.data());
}

} // namespace halograd::runtime
