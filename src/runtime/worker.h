#pragma once

#include <csetjmp>
#include <cstdint>

#include "runtime/host_interface.h"
#include "runtime/memory.h"
#include "runtime/pool.h"

namespace kiln::runtime {

/// The `user_context` of a kernel: one for each worker of the pool, and the context itself outside parallel loops.
struct alignas(kAlignment) Worker {
  Context* context = nullptr;
  ScratchStack scratch;
  std::jmp_buf escape;
  /// Set while the caller is in a kernel that is too small to share.
  bool works_alone = false;
  /// Set while it is in a kernel whose tasks should go from the last to the first.
  bool works_backwards = false;

  /// Gives the result of `body`, which calls kernels, or 1 if one is abandoned.
  template <typename Body>
  int attempt(Body body) {
    if (_setjmp(escape) != 0) return 1;
    return body();
  }

  /// Leaves the kernel that this thread is in. Kernels are compiled without checks, so they would not notice a failure
  /// that was returned to them, and they hold nothing but scratch memory.
  [[noreturn]] void abandon();
};

/// A Pool::RunTasks for Workers.
int run_tasks(void* worker, Pool::Task task, int first, int count, uint8_t* closure);

}  // namespace kiln::runtime
