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

int run_backwards(void* worker, Pool::Task task, int first, int count, uint8_t* closure) {
  return static_cast<Worker*>(worker)->attempt([=] {
    for (int index = first + count; index-- > first;)
      if (const int result = task(worker, index, closure)) return result;
    return 0;
  });
}

}  // namespace

void Worker::abandon() {
  scratch.clear(context->options.allocator);
  _longjmp(escape, 1);
}

int run_tasks(void* worker, Pool::Task task, int first, int count, uint8_t* closure) {
  return static_cast<Worker*>(worker)->attempt([=] { return run_in_order(worker, task, first, count, closure); });
}

extern "C" {

int halide_do_par_for(Worker* worker, Pool::Task task, int first, int count, uint8_t* closure) {
  Context& context = *worker->context;
  const bool is_alone = worker != &context.caller || worker->works_alone;
  const int result = is_alone                  ? run_in_order(worker, task, first, count, closure)
                     : worker->works_backwards ? run_backwards(&context.workers[0], task, first, count, closure)
                                               : context.pool.run(task, first, count, closure);
  if (result != 0) worker->abandon();
  return 0;
}

void* halide_malloc(Worker* worker, size_t bytes) {
  if (void* const block = worker->scratch.push(worker->context->options.allocator, bytes)) return block;
  worker->context->refused_scratch.store(bytes);
  worker->abandon();
}

void halide_free(Worker* worker, void* block) {
  if (block != nullptr) worker->scratch.pop(worker->context->options.allocator, block);
}

int halide_error_out_of_memory(Worker* worker) { worker->abandon(); }
}

}  // namespace kiln::runtime
