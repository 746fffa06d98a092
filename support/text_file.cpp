#include "support/text_file.h"

#include <unicode/ucnv.h>
#include <unicode/unistr.h>

#include "support/gzip.h"

namespace halograd {

std::string decode_text(std::string bytes) {
  const auto size = static_cast<std::int32_t>(std::min<std::size_t>(bytes.size(), INT32_MAX));
  std::int32_t mark = 0;
  UErrorCode status = U_ZERO_ERROR;
  const char* const encoding = ucnv_detectUnicodeSignature(bytes.data(), size, &mark, &status);
  if (encoding == nullptr) return bytes;
  std::string text;
  return icu::UnicodeString(bytes.data() + mark, size - mark, encoding).toUTF8String(text);
}

std::string read_text(const std::filesystem::path& path) { return decode_text(read_unzipped(path)); }

} // namespace halograd
