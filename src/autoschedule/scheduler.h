#pragma once
// Schedules any compute for a CPU.
//
// Rules (rules.h) say which stages to inline and what forms a reduction could take. For one set of such decisions, the
// stages fall into nests (nest.h), each nest gets a register tile (register_tile.h), and the nests are gathered into
// groups whose tasks fit a cache (placement.h). A model of the machine (group.h) rates the result, and the decisions
// are changed one at a time while that gains.

#include <map>

#include "autoschedule/placement.h"
#include "autoschedule/rules.h"

namespace kiln::autoschedule {

class Scheduler {
 public:
  /// The pipeline is not changed, and must outlive the scheduler.
  Scheduler(Pipeline& pipeline, Machine machine);

  /// The whole trace. A search passes `choose` to try other decisions than the model's.
  [[nodiscard]] Trace trace(const Chooser& choose = {}) const;

 private:
  /// By name, the alternative that is taken where that is not the first.
  using Decisions = std::map<std::string, size_t>;
  struct Question {
    std::string name;
    size_t count = 0;
    /// The forms of reductions matter most, and are decided first.
    bool is_of_form = false;
  };
  struct Structure {
    Stages stages;
    Steps steps;
    std::vector<Question> questions;
  };
  struct Outcome {
    Decisions decisions;
    double cycles = 0;
    /// For each decision, its alternatives that are worth timing, best first.
    std::vector<std::pair<std::string, std::vector<size_t>>> rankings;
  };

  [[nodiscard]] Outcome decide() const;
  [[nodiscard]] Outcome descend(bool is_backwards) const;
  [[nodiscard]] Structure build(const Decisions& decisions) const;
  [[nodiscard]] double cycles_with(const Decisions& decisions) const;

  Stages original_;
  Machine machine_;
  Outcome best_;
};

}  // namespace kiln::autoschedule
