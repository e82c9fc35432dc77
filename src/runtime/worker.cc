// The parts of Halide's runtime that kernels call.
#include "runtime/worker.h"

#include <cstddef>

#include "runtime/context.h"

namespace kiln::runtime {
namespace {

static_assert(offsetof(Context, caller) == 0);

int run_in_order(void* worker, Pool::Task task, int first, int count, uint8_t* closure) {
  for (int index = first; index < first + count; ++index)
    if (const int result = task(worker, index, closure)) return result;
  return 0;
}

/// A task that fails leaves its temporaries behind.
int tidy_up(void* worker, int result) {
  Worker& self = *static_cast<Worker*>(worker);
  if (result != 0) self.scratch.clear(self.context->options.allocator);
  return result;
}

int run_backwards(void* worker, Pool::Task task, int first, int count, uint8_t* closure) {
  for (int index = first + count; index-- > first;)
    if (const int result = task(worker, index, closure)) return tidy_up(worker, result);
  return 0;
}

}  // namespace

int run_tasks(void* worker, Pool::Task task, int first, int count, uint8_t* closure) {
  return tidy_up(worker, run_in_order(worker, task, first, count, closure));
}

extern "C" {

int halide_do_par_for(Worker* worker, Pool::Task task, int first, int count, uint8_t* closure) {
  Context& context = *worker->context;
  const bool is_alone = worker != &context.caller || worker->works_alone;
  if (is_alone) return run_in_order(worker, task, first, count, closure);
  if (worker->works_backwards) return run_backwards(&context.workers[0], task, first, count, closure);
  return context.pool.run(task, first, count, closure);
}

void* halide_malloc(Worker* worker, size_t bytes) {
  if (void* const block = worker->scratch.push(worker->context->options.allocator, bytes)) return block;
  worker->context->refused_scratch.store(bytes);
  return nullptr;
}

void halide_free(Worker* worker, void* block) {
  if (block != nullptr) worker->scratch.pop(worker->context->options.allocator, block);
}

int halide_error_out_of_memory(Worker* /*worker*/) { return 1; }
}

}  // namespace kiln::runtime
