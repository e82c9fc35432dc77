#pragma once
// The routines that the host program calls for work that is the same in every model, and the tables that it hands them.
// A table row costs far less to compile than the code that it stands for.

#include <cstdint>

#include "runtime/host_interface.h"

namespace kiln::runtime {

/// The frame is an array of int64_t that holds every size and address that the host program computes.
using Slot = int32_t;

inline constexpr Slot kZeroSlot = 0;
inline constexpr Slot kContextSlot = 1;
inline constexpr Slot kProfileSlot = 2;
inline constexpr Slot kFirstFreeSlot = 3;

/// A size or an address: `frame[first] + frame[second] + constant`.
struct SlotSum {
  Slot first = kZeroSlot;
  Slot second = kZeroSlot;
  int64_t constant = 0;
};

/// `coefficient * frame[slot]`.
struct Multiple {
  int64_t slot;
  int64_t coefficient;
};

/// What a profiled run records of a step, and where.
struct StepCost {
  int64_t record;
  SlotSum flops, bytes;
};

struct KernelStep {
  int32_t (*function)(void* user_context, const int64_t* buffers, const int64_t* scalars);
  /// The buffers, then the scalars.
  KILN_WORD const SlotSum* arguments;
  KILN_WORD int32_t buffer_count;
  int32_t scalar_count;
  /// The first of the slots in which the arguments are gathered.
  int64_t scratch;
  /// The kernel is skipped if this is 0.
  SlotSum result_elements;
  StepCost cost;
};
static_assert(sizeof(KernelStep) == 88);

struct OpOperand {
  /// For a result, 0 asks for a new block.
  SlotSum data;
  /// For a result, -1 leaves an axis to the operator.
  const SlotSum* shape;
  KILN_WORD int32_t rank;
  int32_t dtype;
  int64_t element_bytes;
  /// The first of `1 + rank` slots that receive its address and sizes.
  int64_t slots;
};
static_assert(sizeof(OpOperand) == 48);

struct OpStep {
  bool (*function)(OpCall&);
  /// The inputs, then the results.
  KILN_WORD const OpOperand* operands;
  KILN_WORD const SlotSum* integers;
  KILN_WORD const double* reals;
  /// The lines that name the node in an error.
  KILN_WORD const char* trailer;
  KILN_WORD int32_t input_count;
  int32_t result_count, integer_count, real_count;
  /// The first of the slots in which the inputs' Tensors and the integers are gathered.
  int64_t scratch;
  StepCost cost;
};
static_assert(sizeof(OpStep) == 104);

struct Failure {
  const char* message;
  KILN_WORD const char* trailer;
  KILN_WORD const SlotSum* numbers;
  int64_t count;
  /// The first of the slots in which the numbers are gathered.
  int64_t scratch;
};
static_assert(sizeof(Failure) == 40);

inline int64_t evaluate(const int64_t* frame, const SlotSum& sum) {
  return frame[sum.first] + frame[sum.second] + sum.constant;
}

template <typename T>
T* to_pointer(int64_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr): the frame holds addresses as integers.
}

inline Context* context_of(const int64_t* frame) { return to_pointer<Context>(frame[kContextSlot]); }

/// Adds a call and its cost, but no time, to a step's record, and gives that; null unless the run is profiled.
StepRecord* count_step(const int64_t* frame, const StepCost& cost);

/// Adds the time from its construction to its destruction to a step's record, if the run is profiled.
class StepTimer {
 public:
  StepTimer(const int64_t* frame, const StepCost& cost);
  StepTimer(const StepTimer&) = delete;
  StepTimer& operator=(const StepTimer&) = delete;
  ~StepTimer();

 private:
  StepRecord* record_ = nullptr;
  int64_t start_ = 0;
};

// One that can fail gives 0 once it has recorded the error.
extern "C" {
int64_t kiln_host_run_kernels(int64_t* frame, const KernelStep* steps, int64_t count);
int64_t kiln_host_run_op(int64_t* frame, const OpStep* step);
int64_t kiln_host_fail(int64_t* frame, const Failure* failure);

/// Copies `bytes` to the end of `frame[stack]`, a block of `frame[stack + 1]` bytes that holds `count` such items
/// already and is replaced by a larger one when full.
int64_t kiln_host_append(int64_t* frame, int64_t stack, int64_t count, const void* item, int64_t bytes);

/// These saturate. An operand that a `select` discards may overflow harmlessly, and a saturated size is refused.
int64_t kiln_host_sum(const int64_t* frame, const Multiple* terms, int64_t count, int64_t constant);
int64_t kiln_host_multiply(int64_t a, int64_t b);
/// Division by zero gives zero.
int64_t kiln_host_floor_divide(int64_t a, int64_t b);
}

}  // namespace kiln::runtime
