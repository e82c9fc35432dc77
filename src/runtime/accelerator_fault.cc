// How an accelerator's intrinsic fails a run.
#include <atomic>

#include "runtime/context.h"

namespace kiln::runtime {

extern "C" int kiln_accelerator_fault(Worker* worker, const char* message) {
  Context& context = *worker->context;
  // Several threads may fault at once, and the first tells.
  KilnStatus expected = KILN_OK;
  if (std::atomic_ref(context.status).compare_exchange_strong(expected, KILN_RUN_FAILED))
    context.error << "the accelerator faulted: " << message;
  return 1;
}

}  // namespace kiln::runtime
