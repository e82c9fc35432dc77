#include "schedule/check.h"

#include <algorithm>
#include <map>

#include "schedule/lanes.h"
#include "schedule/loop_nest.h"
#include "schedule/region.h"
#include "schedule/specialize.h"
#include "schedule/storage.h"

namespace kiln {
namespace {

using Kind = Step::Kind;
using StagePtr = const StageDefinition*;

/// Past these, Halide and LLVM take minutes.
constexpr int64_t kMostCopies = 1024;
constexpr int64_t kMostLanes = 1024;
constexpr int64_t kMostCopiedLanes = 16384;

bool is_about_storage(const Step& step) {
  return step.kind == Kind::kStoreIn || step.kind == Kind::kPadStorage || step.kind == Kind::kStoreAt ||
         step.kind == Kind::kReorderStorage;
}

void check_range(const Step& step, size_t number, int64_t least, int64_t most) {
  if (step.numbers[number] >= least && step.numbers[number] <= most) return;
  const std::string message = fmt::format("{} is out of range", step.numbers[number]);
  throw(step.source.line == 0 ? step_error(step, message)
                              : error_at(step.source, step.source.number_columns[number], message))
      .help(fmt::format("give a number from {} to {}", with_separators(least), with_separators(most)));
}

class Checker {
 public:
  Checker(Pipeline& pipeline, std::vector<Step>& steps) : pipeline_(pipeline), steps_(steps) {}

  LoopNests run() {
    for (const Step& step : steps_) note_placement(step);
    for (const Step& step : steps_) check_on_stored_stage(step);
    for (const Step& step : steps_) {
      if (step.changes_stages()) continue;
      const LoopNest& loops = nest(stage_of(step), step.initial);
      if (step.kind == Kind::kPeelBorders || step.kind == Kind::kTensorize) static_cast<void>(loops.find(step, 0));
      if (step.kind == Kind::kPrefetch) check_prefetch(step, loops);
      if (step.kind == Kind::kPadStorage) check_padding(step);
      if (step.kind == Kind::kReorderStorage) check_storage_order(*stage_of(step), step);
      if (step.kind == Kind::kSpecialize) check_specialization(*stage_of(step), extents_of(stage_of(step)), step);
      if (step.kind == Kind::kVectorizeReduction) check_only_vector(step, loops);
    }
    for (const auto& [key, loops] : nests_) check_code_size(key.first, key.second, loops);
    check_stack();
    for (const StageDefinition& stage : pipeline_.stages()) {
      if (is_inlined(&stage)) continue;
      nest(&stage, false);
      if (stage.update && stage.initial.defined()) nest(&stage, true);
    }
    for (const Step& step : steps_) {
      if (step.kind == Kind::kStoreAt) check_store_level(pipeline_, step, steps_, nests_);
    }
    return std::move(nests_);
  }

 private:
  [[nodiscard]] StagePtr find_stage(const Step& step, std::optional<size_t> name) const {
    const std::string& wanted = name ? step.names[*name] : step.stage;
    if (const StagePtr stage = pipeline_.find_stage(wanted)) return stage;
    Names names;
    for (const StageDefinition& stage : pipeline_.stages()) names.push_back(stage.name);
    const std::string message = fmt::format("there is no stage {}", quote(wanted));
    throw(name || step.source.line == 0 ? step_error(step, message, name)
                                        : error_at(step.source, step.source.column, message))
        .help(fmt::format("the stages are {}", fmt::join(names, ", ")));
  }
  [[nodiscard]] StagePtr stage_of(const Step& step) const { return find_stage(step, {}); }
  [[nodiscard]] const Step* placement_of(StagePtr stage) const {
    return placements_.contains(stage) ? placements_.at(stage) : nullptr;
  }
  [[nodiscard]] bool is_inlined(StagePtr stage) const {
    return placement_of(stage) != nullptr && placement_of(stage)->kind == Kind::kInline;
  }
  [[nodiscard]] bool feeds(StagePtr source, StagePtr consumer) const {
    return std::ranges::any_of(readers_of(pipeline_, *source),
                               [&](StagePtr reader) { return reader == consumer || feeds(reader, consumer); });
  }

  void note_placement(const Step& step) {
    if (step.changes_stages()) return;
    const StagePtr stage = stage_of(step);
    if (step.initial && (!stage->update || !stage->initial.defined())) {
      throw step_error(step, fmt::format("the stage {} has no loops for an initial value", stage->name))
          .help("leave out `.initial`");
    }
    if ((step.is_placement() || is_about_storage(step)) &&
        std::ranges::count(pipeline_.outputs(), stage->name, &BufferDefinition::stage) > 0) {
      throw step_error(step, fmt::format("the stage {} is the kernel's output, so its place is fixed", stage->name));
    }
    if (!step.is_placement()) return;
    if (const Step* earlier = placement_of(stage)) {
      throw step_error(step, fmt::format("the stage {} is already placed by `{}`", stage->name, to_string(*earlier)))
          .help("remove one of the two");
    }
    placements_[stage] = &step;
    if (step.kind == Kind::kInline) {
      if (stage->update)
        throw step_error(step, fmt::format("the stage {} is updated in a loop, so it must be stored", stage->name))
            .help("use compute_at");
      return;
    }
    if (!feeds(stage, find_stage(step, 0))) {
      throw step_error(step, fmt::format("the stage {} does not read {}", step.names[0], stage->name), 0)
          .help("compute a stage inside a loop of one that comes after it");
    }
    if (step.kind == Kind::kComputeTileAt) check_range(step, 0, 0, std::ssize(stage->axes));
  }

  void check_on_stored_stage(const Step& step) const {
    if (step.kind == Kind::kInline || step.changes_stages()) return;
    const StagePtr host = step.is_placement() ? find_stage(step, 0) : stage_of(step);
    if (is_inlined(host)) {
      throw step_error(step, fmt::format("the stage {} is inlined, so it has no loops and no storage", host->name))
          .help(fmt::format("remove this step, or `{}: inline`", host->name));
    }
  }

  const LoopNest& nest(StagePtr stage, bool initial) {
    const std::pair key{stage, initial};
    if (const auto known = nests_.find(key); known != nests_.end()) return known->second;
    LoopNest loops(*stage, initial, extents_of(stage));
    for (Step& step : steps_) {
      if (step.stage == stage->name && step.initial == initial) loops.follow(step);
    }
    return nests_.emplace(key, std::move(loops)).first->second;
  }

  /// Throws unless every read of `source` happens inside the loop that `step` names.
  void check_reads_inside(StagePtr source, const Step& step) {
    const StagePtr consumer = find_stage(step, 0);
    for (const StagePtr reader : readers_of(pipeline_, *source)) {
      if (is_inlined(reader)) {
        check_reads_inside(reader, step);
      } else if (reader == consumer ? reader->update && reads(*reader, true, *source) : !is_inside(reader, step)) {
        throw step_error(
            step,
            fmt::format("{} reads {} outside the loop {}.{}", reader->name, step.stage, step.names[0], step.names[1]),
            1)
            .help("choose a loop that holds all its readers, or compute them inside this one");
      }
    }
  }

  bool is_inside(StagePtr stage, const Step& level) {
    const Step* own = placement_of(stage);
    if (own == nullptr) return false;
    if (own->names[0] != level.names[0]) return is_inside(find_stage(*own, 0), level);
    const LoopNest& loops = nest(find_stage(level, 0), false);
    return loops.find(*own, 1) >= loops.find(level, 1);
  }

  const std::vector<Extent>& extents_of(StagePtr stage) {
    if (const auto known = extents_.find(stage); known != extents_.end()) return known->second;
    std::vector<Extent> extents;
    for (const Axis& axis : stage->axes) extents.push_back(Extent::of(axis.extent));
    if (placement_of(stage) != nullptr && !is_inlined(stage)) narrow(stage, *placement_of(stage), extents);
    return extents_[stage] = std::move(extents);
  }

  /// At least how much of `source` one iteration of the loop that `level` names reads.
  Ints least_read(StagePtr source, const Step& level) {
    const std::tuple key{source, level.names[0], level.names[1]};
    if (const auto known = least_reads_.find(key); known != least_reads_.end()) return known->second;
    // A sliding window computes only what is new, which may be nothing.
    Ints least(source->axes.size(), find_store_level(source->name, steps_) != nullptr ? 0 : Extent::kUnbounded);
    for (const StagePtr reader : readers_of(pipeline_, *source)) {
      std::map<std::string, int64_t> spans;
      if (reader == find_stage(level, 0)) {
        const LoopNest& loops = nest(reader, false);
        spans = loops.least_spans_inside(loops.find(level, 1));
      } else {
        const Ints own = least_read(reader, level);
        for (size_t i = 0; i < own.size(); ++i) spans[reader->axes[i].name] = own[i];
        for (const Axis& axis : reader->domain) spans[axis.name] = Extent::of(axis.extent).least;
      }
      const Ints read = least_extents_read(*reader, spans, *source);
      for (size_t i = 0; i < least.size(); ++i) least[i] = std::min(least[i], read[i]);
    }
    return least_reads_[key] = least;
  }

  /// Cuts a placed stage's extents down to what one iteration of its consumer's loop reads.
  void narrow(StagePtr stage, const Step& step, std::vector<Extent>& extents) {
    const StagePtr consumer = find_stage(step, 0);
    const LoopNest& loops = nest(consumer, false);
    const size_t position = loops.find(step, 1);
    for (size_t i = 0; i <= position; ++i) {
      if (!loops.loops()[i].is_vector()) continue;
      throw step_error(step,
                       fmt::format("nothing can be computed inside the vectorized loop {}", loops.loops()[i].name), 1)
          .help("choose a loop outside it");
    }
    check_reads_inside(stage, step);

    const auto first_whole_axis = [&](const StageDefinition& other) -> size_t {
      if (other.kind == StageDefinition::Kind::kScatter) return 0;
      const Step* own = placement_of(&other);
      return own != nullptr && own->kind == Kind::kComputeTileAt ? own->numbers[0] : other.axes.size();
    };
    const auto read = extents_read(pipeline_, *stage, {consumer, loops.spans_inside(position), first_whole_axis});
    if (stage->kind == StageDefinition::Kind::kScatter && (step.kind == Kind::kComputeAt || step.numbers[0] > 0)) {
      throw step_error(step, fmt::format("the stage {} may write anywhere, so it must be computed whole", stage->name))
          .help("remove this step");
    }
    const Ints least = least_read(stage, step);
    for (size_t i = 0; i < first_whole_axis(*stage); ++i) {
      extents[i] = {.least = std::min(least[i], extents[i].least),
                    .most = std::min(read[i].value_or(Extent::kUnbounded), extents[i].most)};
      if (step.kind == Kind::kComputeAt || extents[i].most <= 1) continue;
      throw step_error(step,
                       fmt::format("one iteration of {}.{} reads more than one point along the axis {} of {}",
                                   step.names[0], step.names[1], stage->axes[i].name, stage->name),
                       1)
          .help(fmt::format("choose a loop further in, or write `points {}`, or use compute_at", i));
    }
  }

  void check_prefetch(const Step& step, const LoopNest& loops) {
    if (std::ranges::count(pipeline_.inputs(), step.names[0], &BufferDefinition::name) == 0) {
      throw step_error(step, fmt::format("the kernel has no input {}", quote(step.names[0])), 0)
          .help("name one of the inputs that its compute lists");
    }
    static_cast<void>(loops.find(step, 1));
    check_range(step, 0, 1, 1 << 12);
    check_range(step, 1, 0, 1 << 28);
    check_range(step, 2, 1, 1 << 8);
  }

  void check_padding(const Step& step) {
    const StagePtr stage = stage_of(step);
    const auto axis = std::ranges::find(stage->axes, step.names[0], &Axis::name);
    if (axis == stage->axes.end())
      throw step_error(step, fmt::format("the stage {} has no axis {}", stage->name, quote(step.names[0])), 0);
    const Extent& extent = extents_of(stage)[axis - stage->axes.begin()];
    if (!extent.is_bounded()) throw step_error(step, fmt::format("the extent of {} is not a constant", axis->name), 0);
    check_range(step, 0, extent.most, 2 * extent.most + 64);
    padded_[{stage, axis->name}] = step.numbers[0];
  }

  void check_only_vector(const Step& step, const LoopNest& loops) const {
    for (const LoopNest::Loop& loop : loops.loops()) {
      if (!loop.is(Kind::kVectorize) || !needs_lane_marks(*stage_of(step))) continue;
      throw step_error(step, fmt::format("the lanes of {} are taken by `{}`", step.stage, to_string(*loop.marked)))
          .help("unroll one of the two loops, or use rfactor");
    }
  }

  /// How many copies of its loops `specialize` gives a stage.
  [[nodiscard]] int64_t versions_of(StagePtr stage, bool initial) const {
    return 1 + std::ranges::count_if(steps_, [&](const Step& step) {
             return step.kind == Kind::kSpecialize && step.stage == stage->name && step.initial == initial;
           });
  }

  /// How often unrolling and specializing repeat the code at a stage's place.
  int64_t copies_around(StagePtr stage) {
    const Step* step = placement_of(stage);
    if (step == nullptr || step->kind == Kind::kInline) return 1;
    const LoopNest& loops = nest(find_stage(*step, 0), false);
    int64_t copies =
        std::min(copies_around(find_stage(*step, 0)) * versions_of(find_stage(*step, 0), false), Extent::kUnbounded);
    for (const auto& loop : std::span(loops.loops()).first(loops.find(*step, 1) + 1)) {
      if (loop.is(Kind::kUnroll)) copies = std::min(copies * loop.extent.most, Extent::kUnbounded);
    }
    return copies;
  }

  void check_code_size(StagePtr stage, bool initial, const LoopNest& loops) {
    int64_t copies = std::min(copies_around(stage) * versions_of(stage, initial), Extent::kUnbounded), lanes = 1;
    const LoopNest::Loop* vector = nullptr;
    for (const auto& loop : loops.loops()) {
      if (loop.is(Kind::kParallel) && vector != nullptr) {
        throw step_error(*loop.marked,
                         fmt::format("the parallel loop {} is inside the vectorized loop {}", loop.name, vector->name),
                         0)
            .help("reorder them, so that the vectorized loop is the inner one");
      }
      if (loop.is_vector()) {
        vector = &loop;
        lanes *= loop.extent.most;
      } else if (loop.is(Kind::kUnroll)) {
        copies *= loop.extent.most;
      } else {
        continue;
      }
      if (copies <= kMostCopies && lanes <= kMostLanes && copies * lanes <= kMostCopiedLanes) continue;
      throw step_error(*loop.marked,
                       fmt::format("with {}, the body of {} is written out {} times with {} lanes", loop.name,
                                   stage->name, with_separators(copies), with_separators(lanes)))
          .note(fmt::format("the limits are {} times, {} lanes, and {} for their product", kMostCopies, kMostLanes,
                            kMostCopiedLanes))
          .help("split the loop, and take the inner part");
    }
  }

  void check_stack() {
    double total = 0;
    for (const Step& step : steps_) {
      if (step.kind != Kind::kStoreIn || step.names[0] != "stack") continue;
      constexpr const char* kRemedy = "compute it inside a loop further in, make its tile smaller, or remove this step";
      const StagePtr stage = stage_of(step);
      double bytes = byte_size(stage->dtype);
      for (size_t i = 0; i < stage->axes.size(); ++i) {
        const Extent& extent = extents_of(stage)[i];
        if (!extent.is_bounded())
          throw step_error(step, fmt::format("the size of {} has no bound, so it may overflow the stack", stage->name),
                           0)
              .help(kRemedy);
        const auto padding = padded_.find({stage, stage->axes[i].name});
        bytes *= static_cast<double>(padding != padded_.end() ? padding->second : extent.most);
      }
      total += bytes;
      if (total <= kMostStackBytes) continue;
      throw step_error(
          step,
          fmt::format("with the tile of {}, the stack would hold {} bytes, and its limit is {}", stage->name,
                      with_separators(static_cast<int64_t>(std::min(total, 1e18))), with_separators(kMostStackBytes)),
          0)
          .help(kRemedy);
    }
  }

  Pipeline& pipeline_;
  std::vector<Step>& steps_;
  std::map<StagePtr, const Step*> placements_;
  std::map<StagePtr, std::vector<Extent>> extents_;
  std::map<std::tuple<StagePtr, std::string, std::string>, Ints> least_reads_;
  LoopNests nests_;
  std::map<std::pair<StagePtr, std::string>, int64_t> padded_;
};

}  // namespace

LoopNests check_steps(Pipeline& pipeline, std::vector<Step>& steps) { return Checker(pipeline, steps).run(); }

const Step* find_placement(const std::string& stage, const std::vector<Step>& steps) {
  const auto found =
      std::ranges::find_if(steps, [&](const Step& step) { return step.stage == stage && step.is_placement(); });
  return found == steps.end() ? nullptr : &*found;
}

}  // namespace kiln
