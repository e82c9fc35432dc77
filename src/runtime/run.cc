// One run of a model, and what the host program calls during it.
#include <algorithm>
#include <cstring>
#include <string_view>
#include <utility>

#include "runtime/context.h"
#include "runtime/cpu.h"
#include "runtime/dtype.h"
#include "runtime/exports.h"
#include "runtime/gpu/hooks.h"
#include "runtime/steps.h"
#include "runtime/validate.h"

namespace kiln::runtime {
namespace {

std::span<OwnedOutput> owned_outputs(Context& context) {
  return {context.owned_outputs, static_cast<size_t>(kiln_model_info.output_tensor_count)};
}

/// Decides which outputs the context is to hold, and takes back the last run's unless an input may lie in one.
void retire_owned_outputs(Context& context) {
  uintptr_t low = UINTPTR_MAX, high = 0;
  for (int32_t i = 0; OwnedOutput& output : owned_outputs(context)) {
    // A caller that passes its array again as the last run left it still means the context's memory.
    const DLTensor& given = context.outputs[i++];
    output.is_wanted = given.data == nullptr || given.data == output.block;
    if (output.block == nullptr) continue;
    low = std::min(low, reinterpret_cast<uintptr_t>(output.block));
    high = std::max<uintptr_t>(high, reinterpret_cast<uintptr_t>(output.block) + output.bytes);
  }
  const std::span inputs(context.inputs, kiln_model_info.input_tensor_count);
  const bool may_be_read = std::ranges::any_of(inputs, [&](const Tensor& input) {
    const auto address = reinterpret_cast<uintptr_t>(input.data);
    if (address < low || address >= high) return false;
    return std::ranges::any_of(owned_outputs(context), [&](const OwnedOutput& output) {
      return output.block != nullptr &&
             address - reinterpret_cast<uintptr_t>(output.block) < static_cast<uintptr_t>(output.bytes);
    });
  });
  for (OwnedOutput& output : owned_outputs(context)) {
    if (may_be_read)
      output.retired = output.block;
    else
      context.blocks.recycle(output.block);
    output.block = nullptr;
  }
}

void hand_over_owned_outputs(Context& context) {
  for (int32_t i = 0; i < kiln_model_info.output_tensor_count; ++i) {
    OwnedOutput& output = context.owned_outputs[i];
    context.blocks.recycle(output.retired);
    output.retired = nullptr;
    if (context.status != KILN_OK) output.block = nullptr;
    if (output.block != nullptr) BlockCache::keep(output.block);
    if (output.is_wanted)
      context.outputs[i] = describe_output(context.version->outputs[i], output.block, output.shape, output.strides);
  }
}

StepRecord* records_of(const Context& context, const VersionInfo& version) {
  if (context.records == nullptr) return nullptr;
  StepRecord* records = context.records;
  for (const VersionInfo* earlier = versions().data(); earlier != &version; ++earlier) records += earlier->step_count;
  return records;
}

void execute(Context& context, void* arena) {
  const VersionInfo& version = *context.version;
  context.pool.begin();
  const int result = version.run(&context, context.frame, context.inputs, arena, records_of(context, version));
  context.pool.end();
  if (result == 0) return;
  context.caller.scratch.clear(context.options.allocator);
  if (const size_t bytes = context.refused_scratch.exchange(0)) context.fail_for_memory(bytes);
  if (context.status == KILN_OK) context.fail(KILN_RUN_FAILED) << "a kernel failed";
}

void execute_with_gpu(Context& context, void* arena) {
  if (gpu_hooks().stage_inputs(context)) execute(context, arena);
  gpu_hooks().end_run(context);
}

/// Moves on to the next alternative that takes inputs of these shapes, if there is one.
bool take_next_case(Context& context, const DLTensor* inputs) {
  const VersionInfo* const end = versions().data() + versions().size();
  for (const VersionInfo* next = context.version + 1; next != end && next->is_alternative != 0; ++next) {
    if (!fits(*next, inputs)) continue;
    context.version = next;
    return true;
  }
  return false;
}

/// Calls `attempt` on each case for the bound shapes, until it leaves no error. If it always does, the error is that of
/// the first case that did not fail for being the wrong one.
template <typename Attempt>
void try_cases(Context& context, const DLTensor* inputs, const Attempt& attempt) {
  const auto is_final = [&] { return context.status != KILN_RUN_FAILED && context.status != KILN_INVALID_ARGUMENT; };
  const uint64_t draws = context.random_draws;
  context.version = context.first_fit;
  context.is_other_case = false;
  attempt();
  if (is_final()) return;

  KilnStatus status = context.status;
  Message error = context.error;
  for (bool is_explained = !context.is_other_case; take_next_case(context, inputs);) {
    context.clear_error();
    context.is_other_case = false;
    context.random_draws = draws;
    attempt();
    if (is_final()) return;
    if (is_explained || context.is_other_case) continue;
    is_explained = true;
    status = context.status;
    error = context.error;
  }
  context.fail(status) = error;
}

int64_t prepare_version(Context& context) {
  return context.version->prepare(&context, context.frame, context.inputs, context.prepared_sizes);
}

/// One call of `run`, which may try several versions.
struct Run {
  Context& context;
  const DLTensor* inputs;
  /// Null unless it is a step.
  const StepLimits* limits;
  bool packs = context.packing.inputs != nullptr;
  bool has_gpu = context.gpu != nullptr;
  /// Until then, the last run's outputs are as it left them.
  bool has_begun = false;

  [[nodiscard]] int64_t prepare_step() const {
    // Until the caller's tensors are checked for overlaps, in which states take no part.
    for (const StateInfo& state : state_infos()) context.states.inputs[state.input].data = nullptr;
    context.room = context.states.room;
    const int64_t arena_bytes = prepare_version(context);
    if (arena_bytes < 0 || !arrange_states(context, limits->least_room)) return -1;
    return std::exchange(context.room, context.states.room) == context.states.room ? arena_bytes
                                                                                   : prepare_version(context);
  }

  void attempt() {
    const int64_t arena_bytes = limits != nullptr ? prepare_step() : prepare_version(context);
    void* const arena = arena_bytes < 0 ? nullptr : reserve_arena(context, arena_bytes);
    if (arena == nullptr || (!has_begun && !check_no_overlap(context, inputs)) || !context.may_go_on()) return;
    if (limits != nullptr) point_at_states(context);
    const DLTensor* const padded = packs ? unpack_inputs(context, inputs) : inputs;
    if (context.status != KILN_OK) return;
    if (!(has_gpu ? gpu_hooks().begin_run(context, padded) : bind_input_data(context, padded))) return;

    if (!has_begun) retire_owned_outputs(context);
    has_begun = true;
    for (OwnedOutput& output : owned_outputs(context)) context.blocks.recycle(std::exchange(output.block, nullptr));
    has_gpu ? execute_with_gpu(context, arena) : execute(context, arena);
  }

  void finish() const {
    if (!has_begun) return;
    if (packs && context.status == KILN_OK) pack_outputs(context);
    hand_over_owned_outputs(context);
    context.blocks.end_run(context.options.allocator);
  }
};

}  // namespace

DLTensor describe_output(const TensorInfo& info, void* data, int64_t* shape, int64_t* strides) {
  for (int64_t axis = info.rank - 1, stride = 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride = kiln_host_multiply(stride, std::max<int64_t>(shape[axis], 1));
  }
  if (std::find(shape, shape + info.rank, -1) != shape + info.rank) strides = nullptr;
  return {data, {kDLCPU, 0}, info.rank, to_dlpack(info.dtype), shape, strides, 0};
}

void* reserve_arena(Context& context, uint64_t bytes) {
  if (bytes <= context.static_arena.size()) return context.static_arena.data();
  Region& arena = context.grown_arena;
  if (bytes <= arena.size) return arena.data;
  // The headroom is for inputs that grow a little at each run.
  const size_t roomy = arena.size + arena.size / 4;
  if (roomy > bytes && arena.reset(context.options.allocator, roomy)) return arena.data;
  if (!arena.reset(context.options.allocator, bytes)) context.fail_for_memory(bytes);
  return arena.data;
}

Context* begin_call(KilnContext* handle) {
  auto* const context = reinterpret_cast<Context*>(handle);
  if (context == nullptr || !context->is_usable) return nullptr;
  context->clear_error();
  return context;
}

void run_bound(Context& context, const DLTensor* inputs, DLTensor* outputs, const StepLimits* limits) {
  context.outputs = outputs;
  Run run{context, inputs, limits};
  try_cases(context, inputs, [&] { run.attempt(); });
  run.finish();
}

int64_t prepare(Context& context, const DLTensor* inputs, int32_t input_count) {
  if (!bind_input_shapes(context, inputs, input_count)) return -1;
  int64_t arena_bytes = -1;
  try_cases(context, inputs, [&] { arena_bytes = prepare_version(context); });
  return arena_bytes;
}

void kiln_rt_assume(Context* context, int64_t holds) { context->is_other_case |= holds == 0; }

void* kiln_rt_allocate(Context* context, int64_t bytes) {
  void* const block = context->blocks.allocate(context->options.allocator, bytes);
  if (block == nullptr) context->fail_for_memory(bytes);
  return block;
}

void* kiln_rt_extend(Context* context, void* past, int64_t is_block, int64_t used, int64_t bytes) {
  if (is_block != 0 && BlockCache::capacity(past) >= static_cast<uint64_t>(bytes)) return past;
  void* const block = kiln_rt_allocate(context, bytes);
  if (block != nullptr) std::memcpy(block, past, used);
  return block;
}

int64_t kiln_rt_room(Context* context) { return context->room; }

int64_t kiln_rt_wanted_rows(Context* context) { return context->wanted_rows; }

int64_t kiln_rt_may_go_on(Context* context) { return context->may_go_on() ? 1 : 0; }

void kiln_rt_set_trip(Context* context, int64_t trip) { context->is_odd_trip = trip % 2 == 1; }

void kiln_rt_release(Context* context, void* block) { context->blocks.recycle(block); }

void* kiln_rt_output(Context* context, int32_t index, const int64_t* shape, int64_t bytes) {
  OwnedOutput& output = context->owned_outputs[index];
  if (output.is_wanted) {
    std::copy_n(shape, context->version->outputs[index].rank, output.shape);
    output.bytes = bytes;
    if (output.place == nullptr && (output.block = kiln_rt_allocate(context, bytes)) == nullptr) return nullptr;
  }
  void* ours = output.place != nullptr ? output.place : output.block;
  if (context->packs(context->version->outputs[index])) {
    ours = room_for_packed_output(*context, index, shape, bytes, ours);
    if (ours == nullptr) return nullptr;
  }
  if (context->gpu != nullptr) return gpu_hooks().output(*context, index, shape, bytes, ours);
  if (ours != nullptr) return ours;
  if (!check_output_buffer(*context, index, shape)) return nullptr;
  return checked_data(*context, {Side::kOutput, index}, context->outputs[index]);
}

void kiln_rt_fail(Context* context, const char* message, const int64_t* numbers, int32_t count, const char* trailer) {
  if (context->status != KILN_OK) return;
  Message& text = context->fail(KILN_RUN_FAILED);
  for (const int64_t number : std::span(numbers, count)) {
    const char* const hole = std::strstr(message, "{}");
    if (hole == nullptr) break;
    text << std::string_view(message, hole) << number;
    message = hole + 2;
  }
  text << message << (trailer == nullptr ? "" : trailer);
}

}  // namespace kiln::runtime

using namespace kiln::runtime;

KilnStatus kiln_export_run(KilnContext* handle, const DLTensor* inputs, int32_t input_count, DLTensor* outputs,
                           int32_t output_count) {
  Context* const context = begin_call(handle);
  if (context == nullptr) return KILN_INVALID_ARGUMENT;
  if (!check_output_count(*context, outputs, output_count)) return context->status;
  const StandardFloatMode mode;
  if (bind_input_shapes(*context, inputs, input_count)) run_bound(*context, inputs, outputs, nullptr);
  return context->status;
}

KilnStatus kiln_export_output_shapes(KilnContext* handle, const DLTensor* inputs, int32_t input_count,
                                     DLTensor* outputs, int32_t output_count) {
  Context* const context = begin_call(handle);
  if (context == nullptr) return KILN_INVALID_ARGUMENT;
  if (!check_output_count(*context, outputs, output_count) || prepare(*context, inputs, input_count) < 0)
    return context->status;
  const bool is_settled = context->version->assumes_of_data == 0;
  for (int32_t i = 0, offset = 0; i < kiln_model_info.output_tensor_count; ++i) {
    const TensorInfo& info = (is_settled ? context->version->outputs : kiln_model_info.output_tensors)[i];
    int64_t* const sizes = context->promised_sizes + offset;
    for (int32_t axis = 0; axis < info.rank; ++axis) {
      const AxisInfo& described = info.axes[axis];
      sizes[axis] = is_settled                  ? context->prepared_sizes[offset + axis]
                    : described.name == nullptr ? described.lower
                                                : -1;
    }
    outputs[i] = describe_output(info, nullptr, sizes, context->promised_strides + offset);
    offset += info.rank;
  }
  return KILN_OK;
}

const KilnKernelProfile* kiln_export_profile(KilnContext* handle, int32_t* count) {
  const auto* const context = reinterpret_cast<Context*>(handle);
  *count = 0;
  if (context == nullptr || context->records == nullptr) return nullptr;
  const StepRecord* next = context->records;
  for (const VersionInfo& version : versions()) {
    for (const StepInfo& step : std::span(version.steps, version.step_count)) {
      const StepRecord& record = *next++;
      if (record.calls == 0) continue;
      context->profile[(*count)++] = {step.name,          step.nodes,   step.node_count, record.calls,
                                      record.nanoseconds, record.flops, record.bytes};
    }
  }
  return context->profile;
}
