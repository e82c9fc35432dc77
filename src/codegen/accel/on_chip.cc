#include "codegen/accel/on_chip.h"

#include <algorithm>

namespace kiln::accel {
namespace {

namespace hi = Halide::Internal;

/// Keeps, for each memory, the stages that are in it when it is fullest.
class FullestPoint : public hi::IRVisitor {
 public:
  FullestPoint(const Schedule& schedule, const Device& device) : stages_(schedule, device) {}

  std::map<std::string, std::vector<OnChipStages::Stage>> fullest;

 private:
  using IRVisitor::visit;
  void visit(const hi::Allocate* allocation) override {
    if (!stages_.enter(allocation)) return IRVisitor::visit(allocation);
    const OnChipStages::Stage top = stages_.live().back();
    auto& known = fullest[top.memory->name];
    if (known.empty() || known.back().address + known.back().bytes < top.address + top.bytes) {
      known = stages_.live();
      std::erase_if(known, [&](const OnChipStages::Stage& stage) { return stage.memory != top.memory; });
    }
    IRVisitor::visit(allocation);
    stages_.leave();
  }

  OnChipStages stages_;
};

}  // namespace

bool stores_on_chip(const Step& step) {
  return step.kind == Step::Kind::kStoreIn && step.names[0] != "stack" && step.names[0] != "heap";
}

OnChipStages::OnChipStages(const Schedule& schedule, const Device& device) : device_(device) {
  for (const Step& step : schedule.steps()) {
    if (stores_on_chip(step)) steps_[step.stage] = &step;
  }
}

bool OnChipStages::enter(const hi::Allocate* allocation) {
  const auto found = steps_.find(allocation->name);
  if (found == steps_.end()) return false;
  const Step& step = *found->second;
  Dim bytes = allocation->type.bytes();
  for (const Halide::Expr& extent : allocation->extents) {
    const auto size = hi::as_const_int(extent);
    if (!size) {
      throw step_error(step, fmt::format("{} is on chip, so it needs a constant size", quote(step.stage)))
          .help("compute one tile of it at a time, with compute_tile_at");
    }
    bytes = bytes * *size;
  }
  Stage stage{&step, device_.memory(step.names[0]), 0, bytes.value()};
  for (const Stage& below : live_) {
    if (below.memory != stage.memory) continue;
    stage.address = (ceil_div(below.address + below.bytes, stage.memory->alignment) * stage.memory->alignment).value();
  }
  live_.push_back(stage);
  return true;
}

const OnChipStages::Stage* OnChipStages::find(const std::string& buffer) const {
  const auto found = std::ranges::find_if(live_, [&](const Stage& stage) { return stage.step->stage == buffer; });
  return found == live_.end() ? nullptr : &*found;
}

std::map<std::string, int64_t> check_on_chip_memory(const hi::Stmt& lowered, const Schedule& schedule,
                                                    const Device& device) {
  FullestPoint walk(schedule, device);
  lowered.accept(&walk);
  std::map<std::string, int64_t> peaks;
  for (const auto& [name, stages] : walk.fullest) {
    const int64_t needed = peaks[name] = stages.back().address + stages.back().bytes;
    const int64_t available = stages.back().memory->bytes;
    if (needed <= available) continue;
    std::vector<std::string> parts;
    for (const auto& stage : stages)
      parts.push_back(fmt::format("{} takes {}", stage.step->stage, with_separators(stage.bytes)));
    const auto largest = std::ranges::max(stages, {}, &OnChipStages::Stage::bytes);
    throw step_error(
        *largest.step,
        fmt::format("the schedule overflows the on-chip memory {} of {}: {} bytes are needed, and {} are "
                    "available",
                    quote(name), device.description.name, with_separators(needed), with_separators(available)),
        0)
        .note(fmt::format("at once, {}", fmt::join(parts, ", ")))
        .help("hold fewer tiles, or compute these stages inside a deeper loop");
  }
  return peaks;
}

}  // namespace kiln::accel
