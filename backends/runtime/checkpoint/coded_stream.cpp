#include "backends/runtime/checkpoint/coded_stream.h"

#include <cstring>
#include <utility>

#include "backends/runtime/checkpoint/conversion.h"

namespace halograd::runtime {
namespace {

bool has_codes(halograd_coding coding) { return coding >= HALOGRAD_AS_INT8; }

template <class T> std::byte* bytes_of(std::vector<T>& values) { return reinterpret_cast<std::byte*>(values.data()); }

} // namespace

std::span<const halograd_stored_tensor> parts_of(const halograd_stored_tensor& tensor) {
  return {&tensor + tensor.parts, tensor.coding == HALOGRAD_PLAIN ? 0U : has_codes(tensor.coding) ? 2U : 1U};
}

std::string coding_fault(const halograd_stored_tensor& tensor, const std::byte* values, std::int64_t count) {
  for (std::int64_t i = 0; i < count && tensor.coding != HALOGRAD_PLAIN; ++i) {
    float value = 0;
    std::memcpy(&value, values + i * sizeof value, sizeof value);
    // A group's scale is bf16, so codes have that range.
    const float stored = tensor.coding == HALOGRAD_AS_F16 ? widened(as_half(value)) : widened(as_brain_float(value));
    const bool overflows = !std::isfinite(stored) && (has_codes(tensor.coding) || std::isfinite(value));
    if (!overflows && (tensor.is_exact == 0 || stored == value || std::isnan(value))) continue;
    return std::string("'") + tensor.info.name + "' is stored as " +
           std::array{"f32", "bf16", "f16", "int8", "int4"}.at(tensor.coding) +
           (tensor.is_exact != 0 ? ", as its first file had it" : "") + ", which cannot hold " +
           element_text("F32", values + i * sizeof value) + "; build the step with --frozen-type f32";
  }
  return {};
}

CodedStream::CodedStream(Engine& engine, const halograd_stored_tensor& tensor) {
  for (const halograd_stored_tensor& part : parts_of(tensor)) parts_.emplace_back(engine, part);
  if (!has_codes(tensor.coding)) return;
  format_.emplace(tensor.coding == HALOGRAD_AS_INT8 ? 8 : 4, shape_of(tensor.info));
  row_.resize(format_->values());
  codes_.resize(format_->code_bytes());
  scales_.resize(format_->scales());
}

template <class Visit>
void CodedStream::for_each_row(std::int64_t first, std::int64_t count, const Visit& visit) const {
  for (std::int64_t done = 0, length = 0; done < count; done += length) {
    const std::int64_t column = (first + done) % std::ssize(row_);
    length = std::min<std::int64_t>(std::ssize(row_) - column, count - done);
    visit((first + done) / std::ssize(row_), column, done, length);
  }
}

void CodedStream::read(std::int64_t first, std::int64_t count, std::byte* values) {
  if (!format_) return parts_[0].read_as(HALOGRAD_F32, first, count, values);
  const Quantization& format = *format_;
  for_each_row(first, count, [&](std::int64_t row, std::int64_t column, std::int64_t done, std::int64_t length) {
    if (std::exchange(decoded_row_, row) != row) {
      parts_[0].read(row * std::ssize(codes_), std::ssize(codes_), bytes_of(codes_));
      parts_[1].read(row * std::ssize(scales_), std::ssize(scales_), bytes_of(scales_));
      format.decode(codes_.data(), scales_.data(), row_.data());
    }
    std::memcpy(values + done * sizeof(float), &row_[column], length * sizeof(float));
  });
}

void CodedStream::write(std::int64_t first, std::int64_t count, const std::byte* values) {
  if (!format_) return parts_[0].write_from(HALOGRAD_F32, first, count, values);
  const Quantization& format = *format_;
  for_each_row(first, count, [&](std::int64_t row, std::int64_t column, std::int64_t done, std::int64_t length) {
    std::memcpy(&row_[column], values + done * sizeof(float), length * sizeof(float));
    if (column + length < std::ssize(row_)) return;
    format.encode(row_.data(), codes_.data(), scales_.data());
    parts_[0].write(row * std::ssize(codes_), std::ssize(codes_), bytes_of(codes_));
    parts_[1].write(row * std::ssize(scales_), std::ssize(scales_), bytes_of(scales_));
  });
}

} // namespace halograd::runtime
