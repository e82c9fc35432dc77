#include <cstdint>

#include "ir/text.h"

/// Any text is either refused, or gives a function whose own text reads back.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  kiln::Function function;
  try {
    function = kiln::parse_function({reinterpret_cast<const char*>(data), size});
  } catch (const kiln::Error&) {
    return 0;
  }
  kiln::parse_function(kiln::print(function, true));
  return 0;
}
