#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "schedule/pipeline.h"
#include "schedule/prefetch.h"

namespace kiln {

/// What a split does when its factor does not divide the extent.
enum class Tail : uint8_t {
  kNone,   ///< The factor divides the extent.
  kShift,  ///< The last piece overlaps the one before. Needs a map stage whose extent is at least the factor.
  kGuard,  ///< The last piece is cut short. Right for every extent.
};

/// The cheapest tail that is safe for every value of `extent`.
Tail safe_tail(const Dim& extent, int64_t factor, bool may_recompute);

class Schedule;
using Names = std::vector<std::string>;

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
  Stage& unroll(const Names& loops);
  Stage& parallel(const std::string& loop);
  /// Gives the iterations of `loop` that meet no boundary a copy of the body without the boundary's tests.
  Stage& peel_borders(const std::string& loop);

  /// Computes, inside `loop` of `consumer`, what one iteration reads. Otherwise the whole stage is computed once.
  Stage& compute_at(const Stage& consumer, const std::string& loop);
  /// The same, where one iteration reads a single point of the stage's first `points` axes and all of the others. That
  /// gives the others constant extents, which vectorizing, unrolling and keeping them in registers need.
  Stage& compute_tile_at(const Stage& consumer, const std::string& loop, int points);
  /// Stores `axis` as if it had `extent` elements, which spreads the rows over the cache's sets.
  Stage& pad_storage(const std::string& axis, int64_t extent);
  /// See Prefetch.
  Stage& prefetch(const std::string& buffer, const std::string& loop, int64_t advance, int64_t distance,
                  const std::string& turn_loop, int64_t turns);

 private:
  friend class Schedule;
  Stage(Schedule& schedule, const StageDefinition& definition, bool update)
      : schedule_(&schedule), definition_(&definition), update_(update) {}

  [[nodiscard]] Halide::Stage halide() const;
  [[nodiscard]] Halide::VarOrRVar loop_named(const std::string& name) const;
  Stage& record(const std::string& step);

  Schedule* schedule_;
  const StageDefinition* definition_;
  bool update_;
};

/// The decisions that turn a pipeline into loops. Each is applied to Halide and recorded in the trace.
class Schedule {
 public:
  explicit Schedule(Pipeline& pipeline) : pipeline_(pipeline) {}

  /// The loops of the stage's update if it has one, else of its only definition.
  Stage stage(const std::string& name);
  /// Records a number that shapes the stages themselves, such as a tile's size, and gives it back.
  int64_t knob(const std::string& name, int64_t value);
  /// Places the stages that no step has placed. No step may follow.
  void finish();

  [[nodiscard]] const std::string& trace() const { return trace_; }
  [[nodiscard]] const std::vector<Prefetch>& prefetches() const { return prefetches_; }

 private:
  friend class Stage;

  Pipeline& pipeline_;
  std::string trace_;
  std::set<std::string> placed_;
  /// By stage, and by whether it is the update.
  std::map<std::pair<std::string, bool>, Names> peeled_;
  std::vector<Prefetch> prefetches_;
};

}  // namespace kiln
