#include <cstdint>
#include <cstdlib>
#include <string>

#include "cli/npy.h"
#include "kiln/error.h"

/// Any bytes are either refused, or give an array that is the same after it is written and read again.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  kiln::cli::NpyArray array;
  try {
    array = kiln::cli::parse_npy({reinterpret_cast<const char*>(data), size});
  } catch (const kiln::Error&) {
    return 0;
  }
  std::string file = kiln::cli::npy_header(array.type, array.shape);
  for (const std::byte byte : array.data) file += static_cast<char>(byte);
  const kiln::cli::NpyArray again = kiln::cli::parse_npy(file);
  if (again.type != array.type || again.shape != array.shape || again.data != array.data) std::abort();
  return 0;
}
