#include "backends/runtime/report.h"

#include <cinttypes>
#include <cmath>
#include <cstdarg>
#include <cstdio>
#include <cstring>

namespace halograd::runtime {

halograd_status Report::report(halograd_status status, const char* format, ...) {
  std::va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(error_.data(), error_.size(), format, arguments);
  va_end(arguments);
  has_changed_tensors_ = false;
  return status;
}

void Report::append(const char* format, ...) {
  const std::size_t used = std::strlen(error_.data());
  std::va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(&error_[used], error_.size() - used, format, arguments);
  va_end(arguments);
}

halograd_status Report::bad_index(const halograd_action& check, std::int32_t position, std::int64_t value,
                                  std::int32_t limit) {
  if (position < 0) { // a count, which no one example is to blame for
    failed_row_ = position;
    if (position == INT32_MIN)
      return report(HALOGRAD_BAD_INDEX, "%s is %" PRId64 ", and must be %d", check.subject, value, limit);
    if (value < limit) return report(HALOGRAD_BAD_INDEX, "%s is %" PRId64 ", which is too small", check.subject, value);
    return report(HALOGRAD_BAD_INDEX, "%s is %" PRId64 ", which is more than the capacity of %d", check.subject, value,
                  limit - 1);
  }
  const std::span extents(check.inner_extents, check.inner_rank);
  std::int64_t span = element_count(extents);
  failed_row_ = position / span;
  report(HALOGRAD_BAD_INDEX, "%s is %" PRId64 " at position [%" PRId64, check.subject, value, failed_row_);
  for (const std::int64_t extent : extents) {
    span /= extent;
    append(", %" PRId64, position / span % extent);
  }
  append("], outside 0 to %d", limit - 1);
  return HALOGRAD_BAD_INDEX;
}

halograd_status Report::not_finite(const halograd_action& check, float value) {
  return report(check.kind == HALOGRAD_CHECK_FINITE ? HALOGRAD_NOT_FINITE : HALOGRAD_SKIPPED,
                "%s is not finite (%s): the batch holds NaN or infinity, or training has diverged", check.subject,
                std::isnan(value) ? "NaN" : "infinity");
}

halograd_status Report::stored_non_finite(const char* name) {
  report(HALOGRAD_NOT_FINITE,
         "'%s' is not finite after its update: a gradient is NaN or infinite, or training has diverged",
         name != nullptr ? name : "a tensor");
  has_changed_tensors_ = true;
  return HALOGRAD_NOT_FINITE;
}

} // namespace halograd::runtime
