#pragma once
// Checks of the caller's tensors. One that gives false has recorded the error.

#include <cstdint>

#include "runtime/context.h"

namespace kiln::runtime {

enum class Side : uint8_t { kInput, kOutput };

/// One of the model's tensors, as a message names it.
struct Subject {
  Side side;
  int32_t index;
};

Message& operator<<(Message& message, Subject subject);
/// As "float32[batch, 3]".
Message& operator<<(Message& message, const DLTensor& tensor);
Message& operator<<(Message& message, const TensorInfo& tensor);

/// These record no error.
bool fits(const VersionInfo& version, const DLTensor* inputs);
bool has_type_and_rank(const DLTensor& tensor, const TensorInfo& info);

bool check_input_count(Context& context, const DLTensor* inputs, int32_t count);
bool check_output_count(Context& context, const DLTensor* outputs, int32_t count);

/// Checks types and shapes, copies them to `context.inputs`, and sets `context.first_fit`.
bool bind_input_shapes(Context& context, const DLTensor* inputs, int32_t count);

/// Follows bind_input_shapes.
bool bind_input_data(Context& context, const DLTensor* inputs);

/// Checks that the buffer that the caller gave for output `index` has its type, and that shape.
bool check_output_buffer(Context& context, int32_t index, const int64_t* shape);

/// Checks that a tensor with elements has data, and is dense.
bool check_layout(Context& context, Subject subject, const DLTensor& tensor);

/// The first element of a tensor that must be in CPU memory; null if it is unfit.
void* checked_data(Context& context, Subject subject, const DLTensor& tensor);

}  // namespace kiln::runtime
