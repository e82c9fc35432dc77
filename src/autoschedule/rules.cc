#include "autoschedule/rules.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "schedule/word_dots.h"
#include "topi/accumulator.h"

namespace kiln::autoschedule {
namespace {

using Kind = Step::Kind;

Numbers extents_of(const Stages& stages, const Axes& axes) {
  Numbers extents;
  for (const Axis& axis : axes) extents.push_back(estimate(stages.pipeline(), axis.extent));
  return extents;
}

const Axis& longest_of(const Stages& stages, const Axes& axes) {
  return *std::ranges::max_element(axes, {},
                                   [&](const Axis& axis) { return estimate(stages.pipeline(), axis.extent); });
}

double points_of(const Numbers& extents, const LoopSet& loops = LoopSet().set()) {
  double points = 1;
  for (size_t loop = 0; loop < std::min(extents.size(), kMostLoops); ++loop) points *= loops[loop] ? extents[loop] : 1;
  return points;
}

bool is_read_of(const Read& read, const Stages& stages, const StageDefinition& stage) {
  return !read.source.is_input && &stages.all()[read.source.number] == &stage;
}

class FormFinder {
 public:
  FormFinder(const Stages& stages, const StageDefinition& stage, const Machine& machine)
      : stages_(stages),
        stage_(stage),
        machine_(machine),
        loops_(loops_of(stage)),
        extents_(extents_of(stages, loops_)),
        body_(describe(stages, stage)),
        lanes_(machine.target.vector_bytes() / byte_size(stage.dtype)) {}

  std::vector<Steps> run(bool may_factor) {
    if (loops_.size() > kMostLoops) return forms_;
    for (size_t axis = 0; axis < stage_.axes.size() && !stage_.update->condition.defined(); ++axis) {
      if (extents_[axis] < 4) continue;
      for (const bool is_all : {false, true}) add(copies_along(axis, is_all));
    }
    if (!may_factor || !Combination::of(stage_)) return forms_;
    add(in_parts(stage_.name, 1));
    add(in_blocks());
    for (size_t loop = stage_.axes.size(); loop < loops_.size(); ++loop) {
      const auto runs_along = [&](const Read& read) { return stride_along(read, loop) == 1; };
      if (extents_[loop] < lanes_ || std::ranges::none_of(body_.reads, runs_along)) continue;
      for (const int vectors : {1, 4}) {
        if (vectors > 1 && extents_[loop] < 4 * vectors * lanes_) continue;
        add_in_lanes(loop, vectors * lanes_);
      }
    }
    return forms_;
  }

 private:
  void add(Steps steps) {
    const auto text = [](const Steps& some) { return to_string(Trace{.steps = some}); };
    if (std::ranges::count(forms_, text(steps), text) == 0) forms_.push_back(std::move(steps));
  }

  [[nodiscard]] double stride_along(const Read& read, size_t loop) const {
    if (!read.loops[loop]) return 0;
    if (std::ranges::any_of(read.at, [&](const Index& index) { return index.clamped[loop]; })) return INFINITY;
    return strides_of(
        read, read.source.is_input ? Numbers() : extents_of(stages_, stages_.all()[read.source.number].axes))[loop];
  }

  [[nodiscard]] std::string unused_loop(std::string name) const {
    while (std::ranges::count(loops_, name, &Axis::name) > 0) name += "_";
    return name;
  }

  [[nodiscard]] Steps copies_along(size_t axis, bool is_all) const {
    constexpr double kLeastReuse = 4, kMostElements = 1e9;
    std::vector<LoopSet> sets, constants;
    for (const Read& read : body_.reads) {
      if (!read.loops[axis]) continue;
      if (is_all || stride_along(read, axis) != 1) sets.push_back(read.loops);
      if (read.source.is_input && stages_.pipeline().inputs()[read.source.number].is_constant)
        constants.push_back(read.loops);
    }
    // Arithmetic that fewer loops decide than the whole term is done once too.
    for (const Work& work : body_.work) {
      const bool covers =
          std::ranges::any_of(sets, [&](const LoopSet& set) { return set != work.loops && (set & work.loops) == set; });
      if (is_all && covers && work.instructions + work.scalar > 0 && points_of(extents_, ~work.loops) >= kLeastReuse) {
        std::erase_if(sets, [&](const LoopSet& set) { return (set & work.loops) == set; });
        sets.push_back(work.loops);
      }
    }
    Stages trial = stages_;
    Steps steps;
    for (const LoopSet& set : sets) {
      // A constant's copy is made when compiling, and costs nothing.
      const bool pays = points_of(extents_, ~set) >= kLeastReuse || std::ranges::count(constants, set) > 0;
      if (!pays || points_of(extents_, set) > kMostElements) continue;
      Step step{Kind::kHoist, stage_.name, false, {trial.unused_name(stage_.name + "_packed")}};
      for (size_t loop = 0; loop < loops_.size(); ++loop) {
        if (set[loop] && loop != axis) step.names.push_back(loops_[loop].name);
      }
      step.names.push_back(loops_[axis].name);
      try {
        trial.take(step);
        steps.push_back(step);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): an earlier copy holds this read too.
      }
    }
    return steps;
  }

  /// `name` is the stage that has this one's domain, with `width` times its points.
  [[nodiscard]] Steps in_parts(const std::string& name, double width, std::optional<size_t> except = {}) const {
    constexpr double kLeastSteps = 50'000;
    const double points = points_of(extents_of(stages_, stage_.axes)) * width;
    const int threads = machine_.most_threads();
    if (threads == 1 || points > 32.0 * lanes_ * threads || points_of(extents_) < kLeastSteps) return {};
    // A long sum is taken in compensated blocks, and parts that are short enough to go without would be less accurate.
    const auto long_parts =
        static_cast<int64_t>(std::min(points_of(extents_) / points, 1e9)) / (2 * topi::kMostPlainTerms);
    const int64_t most_parts = long_parts > 1 ? long_parts : INT64_MAX;
    for (size_t loop = stage_.axes.size(); loop < loops_.size(); ++loop) {
      const auto fitting = static_cast<int64_t>(extents_[loop] / (loop == except ? width : 1) / 4);
      if (fitting < 4) continue;
      const int64_t parts = std::min({2 * int64_t{threads}, fitting, most_parts});
      return {{Kind::kRfactor,
               name,
               false,
               {loops_[loop].name, "parts", stages_.unused_name(stage_.name + "_parts"), unused_loop("part")},
               {parts}}};
    }
    return {};
  }

  /// Parts whose operands fit the second-level cache, where the whole sum's do not and its points are few.
  [[nodiscard]] Steps in_blocks() const {
    double bytes = 0;
    for (const Read& read : body_.reads) bytes += points_of(extents_, read.loops) * read.bytes;
    const auto cache = static_cast<double>(machine_.target.l2_bytes);
    const double points = points_of(extents_of(stages_, stage_.axes));
    // Every part holds all the points, of which open axes may have any number.
    if (has_open_axis(stage_) || stage_.domain.empty() || bytes < 2 * cache || points < 4.0 * lanes_ ||
        points * byte_size(stage_.dtype) > cache / 4)
      return {};
    const Axis& along = longest_of(stages_, stage_.domain);
    const auto least =
        static_cast<int64_t>(std::min({4 * bytes / cache, estimate(stages_.pipeline(), along.extent) / 32, 1e4}));
    if (least < 2) return {};
    // Parts that divide the loop need no test in it.
    int64_t parts = least;
    while (parts < 2 * least && !floor_mod(along.extent, parts).is(0)) ++parts;
    return {{Kind::kRfactor,
             stage_.name,
             false,
             {along.name, "parts", stages_.unused_name(stage_.name + "_parts"), unused_loop("part")},
             {parts}}};
  }

  void add_in_lanes(size_t loop, int count) {
    const std::string name = stages_.unused_name(stage_.name + "_lanes");
    Steps steps{{Kind::kRfactor, stage_.name, false, {loops_[loop].name, "lanes", name, unused_loop("lane")}, {count}}};
    add(steps);
    std::ranges::copy(in_parts(name, count, loop), std::back_inserter(steps));
    add(steps);
  }

  const Stages& stages_;
  const StageDefinition& stage_;
  const Machine& machine_;
  Axes loops_;
  Numbers extents_;
  Body body_;
  int lanes_;
  std::vector<Steps> forms_{{}};
};

}  // namespace

std::optional<Step> by_words(const Stages& stages, const StageDefinition& stage, const Target& target) {
  const auto factors = small_factors_of(stage);
  if (!factors || stage.domain.empty() || stage.axes.empty()) return std::nullopt;
  const Axis& along = longest_of(stages, stage.domain);
  // Packing pays only where each word is used many times.
  const Axes loops = loops_of(stage);
  for (const Value& factor : {factors->first, factors->second}) {
    const NameSet used = Dependencies()(factor).loops;
    double reuse = 1;
    for (const Axis& axis : loops) reuse *= used.contains(axis.name) ? 1 : estimate(stages.pipeline(), axis.extent);
    if (reuse < 4 || !used.contains(along.name)) return std::nullopt;
  }
  const bool takes_bytes =
      has_byte_dots(target) && factors->first.type().bits() == 8 && factors->second.type().bits() == 8;
  if (estimate(stages.pipeline(), along.extent) < 8 || (!takes_bytes && target.is_arm())) return std::nullopt;
  const char* operands = !takes_bytes ? "s16s16" : target.is_arm() ? "s8s8" : "u8s8";
  return Step{Kind::kDotProduct, stage.name, false, {along.name, operands, stages.unused_name(stage.name + "_words")}};
}

std::optional<Step> padded_copy(const Stages& stages, const StageDefinition& reduction) {
  const Axes loops = loops_of(reduction);
  const std::map<std::string, Window> windows = windows_of(reduction);
  if (windows.empty() || loops.size() > kMostLoops) return std::nullopt;
  for (const Read& read : describe(stages, reduction).reads) {
    LoopSet clamped;
    for (const Index& index : read.at) clamped |= index.clamped;
    Step step{Kind::kCacheWindow, reduction.name, false, {stages.unused_name(reduction.name + "_padded")}};
    bool has_borders = false;
    for (size_t loop = 0; loop < loops.size(); ++loop) {
      const auto is_tap = [&](const auto& window) { return window.second.tap == loops[loop].name; };
      if (!read.loops[loop] || std::ranges::any_of(windows, is_tap)) continue;
      step.names.push_back(loops[loop].name);
      has_borders |= clamped[loop] && windows.contains(loops[loop].name);
    }
    if (!has_borders) continue;
    try {
      Stages(stages).take(step);
      return step;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the read uses an axis outside its window too.
    }
  }
  return std::nullopt;
}

Inlining consider_inlining(const Stages& stages, const StageDefinition& stage) {
  if (stage.update || stages.is_output(stage.name) || stage.axes.size() > kMostLoops) return {};
  const Body body = describe(stages, stage);
  double cost = std::max(static_cast<double>(body.reads.size()) - 1, 0.0);
  for (const Work& work : body.work) cost += work.instructions + 8 * work.scalar;
  const auto is_clamped = [](const Read& read) {
    return std::ranges::any_of(read.at, [](const Index& at) { return at.clamped.any(); });
  };
  const bool has_borders = std::ranges::any_of(body.reads, is_clamped);
  const bool holds_sums = std::ranges::any_of(body.reads, [&](const Read& read) {
    return !read.source.is_input && joins_its_reader(stages, stages.all()[read.source.number]);
  });

  double evaluations = 0, copies = 0;
  bool feeds_reduction = false;
  for (const StageDefinition* reader : needed_stages(stages)) {
    for (const Read& read : describe(stages, *reader).reads) {
      if (!is_read_of(read, stages, stage)) continue;
      evaluations += points_of(extents_of(stages, loops_of(*reader)));
      feeds_reduction |= reader->update.has_value();
      ++copies;
    }
  }
  const double reuse = evaluations / points_of(extents_of(stages, stage.axes));
  // A chain of stages that each read the last several times would grow without bound.
  constexpr double kMostInstructions = 400, kStoreAndLoad = 4;
  if (copies * cost > kMostInstructions && copies > 1) return {};
  if (has_borders && feeds_reduction) return {.is_in_doubt = reuse < 2};
  if (reuse < 1.1) return {.is_likely = true};
  if (holds_sums) return {};
  const double waste = cost * (reuse - 1);
  return {.is_likely = waste <= kStoreAndLoad, .is_in_doubt = cost > 0 && waste < 12 * kStoreAndLoad};
}

std::vector<Steps> forms_of(const Stages& stages, const StageDefinition& reduction, const Machine& machine,
                            bool may_factor) {
  return FormFinder(stages, reduction, machine).run(may_factor);
}

std::optional<Step> among_threads(const Stages& stages, const StageDefinition& reduction) {
  constexpr double kEnoughThreads = 4096, kLeastTerms = 16, kMostPieces = 1024;
  if (reduction.domain.empty() || !Combination::of(reduction)) return std::nullopt;
  const double points = points_of(extents_of(stages, reduction.axes));
  const Axis& along = longest_of(stages, reduction.domain);
  const double pieces =
      std::min({kEnoughThreads / points, estimate(stages.pipeline(), along.extent) / kLeastTerms, kMostPieces});
  if (pieces < kLeastTerms || std::ranges::count(loops_of(reduction), "piece", &Axis::name) > 0) return std::nullopt;
  return Step{Kind::kRfactor,
              reduction.name,
              false,
              {along.name, "lanes", stages.unused_name(reduction.name + "_lanes"), "piece"},
              {static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(pieces)))}};
}

Steps sums_in_registers(const Stages& stages, const NameSet& pieces) {
  Steps steps;
  for (const StageDefinition* stage : needed_stages(stages)) {
    if (stage->kind != StageDefinition::Kind::kReduce) continue;
    if (pieces.contains(stage->name) || !joins_its_reader(stages, *stage))
      steps.push_back({Kind::kCacheWrite, stage->name, false, {stages.unused_name(stage->name + "_tile")}});
  }
  return steps;
}

Names needed_names(const Stages& stages) {
  Names names;
  for (const StageDefinition* stage : needed_stages(stages)) names.push_back(stage->name);
  return names;
}

}  // namespace kiln::autoschedule
