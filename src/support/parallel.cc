#include "support/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "runtime/os/os.h"

namespace kiln {

void run_in_parallel(size_t count, const std::function<void(size_t)>& task,
                     const std::function<void(size_t)>& on_progress) {
  std::atomic<size_t> next = 0;
  std::atomic<size_t> done = 0;
  std::mutex mutex;
  std::exception_ptr failure;
  const auto work = [&](bool reports) {
    try {
      for (size_t index = next++; index < count; index = next++) {
        task(index);
        const size_t finished = ++done;
        if (reports) on_progress(finished);
      }
    } catch (...) {
      next = count;
      const std::lock_guard lock(mutex);
      if (!failure) failure = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> helpers;
    const size_t threads = std::min<size_t>(count, runtime::os::available_cpus());
    try {
      while (helpers.size() + 1 < threads) helpers.emplace_back(work, false);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads only take longer.
    }
    work(true);
  }
  if (failure) std::rethrow_exception(failure);
  on_progress(count);
}

}  // namespace kiln
