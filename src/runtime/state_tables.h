#pragma once
// What the compiler tells the runtime about a model's states, and about the inputs that generation fills in.

#include <cstdint>

#include "runtime/host_interface.h"

namespace kiln::runtime {

/// The size of one axis of a state before its first step: that of an axis of another input, or `size` if `input` is -1.
struct StartSize {
  int32_t input = -1, axis = 0;
  int64_t size = 0;
};

/// An output tensor that is an input of the next step.
struct StateInfo {
  /// One for each axis.
  const StartSize* start;
  KILN_WORD int32_t input;
  int32_t output;
  /// -1 if a step makes it no longer.
  int64_t growing_axis;
};
static_assert(sizeof(StateInfo) == 24);

/// What one version does with a state.
struct StateUse {
  enum class Kind : int32_t {
    /// It writes the output to other memory than it reads.
    kReplaces,
    /// Given room along `axis`, it finds the input at the start of the output's memory, and writes only the rest.
    kAppends,
    /// The output is the input itself, or is always empty.
    kKeeps,
  };
  Kind kind;
  int32_t axis;
  /// 0 if it needs no more than the input's shape.
  int64_t reads;
};

/// What an input tensor is to a decoder of text.
enum class InputRole : int32_t {
  kCallers,
  kState,
  kTokens,
  /// A one for each token so far.
  kMask,
  kPositions,
  /// Whether the states hold any token.
  kHasPast,
  kZeros,
  kOnes,
};

}  // namespace kiln::runtime
