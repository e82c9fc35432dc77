#include "support/plain_text.h"

#include <unicode/ucnv.h>
#include <unicode/unistr.h>

#include <algorithm>

namespace kiln {

std::string plain_text(std::string_view bytes) {
  const auto size = static_cast<int32_t>(std::min<size_t>(bytes.size(), INT32_MAX));
  int32_t mark = 0;
  UErrorCode status = U_ZERO_ERROR;
  std::string text;
  if (const char* encoding = ucnv_detectUnicodeSignature(bytes.data(), size, &mark, &status)) {
    icu::UnicodeString(bytes.data() + mark, size - mark, encoding).toUTF8String(text);
  } else {
    text = bytes;
  }
  size_t kept = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '\r' || text[at + 1] != '\n') text[kept++] = text[at] == '\r' ? '\n' : text[at];
  }
  text.resize(kept);
  return text;
}

}  // namespace kiln
