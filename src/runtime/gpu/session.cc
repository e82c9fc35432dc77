// Opens and closes a context's GPU. Everything that a run with static shapes needs there is reserved here.
#include "runtime/gpu/session.h"

#include <algorithm>
#include <memory>
#include <new>

#include "runtime/cpu.h"
#include "runtime/gpu/resident.h"

namespace kiln::runtime {
namespace {

int64_t tensor_count() { return kiln_model_info.input_tensor_count + kiln_model_info.output_tensor_count; }

/// The most that a version keeps on that side of a tensor. The outputs are numbered after the inputs.
int64_t staging_bytes(const Context& context, int64_t index, bool on_gpu) {
  const int64_t inputs = kiln_model_info.input_tensor_count;
  int64_t bytes = 0;
  for (const VersionInfo& version : versions()) {
    if (version.uses_gpu == 0 || !context.can_run(version)) continue;
    const TensorInfo& tensor = index < inputs ? version.inputs[index] : version.outputs[index - inputs];
    if ((tensor.is_on_gpu != 0) == on_gpu) bytes = std::max(bytes, static_bytes(tensor));
  }
  return bytes;
}

int64_t staging_block(int64_t index) { return kFirstTransferBlock + 2 * index; }

void lay_out(Context& context, Layout& layout) {
  auto* const session = layout.take<GpuSession>(1);
  auto* const functions = layout.take<void*>(gpu_info().function_count);
  auto* const transfers = layout.take<Transfer>(tensor_count());
  GpuBlocks blocks;
  blocks.lay_out(layout, staging_block(tensor_count()));
  for (int64_t i = 0; i < tensor_count(); ++i) {
    const size_t bytes = staging_bytes(context, i, /*on_gpu=*/false);
    auto* const room = layout.take<std::byte>(bytes);
    if (session == nullptr) continue;
    new (transfers + i) Transfer{
        .callers_block = staging_block(i) + 1, .staging_block = staging_block(i), .host_staging = {room, bytes}};
  }
  if (session == nullptr) return;
  std::uninitialized_value_construct_n(functions, gpu_info().function_count);
  const std::span all(transfers, tensor_count());
  context.gpu = new (session) GpuSession{.queue = {.context = &context, .functions = functions},
                                         .blocks = blocks,
                                         .inputs = all.first(kiln_model_info.input_tensor_count),
                                         .outputs = all.last(kiln_model_info.output_tensor_count)};
}

/// The bytes that `open` takes on the device.
struct Needs {
  /// The staging starts with kEmptyBlock.
  int64_t weights = 0, arena = kAlignment, staging = kAlignment, largest = 0;

  [[nodiscard]] int64_t total() const { return weights + arena + staging; }
};

Needs needs_of(const Context& context, bool with_weights) {
  Needs needs;
  if (with_weights) needs.weights = round_up(std::max(gpu_info().weight_bytes, kAlignment), kGpuAlignment);
  for (const VersionInfo& version : versions())
    if (context.can_run(version)) needs.arena = std::max(needs.arena, version.gpu_arena_bytes);
  needs.largest = std::max(needs.weights, needs.arena);
  for (int64_t i = 0; i < tensor_count(); ++i) {
    const int64_t bytes = staging_bytes(context, i, /*on_gpu=*/true);
    needs.staging += bytes;
    needs.largest = std::max(needs.largest, bytes);
  }
  return needs;
}

bool reserve(GpuSession& session, const Needs& needs) {
  GpuQueue& queue = session.queue;
  // A driver that allocates lazily, or pages to the host, would not refuse until a run.
  const GpuCapacity capacity = driver().capacity(queue);
  if (needs.total() > capacity.total || needs.largest > capacity.largest_block) return false;
  if (needs.weights != 0 && (session.resident->weights = driver().allocate(queue, needs.weights)) == 0) return false;
  session.blocks[kWeightsBlock].memory = session.resident->weights;
  if (!session.blocks.reset(queue, kArenaBlock, needs.arena) || !session.blocks.reset(queue, kEmptyBlock, kAlignment))
    return false;
  for (int64_t i = 0; i < tensor_count(); ++i) {
    const int64_t bytes = staging_bytes(*queue.context, i, /*on_gpu=*/true);
    if (bytes != 0 && !session.blocks.reset(queue, staging_block(i), bytes)) return false;
  }
  return true;
}

void report_needs(GpuSession& session, const Needs& needs) {
  // So that the figure for free memory is what the model had to fit in.
  session.blocks.free_all(session.queue);
  if (GpuMemory& weights = session.resident->weights; needs.weights != 0 && weights != 0) {
    driver().free(weights);
    weights = 0;
  }
  Message parts;
  parts << needs.weights << " are for weights, " << needs.arena << " for intermediate tensors, and " << needs.staging
        << " for inputs and outputs";
  fail_for_gpu_memory(session.queue, needs.total(), needs.largest, parts.c_str());
}

bool upload_weights(GpuSession& session) {
  const GpuInfo& info = gpu_info();
  if (info.weight_bytes == 0) return true;
  const auto* const weights = static_cast<const std::byte*>(kiln_model_info.weights) + info.weight_offset;
  return driver().upload(session.queue, {session.resident->weights}, weights, info.weight_bytes) &&
         driver().finish(session.queue);
}

bool move_in(GpuSession& session, ResidentsLock& residents) {
  session.resident = residents.join(session.queue);
  if (session.resident == nullptr) return false;
  const bool is_first = session.resident->users == 1;
  // Before the code, which may take seconds to compile.
  if (const Needs needs = needs_of(*session.queue.context, is_first); !reserve(session, needs)) {
    report_needs(session, needs);
    return false;
  }
  if (is_first && !(driver().load(session.queue, session.resident->modules) && upload_weights(session))) return false;
  return driver().find_functions(session.queue, session.resident->modules);
}

void move_out(GpuSession& session, ResidentsLock& residents) {
  session.recordings.forget_all();
  session.blocks.free_all(session.queue);
  if (session.resident != nullptr) residents.leave(session.resident);
}

bool open_gpu(Context& context) {
  if (!check_not_forked(context)) return false;
  GpuSession& session = *context.gpu;
  const StandardFloatMode mode;
  ResidentsLock residents;
  bool is_open = false;
  if (driver().connect(session.queue, residents.all()) && driver().enter(session.queue)) {
    is_open = move_in(session, residents);
    if (!is_open) move_out(session, residents);
    driver().leave(session.queue);
  }
  if (!is_open) driver().disconnect(session.queue);
  return is_open;
}

void close_gpu(Context& context) {
  GpuSession& session = *context.gpu;
  if (!is_forked_from_gpu_user()) {
    const StandardFloatMode mode;
    ResidentsLock residents;
    // It fails once the process has begun to exit. The calls below then do nothing, but the counts must still fall.
    const bool has_entered = driver().enter(session.queue);
    move_out(session, residents);
    if (has_entered) driver().leave(session.queue);
    driver().disconnect(session.queue);
  }
  session.blocks.release_table(context.options.allocator);
}

}  // namespace

bool check_not_forked(Context& context) {
  if (!is_forked_from_gpu_user()) return true;
  context.fail(KILN_UNSUPPORTED_GPU)
      << "a GPU cannot be used in a process that was forked after the model had opened one"
      << "\n  help: fork before `create`, or start a new program, as Python's multiprocessing does with \"spawn\"";
  return false;
}

const GpuHooks kGpuHooks = {
    .lay_out = lay_out,
    .open = open_gpu,
    .close = close_gpu,
    .device_name = [](const Context& context) -> const char* { return context.gpu->queue.device_name; },
    .begin_run = begin_gpu_run,
    .stage_inputs = stage_gpu_inputs,
    .output = gpu_output,
    .end_run = end_gpu_run,
};

}  // namespace kiln::runtime
