#pragma once
// The outputs that a context keeps from one step to the next. A function that gives false has recorded the error.
//
// The states that the version at hand appends to share one slab, in which each has `room` along its growing axis.
// Any other is dense, in a block that the next step's output then replaces.

#include <cstddef>
#include <cstdint>
#include <span>

#include "kiln/abi.h"
#include "runtime/memory.h"
#include "runtime/state_tables.h"

namespace kiln::runtime {

struct HeldState {
  int64_t* shape = nullptr;
  /// Null if it is all zeros, and no version has had to read them.
  std::byte* data = nullptr;
  /// The axis that has room, or -1 if `data` is a block of its own.
  int32_t slab_axis = -1;
  /// If not, the next step starts it from the sizes of the other inputs.
  bool has_value = false;
};

struct States {
  HeldState* held = nullptr;
  /// What stands for the caller's arrays during a step.
  DLTensor *inputs = nullptr, *outputs = nullptr;
  Region slab;
  int64_t room = 0;
  /// What `get_state` last gave: the shape, the strides and the elements.
  Region copy;
};

inline std::span<const StateInfo> state_infos() {
  return {kiln_model_info.states, static_cast<size_t>(kiln_model_info.state_count)};
}

// In state_memory.cc.

/// Sets Context::states, if the layout has memory.
void lay_out_states(Context& context, Layout& layout);
void release_states(Context& context);
/// Gives up the state's memory and its value.
void clear_state(Context& context, int32_t index);
void clear_states(Context& context);
/// The bytes of a dense tensor of the state's type.
int64_t dense_bytes(int32_t index, const int64_t* shape);
void copy_densely(const Context& context, int32_t index, std::byte* destination);
/// Follows the `prepare` of Context::version, and moves each state to where that wants it. This may change the room.
bool arrange_states(Context& context, int64_t least_room);
/// Tells the version where the states are, and where to write those that stay there.
void point_at_states(Context& context);

// In step.cc.

/// What a step is told beside its tensors.
struct StepLimits {
  /// How long the states are expected to become.
  int64_t least_room = 0;
  /// How many of the last rows of logits are wanted.
  int64_t rows = INT32_MAX;
};

/// Checks that the inputs of a step have the types and shapes that the model and its states need.
bool bind_step_shapes(Context& context, const DLTensor* inputs);
bool step(Context& context, const DLTensor* inputs, DLTensor* outputs, StepLimits limits);
/// Makes the arena large enough for a step on `inputs` once the states have grown by `more`, if that is possible.
void reserve_for_later_step(Context& context, const DLTensor* inputs, int64_t more, StepLimits limits);

}  // namespace kiln::runtime
