#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tools/tune/scratch.h"
#include "tools/tune/subject.h"
#include "tools/tune/timing.h"
#include "tools/tune/tune.h"
#include "tools/tune/tuning_log.h"

namespace kiln::tune {

/// What the parts of one tuning run share: the clock, the log, and the processes that build and measure. Building and
/// measuring never overlap, since on one machine they would compete for its cores and caches.
class Workbench {
 public:
  struct Built {
    /// Null on failure.
    ScratchFile library;
    std::string failure;
    double seconds = 0;
  };
  using Builder = std::function<void(const std::filesystem::path& library)>;

  /// Starts the clock, and reads the log.
  explicit Workbench(const TuneOptions& options);

  [[nodiscard]] const TuneOptions& options() const { return options_; }
  [[nodiscard]] const Measurer& measurer() const { return *measurer_; }
  [[nodiscard]] const std::filesystem::path& scratch_folder() const { return scratch_.folder(); }
  [[nodiscard]] double elapsed() const;

  /// Asks the measuring machine what it is, which with the target decides the part of the log that applies.
  void open_for(const Subject& subject);
  [[nodiscard]] const std::string& cpu() const { return key_.cpu; }
  [[nodiscard]] int threads() const { return key_.threads; }
  [[nodiscard]] const std::vector<LogEntry>& earlier_entries() const { return earlier_; }
  [[nodiscard]] LogEntry entry_for(const Task& task, const Candidate& candidate) const;
  void append(std::span<const LogEntry> entries) const;

  std::vector<Built> build(const std::vector<Builder>& builders, double time_limit);
  void measure(const std::vector<Job>& jobs, const std::function<void(size_t, const Timings&)>& done);

  void warn(const std::string& message) const { options_.warn(message); }
  /// Lets the user see `status`, and stop the run.
  void report_progress();
  Status status;

 private:
  const TuneOptions& options_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::unique_ptr<Measurer> local_;
  Measurer* measurer_;
  Scratch scratch_;
  LogEntry key_;
  std::vector<LogEntry> earlier_;
};

}  // namespace kiln::tune
