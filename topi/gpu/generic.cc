#include "topi/gpu/generic.h"

#include <algorithm>

#include "topi/stages.h"

namespace kiln::topi {
namespace {

constexpr int64_t kUsualThreads = 128;
/// A transpose goes by squares of this side, so that both its reads and its writes use whole sectors of memory.
constexpr int64_t kTransposeTile = 16;

/// Gives the name of the one loop that `loops`, which are in this order already, become.
std::string fuse_all(Stage& stage, const Names& loops) {
  std::string fused = loops.back();
  for (size_t i = loops.size() - 1; i-- > 0;) {
    const std::string wider = "from_" + loops[i];
    stage.fuse(loops[i], fused, wider);
    fused = wider;
  }
  return fused;
}

/// Binds the stage's axes, and leaves `inside` as each thread's loops. The innermost bound loop is named "thread".
void bind_elements(Stage stage, int contiguous, int64_t threads, const Names& inside) {
  Axes axes = stage.definition().axes;
  std::rotate(axes.begin() + contiguous, axes.begin() + contiguous + 1, axes.end());
  Names order = names_of(axes);
  order.insert(order.end(), inside.begin(), inside.end());
  if (contiguous + 1 != std::ssize(axes)) stage.reorder(order);
  std::erase_if(axes, [](const Axis& axis) { return axis.extent.is(1); });
  Dim elements = 1;
  for (const Axis& axis : axes) elements = elements * axis.extent;
  threads = std::clamp<int64_t>(elements.value_or(threads), 1, threads);
  stage.split(fuse_all(stage, names_of(axes)), "block", "thread", threads, safe_tail(elements, threads, false));
  stage.bind("block", Among::kBlocks).bind("thread", Among::kThreads);
}

void bind_transpose(Stage stage, int contiguous, int read_axis) {
  const Axes& axes = stage.definition().axes;
  Names blocks;
  for (int i = 0; i < std::ssize(axes); ++i) {
    if (i != contiguous && i != read_axis) blocks.push_back(axes[i].name);
  }
  for (const auto& [axis, thread] : {std::pair(axes[read_axis], "thread_row"), std::pair(axes[contiguous], "thread")}) {
    blocks.push_back(axis.name + "_tile");
    stage.split(axis.name, blocks.back(), thread, kTransposeTile, safe_tail(axis.extent, kTransposeTile, false));
  }
  Names order = blocks;
  order.insert(order.end(), {"thread_row", "thread"});
  stage.reorder(order);
  for (const std::string& loop : blocks) stage.bind(loop, Among::kBlocks);
  stage.bind("thread_row", Among::kThreads).bind("thread", Among::kThreads);
}

bool fills_a_tile(const Axis& axis) { return axis.extent.value_or(kTransposeTile) >= kTransposeTile; }

}  // namespace

void schedule_generic_gpu(Pipeline& pipeline, Schedule& schedule, int read_axis) {
  const StageDefinition& first_output = *pipeline.find_stage(pipeline.outputs().front().stage);
  const int written_axis = contiguous_axis(pipeline, first_output);
  if (read_axis >= 0 && written_axis >= 0 && read_axis != written_axis && pipeline.stages().size() == 1 &&
      fills_a_tile(first_output.axes[read_axis]) && fills_a_tile(first_output.axes[written_axis])) {
    return bind_transpose(schedule.stage(first_output.name), written_axis, read_axis);
  }

  const int64_t threads = schedule.step_knob("threads", kUsualThreads, {32, 64, 128, 256, 512});
  const StageDefinition* accumulator = written_axis >= 0 ? private_reduction(pipeline, first_output) : nullptr;
  for (const StageDefinition& stage : pipeline.stages()) {
    const int contiguous = contiguous_axis(pipeline, stage);
    if (&stage == accumulator || contiguous < 0) continue;
    bind_elements(schedule.stage(stage.name).initial(), contiguous, threads, {});
    // A scatter's updates must keep their order, so one thread makes them all.
    if (stage.kind == StageDefinition::Kind::kReduce)
      bind_elements(schedule.stage(stage.name), contiguous, threads, names_of(stage.domain));
  }
  if (accumulator == nullptr) return;
  schedule.stage(accumulator->name)
      .compute_tile_at(schedule.stage(first_output.name), "thread", static_cast<int>(accumulator->axes.size()));
}

}  // namespace kiln::topi
