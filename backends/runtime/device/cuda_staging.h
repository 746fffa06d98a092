#pragma once

#include <algorithm>
#include <cstring>

#include "backends/runtime/device/cuda_context.h"

namespace halograd::runtime::cuda {

/// Copies from pageable memory by way of a ring of pinned buffers. The driver does not promise to have read a pageable
/// source when an asynchronous copy returns. The host waits only when the whole ring is still to be read.
class Staging {
public:
  Staging(const Context& context, Handle stream)
      : context_(context), stream_(stream), memory_(context.allocate_pinned(buffer_count * buffer_bytes)) {
    for (std::shared_ptr<void>& event : emptied_) event = context.make_event(event_without_timing);
  }

  void write(Address to, const std::byte* from, std::size_t bytes) {
    context_.during([&] {
      for (std::size_t done = 0; done < bytes;) {
        if (used_ == buffer_bytes) take_next_buffer();
        const std::size_t length = std::min(bytes - done, buffer_bytes - used_);
        std::byte* const place = static_cast<std::byte*>(memory_.get()) + current_ * buffer_bytes + used_;
        std::memcpy(place, from + done, length);
        used_ += (length + alignment - 1) / alignment * alignment;
        driver().cuMemcpyAsync(to + done, address_of(place), length, stream_);
        done += length;
      }
    });
  }

private:
  static constexpr std::size_t buffer_count = 4;
  static constexpr std::size_t buffer_bytes = 4 << 20;
  static constexpr std::size_t alignment = 256;

  /// Waiting for an event that was never recorded returns at once.
  void take_next_buffer() {
    const std::size_t next = (current_ + 1) % buffer_count;
    driver().cuEventRecord(emptied_.at(current_).get(), stream_);
    driver().cuEventSynchronize(emptied_.at(next).get());
    current_ = next;
    used_ = 0;
  }

  const Context& context_;
  Handle stream_;
  std::shared_ptr<void> memory_;
  std::array<std::shared_ptr<void>, buffer_count> emptied_;
  std::size_t current_ = 0;
  std::size_t used_ = 0;
};

} // namespace halograd::runtime::cuda
