#pragma once

#include <cstdint>

#include "kiln/abi.h"
#include "runtime/host_interface.h"

namespace kiln::runtime {

/// The bytes of one tensor of a run.
struct Extent {
  enum class Owner : uint8_t { kInput, kOutput, kLastResult };

  /// What `begin` and `end` count from: an OpenCL buffer, or 0 for the addresses of the process, which CUDA shares.
  uint64_t base, begin, end;
  Owner owner;
  int32_t index;
};

/// How many Context::extents must have room for.
inline int32_t most_extents() { return kiln_model_info.input_tensor_count + 2 * kiln_model_info.output_tensor_count; }

/// Checks that each of the caller's output buffers has its bytes to itself, since kernels read while they write.
/// Follows bind_input_shapes, with Context::outputs set. If it gives false, it has recorded the error.
bool check_no_overlap(Context& context, const DLTensor* inputs);

}  // namespace kiln::runtime
