// Calls a runtime operator, and serves its requests for memory.
#include <algorithm>

#include "runtime/context.h"
#include "runtime/steps.h"

namespace kiln::runtime {
namespace {

/// Starts each temporary block.
struct alignas(kAlignment) Temporary {
  Temporary* previous;
};

struct ActiveCall : OpCall {
  int64_t* frame;
  const OpStep* step;
  Temporary* temporaries;
};

ActiveCall& active(OpCall* call) { return *static_cast<ActiveCall*>(call); }

}  // namespace

void* OpCall::result_storage(int32_t index, const int64_t* shape, int32_t rank) {
  int64_t* frame = active(this).frame;
  const OpOperand& result = active(this).step->operands[input_count + index];
  if (rank != result.rank) {
    fail("internal error: result {} was given rank {} in place of {}", {index, rank, result.rank});
    return nullptr;
  }
  int64_t elements = 1;
  for (int32_t axis = 0; axis < rank; ++axis) {
    const int64_t expected = evaluate(frame, result.shape[axis]);
    if (shape[axis] < 0 || (expected >= 0 && shape[axis] != expected)) {
      fail("internal error: axis {} of result {} was given size {} in place of {}",
           {axis, index, shape[axis], expected});
      return nullptr;
    }
    frame[result.slots + 1 + axis] = shape[axis];
    elements = kiln_host_multiply(elements, shape[axis]);
  }
  if (elements > INT32_MAX) {
    fail("a result would have {} elements, and a tensor holds at most {}", {elements, INT32_MAX});
    return nullptr;
  }
  void* data = to_pointer<void>(evaluate(frame, result.data));
  if (data == nullptr) data = kiln_rt_allocate(context, elements * result.element_bytes);
  frame[result.slots] = reinterpret_cast<int64_t>(data);
  return data;
}

void* OpCall::temporary_storage(int64_t count, int64_t element_bytes) {
  const int64_t bytes = kiln_host_multiply(count, element_bytes);
  if (bytes < 0 || bytes > INT64_MAX / 2) {
    fail("cannot allocate {} temporary elements of {} bytes", {count, element_bytes});
    return nullptr;
  }
  auto* block = static_cast<Temporary*>(kiln_rt_allocate(context, bytes + kAlignment));
  if (block == nullptr) return nullptr;
  block->previous = active(this).temporaries;
  active(this).temporaries = block;
  return block + 1;
}

int OpCall::parts_for(int64_t items, int64_t cycles) const {
  constexpr int64_t kCyclesWorthAThread = 20'000;
  return static_cast<int>(
      std::clamp<int64_t>(std::min(items, cycles / kCyclesWorthAThread), 1, context->options.threads));
}

void OpCall::run_parts(int parts, void* closure, Pool::Task task) {
  if (parts == 1) {
    task(nullptr, 0, static_cast<uint8_t*>(closure));
  } else {
    context->pool.run(task, 0, parts, static_cast<uint8_t*>(closure));
  }
}

bool OpCall::fail(const char* message, std::initializer_list<int64_t> numbers) {
  kiln_rt_fail(context, message, numbers.begin(), static_cast<int32_t>(numbers.size()), active(this).step->trailer);
  return false;
}

int64_t kiln_host_run_op(int64_t* frame, const OpStep* step) {
  if (kiln_rt_may_go_on(context_of(frame)) == 0) return 0;
  auto* inputs = reinterpret_cast<Tensor*>(frame + step->scratch);
  for (int32_t i = 0; i < step->input_count; ++i) {
    const OpOperand& input = step->operands[i];
    int64_t* shape = frame + input.slots + 1;
    for (int32_t axis = 0; axis < input.rank; ++axis) shape[axis] = evaluate(frame, input.shape[axis]);
    inputs[i] = {to_pointer<void>(evaluate(frame, input.data)), shape, input.rank, input.dtype};
  }
  auto* integers = reinterpret_cast<int64_t*>(inputs + step->input_count);
  for (int32_t i = 0; i < step->integer_count; ++i) integers[i] = evaluate(frame, step->integers[i]);
  const OpOperand* results = step->operands + step->input_count;
  for (int32_t i = 0; i < step->result_count; ++i) frame[results[i].slots] = 0;

  ActiveCall call{{context_of(frame), inputs, integers, step->reals, step->input_count, step->result_count,
                   step->integer_count, step->real_count},
                  frame,
                  step,
                  nullptr};
  const StepTimer timer(frame, step->cost);
  bool succeeded = step->function(call);
  while (Temporary* block = call.temporaries) {
    call.temporaries = block->previous;
    kiln_rt_release(call.context, block);
  }
  for (int32_t i = 0; succeeded && i < step->result_count; ++i) {
    if (frame[results[i].slots] == 0) succeeded = call.fail("internal error: result {} was not written", {i});
  }
  return succeeded ? 1 : 0;
}

}  // namespace kiln::runtime
