#pragma once
// The text that a context is generating. A function that gives false has recorded the error.

#include <cstdint>
#include <span>

#include "kiln/abi.h"
#include "runtime/memory.h"
#include "runtime/sampler.h"
#include "runtime/state_tables.h"

namespace kiln::runtime {

struct Generation {
  /// False before `begin_generation`, after a failure, and once something else has changed the states.
  bool is_going = false;
  /// The prompt and the tokens after it, of which the states hold the first `fed`.
  Region text;
  int64_t length = 0, fed = 0;
  /// The length at which the text ends, and that for which there is memory.
  int64_t final_length = 0, reserved_length = 0;
  /// Whether the arena too is large enough for `reserved_length`.
  bool has_arena = false;

  Sampler sampler;
  std::span<const int64_t> stop;
  /// For the two lists of ids, the inputs that are made here, and the sampler.
  Region lists, feeds, scratch;
  DLTensor *inputs = nullptr, *outputs = nullptr;
  /// The shapes of `inputs`, end to end.
  int64_t* sizes = nullptr;

  [[nodiscard]] int64_t* tokens() const { return reinterpret_cast<int64_t*>(text.data); }
  void forget() { is_going = false, fed = 0; }
  void release(const KilnAllocator& allocator) {
    for (Region* region : {&text, &lists, &feeds, &scratch}) region->release(allocator);
  }
};

// In generation_inputs.cc.

/// Sets the arrays of Context::generation, if the layout has memory.
void lay_out_generation(Context& context, Layout& layout);
/// The last axis of the first input with that role; null if there is none.
const AxisInfo* length_axis(InputRole role);
/// Whether an input chooses between a branch that reads a cache and one that does not.
bool is_merged_decoder();
/// Shapes the inputs that generation makes, for a step on `count` tokens after `past` ones, and gives their bytes.
size_t shape_feeds(Generation& generation, int64_t past, int64_t count);
/// Follows shape_feeds. Generation::feeds must be large enough.
void fill_feeds(Generation& generation, int64_t past, int64_t count);

// In generation_checks.cc.

/// Checks the request against the model, and copies it to `wanted` with defaults for the fields that it lacks.
bool check_request(Context& context, const KilnGeneration* given, KilnGeneration& wanted);
/// Puts the caller's tensors among Generation::inputs.
bool take_callers_inputs(Context& context, const KilnGeneration& wanted);

}  // namespace kiln::runtime
