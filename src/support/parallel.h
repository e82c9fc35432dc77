#pragma once

#include <cstddef>
#include <functional>

namespace kiln {

/// Runs `task(0)` to `task(count - 1)`, started in order, on the CPUs that this process may use. After an exception no
/// more are started, and the first one is thrown again. `on_progress` is told how many are done, on the calling thread.
void run_in_parallel(size_t count, const std::function<void(size_t)>& task,
                     const std::function<void(size_t)>& on_progress);

}  // namespace kiln
