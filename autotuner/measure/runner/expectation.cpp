#include "autotuner/measure/runner/expectation.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "support/half.h"

namespace halograd::tuning {
namespace {

using Bytes = std::span<const std::byte>;

/// Operands lie end to end in their file, so they need not be aligned.
template <class T> T element_at(Bytes bytes, std::size_t i) {
  T value{};
  std::memcpy(&value, bytes.data() + i * sizeof value, sizeof value);
  return value;
}

float float_at(const protocol::Buffer& buffer, Bytes bytes, std::size_t i) {
  if (buffer.element_bytes == 4) return element_at<float>(bytes, i);
  if (buffer.element_bytes == 8) return static_cast<float>(element_at<double>(bytes, i));
  return buffer.is_bf16 ? widened(element_at<BrainFloat>(bytes, i)) : widened(element_at<Half>(bytes, i));
}

/// Calls `visit` with each live element of `a`, except in pages that `b` has too. Few pages of a table change.
void each_difference(const protocol::Buffer& buffer, Bytes a, Bytes b, const auto& visit) {
  constexpr std::size_t page = 4096;
  const std::size_t size = buffer.element_bytes;
  for (std::size_t begin = 0; begin < a.size(); begin += page) {
    const std::size_t end = std::min(begin + page, a.size());
    if (!b.empty() && std::memcmp(&a[begin], &b[begin], end - begin) == 0) continue;
    for (std::size_t i = begin / size; i < end / size; ++i) {
      const auto is_past = [&](const protocol::DeadPart& part) {
        return static_cast<std::int64_t>(i) / part.stride % part.extent >= part.live;
      };
      if (std::ranges::none_of(buffer.dead, is_past)) visit(i);
    }
  }
}

/// The largest finite difference between floats. Where `from` is empty or not finite, it is taken from zero.
float largest_change(const protocol::Buffer& buffer, Bytes to, Bytes from) {
  float largest = 0;
  each_difference(buffer, to, from, [&](std::size_t i) {
    const float start = from.empty() ? 0 : float_at(buffer, from, i);
    const float change = std::abs(float_at(buffer, to, i) - (std::isfinite(start) ? start : 0));
    if (std::isfinite(change)) largest = std::max(largest, change);
  });
  return largest;
}

bool agrees(const protocol::Buffer& buffer, Bytes got, Bytes expected, float allowance) {
  const float last_digits = buffer.element_bytes == 2 ? 0x1p-7F : 1e-6F;
  const auto is_close = [&](float a, float b) {
    return a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= allowance + last_digits * std::abs(b);
  };
  const std::size_t size = buffer.element_bytes;
  bool all = true;
  each_difference(buffer, got, expected, [&](std::size_t i) {
    all = all && (buffer.is_float ? is_close(float_at(buffer, got, i), float_at(buffer, expected, i))
                                  : std::memcmp(&got[i * size], &expected[i * size], size) == 0);
  });
  return all;
}

} // namespace

Expectation::Expectation(const protocol::Case& test, runtime::Device* device)
    : test_(test), device_(device), operands_(test.file), reference_(test, test.reference, operands_, device) {
  reference_.run(1);
  const std::byte* source = operands_.data();
  for (std::size_t i = 0; i < test.buffers.size(); ++i) {
    const protocol::Buffer& buffer = test.buffers[i];
    const Bytes before(source, buffer.read ? buffer.bytes : 0);
    changes_.push_back(buffer.written && buffer.is_float ? largest_change(buffer, reference_.buffer(i), before) : 0);
    source += before.size();
  }
}

std::string Expectation::fault_in(const Harness& harness) {
  if (!harness.margins_are_intact()) return "wrote outside its buffers";
  for (std::size_t i = 0; i < test_.buffers.size(); ++i) {
    if (test_.buffers[i].written && !is_right(harness, i)) return "computed a wrong value";
  }
  return "";
}

/// The tolerance for a buffer. Another order of summation rounds differently. The tolerance is relative to how much the
/// kernel changes the buffer, because an update in place is small beside the weights.
bool Expectation::is_right(const Harness& harness, std::size_t i) {
  const protocol::Buffer& buffer = test_.buffers[i];
  if (agrees(buffer, harness.buffer(i), reference_.buffer(i), 2e-3F * changes_[i])) return true;
  if (!buffer.is_float) return false;
  if (residues_.empty()) find_residues();
  return agrees(buffer, harness.buffer(i), reference_.buffer(i), 4 * residues_[i]);
}

/// How far the reference's result moves when the operands' last bits change. Where terms cancel, as in the gradient of
/// a bias before a normalisation, that rounding error is the whole result.
void Expectation::find_residues() {
  const std::vector<protocol::Buffer>& buffers = test_.buffers;
  residues_.assign(buffers.size(), 0);
  for (std::uint32_t salt = 0; salt < 4; ++salt) {
    Harness nudged(test_, test_.reference, operands_, device_);
    float scale = 0;
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      if (!buffers[i].read || !buffers[i].is_float) continue;
      scale = std::max(scale, largest_change(buffers[i], nudged.buffer(i), {}));
      if (buffers[i].element_bytes == sizeof(float)) nudged.nudge(i, salt);
    }
    nudged.run(1);
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      if (!buffers[i].written || !buffers[i].is_float) continue;
      const float moved = largest_change(buffers[i], nudged.buffer(i), reference_.buffer(i));
      // A larger difference comes from a comparison that flipped, and must not widen the tolerance.
      if (moved <= 1e-3F * scale) residues_[i] = std::max(residues_[i], moved);
    }
  }
}

} // namespace halograd::tuning
