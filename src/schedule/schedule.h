#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "schedule/pipeline.h"
#include "schedule/prefetch.h"
#include "schedule/trace.h"

namespace kiln {

/// What a split does when its factor does not divide the extent.
enum class Tail : uint8_t {
  kNone,   ///< The factor divides the extent.
  kShift,  ///< The last piece overlaps the one before. Needs a map stage whose extent is at least the factor.
  kGuard,  ///< The last piece is cut short. Right for every extent.
};

/// The cheapest tail that is safe for every value of `extent`.
Tail safe_tail(const Dim& extent, int64_t factor, bool may_recompute);

/// On a GPU, what runs the iterations of a loop side by side. The threads of a block can share memory.
enum class Among : uint8_t { kBlocks, kThreads };

class Schedule;

/// The loops of one definition of a stage. Loops are named as the stage's axes are, and listed outermost first.
class Stage {
 public:
  /// The loops that give a reduction or a scatter its initial value.
  [[nodiscard]] Stage initial() const { return {*schedule_, *definition_, false}; }
  [[nodiscard]] const StageDefinition& definition() const { return *definition_; }

  Stage& split(const std::string& loop, const std::string& outer, const std::string& inner, int64_t factor, Tail tail);
  Stage& fuse(const std::string& outer, const std::string& inner, const std::string& fused);
  Stage& reorder(const Names& loops);
  Stage& vectorize(const std::string& loop);
  /// Sums neighbouring steps of a reduction across the lanes of a vector, as dot-product instructions do.
  Stage& vectorize_reduction(const std::string& loop);
  Stage& unroll(const Names& loops);
  Stage& parallel(const std::string& loop);
  /// Gives each iteration to a block or to a thread of a GPU. See launch.h.
  Stage& bind(const std::string& loop, Among among);
  /// Gives the iterations of `loop` that meet no boundary a copy of the body without the boundary's tests.
  Stage& peel_borders(const std::string& loop);

  /// Computes, inside `loop` of `consumer`, what one iteration reads. Otherwise the whole stage is computed once.
  Stage& compute_at(const Stage& consumer, const std::string& loop);
  /// The same, where one iteration reads a single point of the stage's first `points` axes and all of the others. That
  /// gives the others constant extents, which vectorizing, unrolling and keeping them in registers need.
  Stage& compute_tile_at(const Stage& consumer, const std::string& loop, int points);
  /// Computes a map stage wherever it is read, and stores nothing.
  Stage& compute_inline();
  /// "stack", "heap", or the name of an accelerator's buffer. On a GPU, "shared" or "registers".
  Stage& store_in(const std::string& space);
  /// Replaces `loop` and all inside it with an accelerator's intrinsic.
  Stage& tensorize(const std::string& loop, const std::string& intrinsic);
  /// Stores `axis` as if it had `extent` elements, which spreads the rows over the cache's sets.
  Stage& pad_storage(const std::string& axis, int64_t extent);
  /// See Prefetch.
  Stage& prefetch(const std::string& buffer, const std::string& loop, int64_t advance, int64_t distance,
                  const std::string& turn_loop, int64_t turns);

 private:
  friend class Schedule;
  Stage(Schedule& schedule, const StageDefinition& definition, bool update)
      : schedule_(&schedule), definition_(&definition), update_(update) {}

  Stage& record(Step::Kind kind, Names names, Ints numbers = {});

  Schedule* schedule_;
  const StageDefinition* definition_;
  bool update_;
};

/// The decisions that turn a pipeline into loops. A template states its own, and a trace may overrule them.
class Schedule {
 public:
  explicit Schedule(Pipeline& pipeline, Trace wanted = {}) : pipeline_(pipeline), wanted_(std::move(wanted)) {}

  /// The loops of the stage's update if it has one, else of its only definition.
  Stage stage(const std::string& name);
  /// A number that shapes the stages themselves, such as a tile's size: the wanted trace's, or else `usual`. The
  /// template must be right for every value from the least to the greatest of `choices`, which a search tries.
  int64_t knob(const std::string& name, int64_t usual, Ints choices = {});
  /// The same for a number that decides only steps, such as how far to unroll.
  int64_t step_knob(const std::string& name, int64_t usual, Ints choices);
  /// Has `finish` check and take these steps in place of the template's.
  void replay(std::vector<Step> steps) { wanted_.steps = std::move(steps); }
  /// Takes the automatic scheduler's steps in place of a template's. `finish` checks them too.
  void adopt(Trace automatic) { automatic_ = std::move(automatic); }
  /// Lets a wanted trace that has no step for any of these stages take the template's. They were added to the template
  /// after traces for it had been stored.
  void supply_steps(Names stages) { supplied_ = std::move(stages); }
  /// Goes on as if no trace had been wanted, since it asks for an algorithm that would be inaccurate here.
  void set_aside_wanted() { wanted_ = {}; }
  /// Hands the steps to Halide, and places the stages that none has placed. A fault in what was wanted is an Error.
  void finish();

  [[nodiscard]] const Trace& wanted() const { return wanted_; }
  [[nodiscard]] const Trace& automatic() const { return automatic_; }
  [[nodiscard]] const std::vector<Knob>& knobs() const { return knobs_; }
  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }
  [[nodiscard]] std::vector<Prefetch> prefetches() const;

 private:
  friend class Stage;

  [[nodiscard]] std::vector<Step> with_supplied(const std::vector<Step>& wanted) const;

  Pipeline& pipeline_;
  Trace wanted_, automatic_;
  std::vector<Knob> knobs_;
  std::vector<Step> steps_;
  Names supplied_;
};

}  // namespace kiln
