#pragma once

#include <vector>

#include "tools/tune/search.h"
#include "tools/tune/workbench.h"

namespace kiln::tune {

/// Tries candidates, each as a library of one kernel, and shares the time out among the tasks.
class Trials {
 public:
  /// `default_seconds` is each task's part of a run that takes `run_seconds`. `leaders` are the candidates to beat.
  Trials(Workbench& bench, Search& search, const std::vector<const Candidate*>& leaders,
         const std::vector<double>& default_seconds, double run_seconds);

  /// Proposes, builds and measures up to `count` candidates; false if no task has any left.
  bool run_batch(int count);

  [[nodiscard]] int trials_of(size_t task) const { return tasks_[task].trials; }
  [[nodiscard]] int resumed() const { return resumed_; }
  [[nodiscard]] int failed() const { return failed_; }
  [[nodiscard]] const std::string& first_failure() const { return first_failure_; }
  [[nodiscard]] const std::vector<Status>& history() const { return history_; }

 private:
  struct Standing {
    /// Its part of a run with the defaults, and a generous guess at one call of its kernel.
    double share = 0, call_seconds = 0;
    const Candidate* leader = nullptr;
    double leader_ratio = 1;
    ScratchFile default_library, leader_library;
    int trials = 0, trials_without_gain = 0;
    /// Seconds that it takes to build one of its candidates.
    double build_seconds = 0.2;
    bool is_exhausted = false;
  };

  struct Trial {
    size_t task = 0;
    const Candidate* candidate = nullptr;
    ScratchFile library;
    /// Its time over the default's, and over the leader's.
    double ratio = Search::kFailed, against_leader = Search::kFailed;
  };

  void resume();
  std::vector<Trial> propose(int count);
  void build(std::vector<Trial>& trials);
  [[nodiscard]] Job job_for(const Trial& trial, bool is_rematch) const;
  void finish(Trial& trial, const Timings& timings);
  void hold_rematches(std::vector<Trial> trials);
  void update_estimate();

  Workbench& bench_;
  Search& search_;
  std::vector<Standing> tasks_;
  std::vector<Status> history_;
  int resumed_ = 0, failed_ = 0;
  std::string first_failure_;
};

}  // namespace kiln::tune
