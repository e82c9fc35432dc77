#pragma once

#include <cstdint>

#include "runtime/host_interface.h"
#include "runtime/memory.h"
#include "runtime/pool.h"

namespace kiln::runtime {

/// The `user_context` of a kernel: one for each worker of the pool, and the context itself outside parallel loops.
struct alignas(kAlignment) Worker {
  Context* context = nullptr;
  ScratchStack scratch;
  /// Set while the caller is in a kernel that is too small to share.
  bool works_alone = false;
  /// Set while it is in a kernel whose tasks should go from the last to the first.
  bool works_backwards = false;
};

/// A Pool::RunTasks for Workers.
int run_tasks(void* worker, Pool::Task task, int first, int count, uint8_t* closure);

}  // namespace kiln::runtime
