#include <algorithm>

#include "runtime/host_interface.h"

namespace kiln::runtime {

KILN_RUNTIME_OP(nonzero) {
  const Tensor& x = call.inputs[0];
  const uint8_t* flags = x.as<uint8_t>();
  const int64_t count = x.count();
  const int64_t found = count - std::count(flags, flags + count, 0);
  auto* positions = call.result<int64_t>(0, {x.rank, found});
  if (positions == nullptr) return false;
  if (x.rank == 0) return true;

  for (int64_t element = 0, column = 0; column < found; ++element) {
    if (flags[element] == 0) continue;
    auto rest = static_cast<uint32_t>(element);
    for (int32_t axis = x.rank - 1; axis > 0; --axis) {
      const auto size = static_cast<uint32_t>(x.shape[axis]);
      positions[axis * found + column] = rest % size;
      rest /= size;
    }
    positions[column++] = rest;
  }
  return true;
}

}  // namespace kiln::runtime
