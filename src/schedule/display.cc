#include "schedule/display.h"

#include <algorithm>

#include "schedule/check.h"
#include "schedule/specialize.h"
#include "schedule/storage.h"

namespace kiln {
namespace {

using Kind = Step::Kind;

std::string extent_text(const Extent& extent) {
  if (extent.exact) return to_string(*extent.exact);
  return extent.is_bounded() ? std::to_string(extent.most) : "as many as are read";
}

std::string_view keyword_of(const LoopNest::Loop& loop) {
  if (loop.is(Kind::kVectorizeReduction)) return "reduced across lanes";
  if (loop.is(Kind::kBind)) return loop.marked->names[1];
  return loop.is(Kind::kVectorize)  ? "vectorized"
         : loop.is(Kind::kUnroll)   ? "unrolled"
         : loop.is(Kind::kParallel) ? "parallel"
                                    : "for";
}

class NestPrinter {
 public:
  NestPrinter(Pipeline& pipeline, std::vector<Step> steps)
      : pipeline_(pipeline), steps_(std::move(steps)), nests_(check_steps(pipeline, steps_)) {}

  std::string run() {
    for (const StageDefinition& stage : pipeline_.stages()) {
      if (find_placement(stage.name, steps_) == nullptr) print_stage(stage, 0);
    }
    return text_;
  }

 private:
  void print_line(size_t depth, const std::string& line) { text_ += std::string(2 * depth, ' ') + line + "\n"; }

  void print_stage(const StageDefinition& stage, size_t depth) {
    for (const Step& step : steps_) {
      if (step.kind == Kind::kReorderStorage && step.stage == stage.name)
        print_line(depth, fmt::format("{} is stored in the order {}", stage.name, fmt::join(step.names, ", ")));
    }
    if (nests_.contains({&stage, true})) print_loops(stage, true, depth);
    print_loops(stage, false, depth);
  }

  void print_loops(const StageDefinition& stage, bool initial, size_t depth) {
    for (const Step& step : steps_) {
      if (step.kind == Kind::kSpecialize && step.stage == stage.name && step.initial == initial)
        print_line(depth, "with a copy of these loops for when " + specialization_text(stage, step));
    }
    for (const LoopNest::Loop& loop : nests_.at({&stage, initial}).loops()) {
      for (const Step& step : steps_) {
        if (step.kind != Kind::kTensorize || step.stage != stage.name || step.initial != initial ||
            step.names[0] != loop.name)
          continue;
        print_line(depth++, step.names[1] + ", in place of");
      }
      // A loop that runs once is no loop in the code.
      if (loop.extent.most != 1)
        print_line(depth++, fmt::format("{} {} < {}", keyword_of(loop), loop.name, extent_text(loop.extent)));
      for (const StageDefinition& inner : pipeline_.stages()) {
        const Step* level = initial ? nullptr : find_store_level(inner.name, steps_);
        if (level != nullptr && level->names[0] == stage.name && level->names[1] == loop.name)
          print_line(depth, fmt::format("store {}, and compute only what is new of it", inner.name));
      }
      for (const StageDefinition& inner : pipeline_.stages()) {
        const Step* step = find_placement(inner.name, steps_);
        if (initial || step == nullptr || step->kind == Kind::kInline) continue;
        if (step->names[0] == stage.name && step->names[1] == loop.name) print_stage(inner, depth);
      }
    }
    print_line(depth, fmt::format("{}{}[...] = ...", stage.name, initial ? ".initial" : ""));
  }

  Pipeline& pipeline_;
  std::vector<Step> steps_;
  LoopNests nests_;
  std::string text_;
};

}  // namespace

std::string loop_nest_text(Pipeline& pipeline, std::vector<Step> steps) {
  return NestPrinter(pipeline, std::move(steps)).run();
}

}  // namespace kiln
