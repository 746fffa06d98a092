#pragma once

#include <array>

#include "backends/runtime/tensor_info.h"

namespace halograd::runtime {

/// Why the last failed call failed. Recording a failure allocates nothing.
class Report {
public:
  const char* error() const { return error_.data(); }
  /// After HALOGRAD_BAD_INDEX, the first coordinate of the offending position, or -1 if there is none.
  std::int64_t failed_row() const { return failed_row_; }
  /// Whether the failure came after the call had changed tensors.
  bool has_changed_tensors() const { return has_changed_tensors_; }

  /// Each of these keeps a message for `error()`, and returns the status.
  [[gnu::format(printf, 3, 4)]] halograd_status report(halograd_status status, const char* format, ...);
  halograd_status bad_index(const halograd_action& check, std::int32_t position, std::int64_t value,
                            std::int32_t limit);
  halograd_status not_finite(const halograd_action& check, float value);
  /// An update has left NaN or infinity in the tensor of this name, which may be null if it is not known.
  halograd_status stored_non_finite(const char* name);
  [[gnu::format(printf, 2, 3)]] void append(const char* format, ...);

private:
  std::array<char, 8192> error_{};
  std::int64_t failed_row_ = 0;
  bool has_changed_tensors_ = false;
};

} // namespace halograd::runtime
