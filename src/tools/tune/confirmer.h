#pragma once

#include <map>
#include <string>
#include <vector>

#include "tools/tune/search.h"
#include "tools/tune/subject.h"
#include "tools/tune/workbench.h"

namespace kiln::tune {

/// Decides what compiles will use. A kernel alone sees other caches than in its model, so the candidates that did best
/// alone are timed inside the whole, and are logged as winners only if the whole is faster for them.
class Confirmer {
 public:
  /// Builds and times the defaults, and takes up the log's winners.
  Confirmer(Workbench& bench, const Subject& subject, Search& search);

  /// The last call also times the outcome when nothing has changed.
  void confirm(bool is_last);
  /// How long the last call may take.
  [[nodiscard]] double expected_seconds() const { return expected_seconds_; }

  [[nodiscard]] const Lineup& winners() const { return winners_.lineup; }
  /// Of a run with the defaults, and of each task in it.
  [[nodiscard]] double default_seconds() const { return default_seconds_; }
  [[nodiscard]] const std::vector<double>& task_seconds() const { return task_seconds_; }
  /// The winners' time over those.
  [[nodiscard]] double ratio() const { return ratio_; }
  [[nodiscard]] const std::vector<double>& task_ratios() const { return task_ratios_; }

 private:
  struct Entrant {
    Lineup lineup;
    ScratchFile library;
    /// From its latest contest.
    Samples seconds;
    std::vector<Samples> task_seconds;
  };

  void resume();
  std::vector<Entrant> challengers(size_t count);
  /// Builds what is not built yet, and times all in alternation. Gives the failure, if any.
  std::string compete(const std::vector<Entrant*>& entrants, double seconds, int least_rounds);
  [[nodiscard]] Lineup best_of(const std::vector<Entrant*>& entrants) const;
  std::string verify(const Lineup& lineup, double seconds, bool is_last);
  void note_times();
  void log_winners();

  Workbench& bench_;
  const Subject& subject_;
  Search& search_;
  Entrant defaults_, winners_;
  /// For each task, the log's standing winners: their ids, and the candidate that a compile would take from them.
  std::vector<std::vector<std::string>> logged_ids_;
  Lineup logged_;
  std::map<const Candidate*, int> challenges_;

  double default_seconds_ = 0, ratio_ = 1, expected_seconds_ = 0;
  std::vector<double> task_seconds_, task_ratios_;
};

}  // namespace kiln::tune
