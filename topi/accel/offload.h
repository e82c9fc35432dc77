#pragma once
// The stages and schedules of offloaded calls. They are written against a Recipe, so they serve every accelerator.
//
// The CPU gathers operands into blocks with the layout and the type that the tiles have, intrinsics move and combine
// tiles, and the CPU applies the fused elementwise calls as it stores the result.

#include "target/accel/device.h"
#include "topi/variant.h"

namespace kiln::topi {

/// The algorithm of an offloaded kernel, as a trace names it.
inline constexpr const char* kAcceleratorAlgorithm = "accelerator";

/// Defines the kernel of a call that the target's accelerator accepts with `intrinsic`.
void build_offloaded(FusedCall& call, const std::string& intrinsic);

/// For a matrix product or a convolution.
void build_product(FusedCall& call, const accel::Recipe& recipe);
void build_upsampling(FusedCall& call, const accel::Recipe& recipe);

}  // namespace kiln::topi
