#include <cstdint>

#include "schedule/trace.h"

/// Any text is either refused, or gives traces whose own text reads back the same.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::vector<kiln::KernelTrace> entries;
  try {
    entries = kiln::parse_schedule_file({reinterpret_cast<const char*>(data), size}, "fuzz");
  } catch (const kiln::Error&) {
    return 0;
  }
  for (const kiln::KernelTrace& entry : entries) {
    const std::string text = to_string(entry.trace);
    kiln::ensure(to_string(kiln::parse_trace(text, "printed")) == text, "a trace does not read back");
  }
  return 0;
}
