#pragma once
// Where candidates run: on this machine, over ssh or on a cluster.

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "support/children.h"

namespace kiln::tune {

/// One call of run_contest (remote/contest/contest.h), to be made in a process of its own.
struct Job {
  /// Local files. A path never gets other contents, and many come again in later jobs, so copies are worth keeping.
  std::vector<std::filesystem::path> libraries;
  std::string rules;
  /// Seconds, from when the libraries are there.
  double time_limit = 0;
};

class Measurer {
 public:
  using Done = std::function<void(size_t job, const JobResult&)>;
  virtual ~Measurer() = default;

  /// How many jobs can run at once. All workers must have the same kind of CPU.
  [[nodiscard]] virtual int workers() const = 0;
  /// What the target "native" stands for there, as Target::parse takes it.
  [[nodiscard]] virtual std::string native_target() const = 0;
  /// Runs every job, one at a time on each worker, and calls `done` on this thread as soon as each ends. The job of a
  /// lost worker goes to another, and an Error says that none is left. An exception from `done` abandons the rest.
  virtual void run(std::span<const Job> jobs, const Done& done) = 0;
};

/// Runs each job in a child of this process.
std::unique_ptr<Measurer> local_measurer();

}  // namespace kiln::tune
