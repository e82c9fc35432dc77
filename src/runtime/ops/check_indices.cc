#include "runtime/host_interface.h"

// The integers are the first axis addressed, then the size of each axis addressed.
KILN_RUNTIME_OP(check_indices) {
  const int64_t first_axis = call.integers[0];
  const int64_t* sizes = call.integers + 1;
  const int64_t depth = call.integer_count - 1;
  const int64_t* indices = call.inputs[0].as<int64_t>();
  const int64_t count = call.inputs[0].count();
  for (int64_t k = 0, axis = 0; k < count; ++k, axis = axis + 1 == depth ? 0 : axis + 1) {
    if (indices[k] < -sizes[axis] || indices[k] >= sizes[axis])
      return call.fail(
          "index {} (element {} of the indices) is out of range for axis {}, whose size is {}: an index must be at "
          "least -size and less than size",
          {indices[k], k, first_axis + axis, sizes[axis]});
  }
  return true;
}
