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
  const int64_t start = os::nanoseconds();
  int64_t nanoseconds = -1;
  if (!driver().launch(queue, call, &nanoseconds)) return false;
  record.nanoseconds += nanoseconds >= 0 ? nanoseconds : os::nanoseconds() - start;
  return true;
}

/// Visits the step's launches that have blocks, until that gives false.
template <typename Visit>
bool for_each_call(int64_t* frame, const GpuStep& step, Visit visit) {
  GpuSession& session = session_of(frame);
  auto* const buffers = static_cast<GpuPlace*>(__builtin_alloca(step.buffer_count * sizeof(GpuPlace)));
  for (int32_t i = 0; i < step.buffer_count; ++i)
    buffers[i] = session.blocks.place_of(evaluate(frame, step.arguments[i]));
  int64_t* const scalars = frame + step.scratch;
  for (int32_t i = 0; i < step.scalar_count; ++i) scalars[i] = evaluate(frame, step.arguments[step.buffer_count + i]);

  for (const GpuLaunch& launch : std::span(step.launches, step.launch_count)) {
    const GpuCall call = {launch.function, evaluate(frame, launch.blocks), std::span(buffers, step.buffer_count),
                          std::span(scalars, step.scalar_count)};
    if (call.blocks != 0 && !visit(call)) return false;
  }
  return true;
}

bool has_work(const int64_t* frame, const GpuStep& step) { return evaluate(frame, step.result_elements) != 0; }

template <typename Visit>
void for_each_call(int64_t* frame, std::span<const GpuStep> steps, Visit visit) {
  for (const GpuStep& step : steps)
    if (has_work(frame, step) && !for_each_call(frame, step, visit)) return;
}

bool run_step(int64_t* frame, const GpuStep& step) {
  if (!context_of(frame)->may_go_on() || !drain_if_profiled(frame)) return false;
  GpuQueue& queue = session_of(frame).queue;
  StepRecord* const record = count_step(frame, step.cost);
  return for_each_call(frame, step, [&](const GpuCall& call) {
    return record == nullptr ? driver().launch(queue, call, nullptr) : launch_timed(queue, call, *record);
  });
}

/// Null if the steps are to be launched one by one.
Recordings::Series* recurring_series(int64_t* frame, std::span<const GpuStep> steps) {
  if (driver().recorder == nullptr || frame[kProfileSlot] != 0) return nullptr;
  Fingerprint fingerprint;
  for_each_call(frame, steps, [&](const GpuCall& call) { return fingerprint.add(call), true; });
  return session_of(frame).recordings.meet(fingerprint);
}

bool replay(int64_t* frame, std::span<const GpuStep> steps, void*& recording) {
  if (!context_of(frame)->may_go_on()) return false;
  const GpuRecorder& recorder = *driver().recorder;
  GpuQueue& queue = session_of(frame).queue;
  if (recording == nullptr) {
    GpuDraft draft;
    for_each_call(frame, steps, [&](const GpuCall& call) { return recorder.add(queue, draft, call); });
    recording = recorder.complete(queue, draft);
  }
  return recording != nullptr && recorder.replay(queue, recording);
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
  const std::span all(steps, count);
  if (Recordings::Series* const series = recurring_series(frame, all)) return replay(frame, all, series->recording);
  for (const GpuStep& step : all)
    if (has_work(frame, step) && !run_step(frame, step)) return 0;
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
