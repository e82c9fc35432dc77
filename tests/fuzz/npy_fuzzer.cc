#include <cstdint>
#include <cstdlib>
#include <string>

#include "kiln/error.h"
#include "tools/data/npy.h"

/// Any bytes are either refused, or give an array that is the same after it is written and read again.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  kiln::NpyArray array;
  try {
    array = kiln::parse_npy({reinterpret_cast<const char*>(data), size});
  } catch (const kiln::Error&) {
    return 0;
  }
  std::string file = kiln::npy_header(array.type, array.shape);
  for (const std::byte byte : array.data) file += static_cast<char>(byte);
  const kiln::NpyArray again = kiln::parse_npy(file);
  if (again.type != array.type || again.shape != array.shape || again.data != array.data) std::abort();
  return 0;
}
