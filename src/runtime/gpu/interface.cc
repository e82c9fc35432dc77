// What the host program calls during a run on a GPU.
#include "runtime/gpu/interface.h"

#include "runtime/gpu/session.h"

namespace kiln::runtime {
namespace {

GpuSession& session_of(const int64_t* frame) { return *context_of(frame)->gpu; }

/// A profiled step must not be charged for the work that is queued before it.
bool drain_if_profiled(const int64_t* frame) {
  return frame[kProfileSlot] == 0 || driver().finish(session_of(frame).queue);
}

bool launch_timed(GpuQueue& queue, const GpuCall& call, StepRecord& record) {
  const int64_t start = now_in_nanoseconds();
  int64_t nanoseconds = -1;
  if (!driver().launch(queue, call, &nanoseconds)) return false;
  record.nanoseconds += nanoseconds >= 0 ? nanoseconds : now_in_nanoseconds() - start;
  return true;
}

bool run_step(int64_t* frame, const GpuStep& step) {
  if (!context_of(frame)->may_go_on()) return false;
  GpuSession& session = session_of(frame);
  auto* const buffers = static_cast<GpuPlace*>(__builtin_alloca(step.buffer_count * sizeof(GpuPlace)));
  for (int32_t i = 0; i < step.buffer_count; ++i)
    buffers[i] = session.blocks.place_of(evaluate(frame, step.arguments[i]));
  int64_t* const scalars = frame + step.scratch;
  for (int32_t i = 0; i < step.scalar_count; ++i) scalars[i] = evaluate(frame, step.arguments[step.buffer_count + i]);

  if (!drain_if_profiled(frame)) return false;
  StepRecord* const record = count_step(frame, step.cost);
  for (const GpuLaunch& launch : std::span(step.launches, step.launch_count)) {
    const GpuCall call = {launch.function, evaluate(frame, launch.blocks), std::span(buffers, step.buffer_count),
                          std::span(scalars, step.scalar_count)};
    if (call.blocks == 0) continue;
    if (!(record == nullptr ? driver().launch(session.queue, call, nullptr)
                            : launch_timed(session.queue, call, *record)))
      return false;
  }
  return true;
}

/// Waits for the copy that `start` queues.
template <typename Start>
bool copy_and_wait(int64_t* frame, int64_t bytes, const StepCost* cost, Start start) {
  if (bytes == 0) return true;
  GpuSession& session = session_of(frame);
  const auto copy = [&] { return start(session) && driver().finish(session.queue); };
  if (cost == nullptr) return copy();
  if (!drain_if_profiled(frame)) return false;
  const StepTimer timer(frame, *cost);
  return copy();
}

}  // namespace

int64_t kiln_gpu_weights(Context* /*context*/) { return GpuBlocks::address_of(kWeightsBlock); }

int64_t kiln_gpu_arena(Context* context, int64_t bytes) {
  GpuSession& session = *context->gpu;
  const int64_t present = session.blocks[kArenaBlock].bytes;
  if (bytes < kAlignment) bytes = kAlignment;
  if (bytes <= present) return GpuBlocks::address_of(kArenaBlock);
  // The headroom is for inputs that grow a little at each run.
  const int64_t roomy = present + present / 4;
  if ((roomy > bytes && session.blocks.reset(session.queue, kArenaBlock, roomy)) ||
      session.blocks.reset(session.queue, kArenaBlock, bytes))
    return context->status == KILN_OK ? GpuBlocks::address_of(kArenaBlock) : 0;
  fail_for_gpu_memory(session.queue, bytes, bytes, "they are for the intermediate tensors of inputs of these shapes");
  return 0;
}

int64_t kiln_gpu_allocate(Context* context, int64_t bytes) {
  return context->gpu->blocks.allocate(context->gpu->queue, bytes);
}

void kiln_gpu_release(Context* context, int64_t block) {
  if (block != 0) context->gpu->blocks.recycle(block);
}

int64_t kiln_gpu_run_kernels(int64_t* frame, const GpuStep* steps, int64_t count) {
  for (const GpuStep& step : std::span(steps, count))
    if (evaluate(frame, step.result_elements) != 0 && !run_step(frame, step)) return 0;
  return 1;
}

int64_t kiln_gpu_upload(int64_t* frame, int64_t destination, const void* source, int64_t bytes, const StepCost* cost) {
  return copy_and_wait(frame, bytes, cost, [&](GpuSession& session) {
    return driver().upload(session.queue, session.blocks.place_of(destination), source, bytes);
  });
}

int64_t kiln_gpu_download(int64_t* frame, void* destination, int64_t source, int64_t bytes, const StepCost* cost) {
  return copy_and_wait(frame, bytes, cost, [&](GpuSession& session) {
    return driver().download(session.queue, destination, session.blocks.place_of(source), bytes);
  });
}

int64_t kiln_gpu_copy(int64_t* frame, int64_t destination, int64_t source, int64_t bytes) {
  if (bytes == 0) return 1;
  GpuSession& session = session_of(frame);
  return driver().copy(session.queue, session.blocks.place_of(destination), session.blocks.place_of(source), bytes);
}

}  // namespace kiln::runtime
