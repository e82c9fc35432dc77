#pragma once
// Clears up after a program that a signal ends, when no destructor runs.

#include <sys/types.h>

#include <filesystem>

namespace kiln {

/// A small process that waits for this one to end, even by SIGKILL, and then removes the temporary paths that are left.
/// On SIGINT, SIGTERM and their like, this process waits for it, and then dies of the signal.
///
/// It forks and takes over signals, so only a program's `main` makes one, before any thread starts. Without one, the
/// static functions do nothing.
class Janitor {
 public:
  Janitor();
  Janitor(const Janitor&) = delete;
  Janitor& operator=(const Janitor&) = delete;
  ~Janitor();

  static void watch(const std::filesystem::path& temporary);
  static void forget(const std::filesystem::path& temporary);
  /// Names a child that works in those paths, to be killed before they are removed; 0 for none.
  static void kill_first(pid_t child);
};

}  // namespace kiln
