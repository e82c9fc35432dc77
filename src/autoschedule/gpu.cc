#include "autoschedule/gpu.h"

#include <algorithm>
#include <span>

#include "autoschedule/rules.h"
#include "autoschedule/writer.h"

namespace kiln::autoschedule {
namespace {

using Kind = Step::Kind;

constexpr int64_t kUsualThreads = 128;
/// A transpose goes by squares of this side, so that both its reads and its writes use whole sectors of memory.
constexpr double kTransposeTile = 16;

/// The axis along which neighbouring threads should write; none if the nest has one element.
std::optional<size_t> written_axis(const Nest& nest) {
  std::optional<size_t> innermost;
  for (size_t axis = 0; axis < nest.axes; ++axis) {
    if (nest.stage().axes[axis].extent.is(1)) continue;
    if (nest.output_strides && (*nest.output_strides)[axis] == 1) return axis;
    innermost = axis;
  }
  return innermost;
}

/// For a nest that transposes, the axis along which it reads.
std::optional<size_t> read_axis(const Nest& nest, size_t written) {
  if (nest.bodies.size() > 1 || nest.extents[written] < kTransposeTile) return std::nullopt;
  for (const Read& read : nest.bodies.front().reads) {
    if (!read.source.is_input || !read.loops[written]) continue;
    const Numbers strides = strides_of(read, {});
    const auto axis = static_cast<size_t>(std::ranges::find(strides, 1) - strides.begin());
    if (strides[written] > 1 && axis < nest.axes && nest.extents[axis] >= kTransposeTile) return axis;
  }
  return std::nullopt;
}

void bind_squares(Writer& writer, const Axes& axes, size_t written, size_t read) {
  Names blocks, threads;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (axis != written && axis != read) blocks.push_back(axes[axis].name);
  }
  for (const auto& [name, thread] : {std::pair(axes[read].name, "thread_row"), std::pair(axes[written].name, "thread")})
    std::tie(blocks.emplace_back(), threads.emplace_back()) =
        writer.split(name, kTransposeTile, name + "_tile", thread, "guard");
  Names order = blocks;
  order.insert(order.end(), threads.begin(), threads.end());
  writer.add(Kind::kReorder, order);
  for (const std::string& loop : blocks) writer.add(Kind::kBind, {loop, "block"});
  for (const std::string& loop : threads) writer.add(Kind::kBind, {loop, "thread"});
}

/// Gives the name of the threads' loop.
std::string bind_elements(Writer& writer, Axes axes, size_t written, int64_t threads) {
  const auto moved = axes.begin() + static_cast<ptrdiff_t>(written);
  std::rotate(moved, moved + 1, axes.end());
  Names order;
  for (const Axis& axis : axes) order.push_back(axis.name);
  if (written + 1 != axes.size()) writer.add(Kind::kReorder, order);
  std::erase_if(axes, [](const Axis& axis) { return axis.extent.is(1); });
  std::string fused = axes.back().name;
  Dim elements = axes.back().extent;
  for (size_t axis = axes.size() - 1; axis-- > 0;) {
    const std::string wider = writer.new_name("from_" + axes[axis].name);
    writer.add(Kind::kFuse, {axes[axis].name, std::exchange(fused, wider), wider});
    elements = elements * axes[axis].extent;
  }
  threads = std::clamp<int64_t>(elements.value_or(threads), 1, threads);
  const char* tail = floor_mod(elements, threads).is(0) ? "none" : "guard";
  const auto [block, thread] = writer.split(fused, static_cast<double>(threads), "block", "thread", tail);
  writer.add(Kind::kBind, {block, "block"});
  writer.add(Kind::kBind, {thread, "thread"});
  return thread;
}

void write_launch(std::vector<Step>& steps, const Nest& nest, int64_t threads) {
  const StageDefinition& stage = nest.stage();
  const std::optional<size_t> written = written_axis(nest);
  if (!written) return;
  // A scatter's updates must keep their order, so one thread makes them all.
  Writer writer(steps, stage, stage.update.has_value());
  if (const std::optional<size_t> read = nest.is_tiled() ? read_axis(nest, *written) : std::nullopt)
    return bind_squares(writer, stage.axes, *written, *read);

  std::vector<Place> innermost{{stage.name, bind_elements(writer, stage.axes, *written, threads)}};
  for (const Body& body : std::span(nest.bodies).subspan(1)) {
    const StageDefinition& sum = *body.stage;
    const Place place = innermost[body.reader];
    Writer(steps, sum).add(Kind::kComputeTileAt, {place.stage, place.loop}, {std::ssize(sum.axes)});
    innermost.push_back(sum.domain.empty() ? place : Place{sum.name, sum.domain.back().name});
  }
}

}  // namespace

Trace gpu_trace(Pipeline& pipeline, const Chooser& choose) {
  Stages stages(pipeline);
  std::vector<Step> steps;
  const auto take = [&](const Step& step) { stages.take(steps.emplace_back(step)); };
  for (const std::string& name : needed_names(stages)) {
    if (consider_inlining(stages, *stages.find(name)).is_likely) take({Kind::kInline, name});
  }
  NameSet pieces;
  for (const std::string& name : needed_names(stages)) {
    const std::optional<Step> step = among_threads(stages, *stages.find(name));
    if (!step || choose_rank(choose, name + "_form", 2) == 1) continue;
    take(*step);
    pieces.insert(step->names[2]);
  }
  std::ranges::for_each(sums_in_registers(stages, pieces), take);

  const int64_t threads = choose ? choose("threads", kUsualThreads, {32, 64, 128, 256, 512}) : kUsualThreads;
  for (const Nest& nest : find_nests(stages)) write_launch(steps, nest, threads);
  return {.steps = std::move(steps)};
}

}  // namespace kiln::autoschedule
