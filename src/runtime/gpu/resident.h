#pragma once
// Shares the library's code and weights among the contexts on one device. Any thread may call these.

#include "runtime/gpu/driver.h"

namespace kiln::runtime {

/// Makes other threads wait to connect to a device, or to gain or drop a Resident, for a scope.
class ResidentsLock {
 public:
  ResidentsLock();
  ResidentsLock(const ResidentsLock&) = delete;
  ResidentsLock& operator=(const ResidentsLock&) = delete;
  ~ResidentsLock();

  [[nodiscard]] const Resident* all() const;

  /// Counts the queue as a user of the one for its device. A new one has no code and no weights yet, and 1 user.
  /// Null after an error.
  Resident* join(GpuQueue& queue);
  /// The last user frees everything.
  void leave(Resident* resident);
};

/// Whether this is a child of a process in which the library had opened a GPU. No driver works there.
bool is_forked_from_gpu_user();

}  // namespace kiln::runtime
