#pragma once
// DLPack packs the elements of a type of under 8 bits, and kernels give each a byte. This converts around a run.
// A function that gives null has recorded the error.

#include <cstddef>
#include <cstdint>
#include <span>

#include "kiln/abi.h"
#include "runtime/memory.h"

namespace kiln::runtime {

/// Null throughout if the context packs none of the model's tensors.
struct Packing {
  struct Output {
    std::span<std::byte> room;
    /// For the current run. The two are the same if the context holds the output.
    void *padded = nullptr, *packed = nullptr;
    int64_t count = 0;
  };

  /// What stands for the caller's inputs.
  DLTensor* inputs = nullptr;
  /// A room is for the padded copy of a tensor of static shape.
  std::span<std::byte>* input_rooms = nullptr;
  Output* outputs = nullptr;
};

/// Sets Context::packing, if the layout has memory.
void lay_out_packing(Context& context, Layout& layout);

/// Gives the inputs with a padded copy for each that is packed. Follows bind_input_shapes.
const DLTensor* unpack_inputs(Context& context, const DLTensor* inputs);

/// Where the run is to write a packed output of `count` elements. `owned` is the context's memory for it, or null if
/// the caller has a buffer.
void* room_for_packed_output(Context& context, int32_t index, const int64_t* shape, int64_t count, void* owned);

/// Follows a run that has succeeded.
void pack_outputs(Context& context);

}  // namespace kiln::runtime
