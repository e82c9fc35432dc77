// The parts of Halide's runtime that kernels call. Their `user_context` is a Worker.
#include <cstddef>
#include <cstdint>

#include "runtime/context.h"

using kiln::runtime::Context;
using kiln::runtime::Pool;
using kiln::runtime::Worker;

static_assert(offsetof(Context, caller) == 0);

extern "C" {

int halide_do_par_for(Worker* worker, Pool::Task task, int first, int count, uint8_t* closure) {
  Context& context = *worker->context;
  if (worker == &context.caller) return context.pool.run(task, first, count, closure);
  for (int index = first; index < first + count; ++index)
    if (const int result = task(worker, index, closure)) return result;
  return 0;
}

void* halide_malloc(Worker* worker, size_t bytes) {
  void* const block = worker->scratch.push(worker->context->options.allocator, bytes);
  if (block == nullptr) worker->context->scratch_failed.store(true);
  return block;
}

void halide_free(Worker* worker, void* block) {
  if (block != nullptr) worker->scratch.pop(worker->context->options.allocator, block);
}

int halide_error_out_of_memory(Worker* /*worker*/) {
  constexpr int kHalideOutOfMemory = -11;
  return kHalideOutOfMemory;
}
}
