#pragma once
// Checks of the caller's tensors. One that gives false has recorded the error.

#include <cstdint>

#include "runtime/context.h"

namespace kiln::runtime {

bool check_output_count(Context& context, const DLTensor* outputs, int32_t count);

/// Checks types and shapes, copies them to `context.inputs`, and sets `context.version`.
bool bind_input_shapes(Context& context, const DLTensor* inputs, int32_t count);

/// Follows bind_input_shapes.
bool bind_input_data(Context& context, const DLTensor* inputs);

/// Where to write output `index`, of that shape, in the buffer that the caller gave for it; null if it is unfit.
void* checked_output_data(Context& context, int32_t index, const int64_t* shape);

}  // namespace kiln::runtime
