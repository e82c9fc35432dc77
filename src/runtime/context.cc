// Creates and destroys contexts. Everything that a run with static shapes needs is reserved here.
#include "runtime/context.h"

#include <algorithm>
#include <cstring>
#include <new>

#include "runtime/cpu.h"
#include "runtime/derived_weights.h"
#include "runtime/exports.h"
#include "runtime/gpu/hooks.h"
#include "runtime/steps.h"
#include "runtime/validate.h"

namespace kiln::runtime {
namespace {

constexpr int kMaxThreads = 1024;
/// KilnOptions as it was in version 2 of the ABI, the first that was released.
constexpr size_t kSmallestOptions = offsetof(KilnOptions, cancel);

/// Gives the caller's options with the defaults filled in, or sets `fault` and gives the defaults.
KilnOptions resolve(const KilnOptions* given, const char*& fault) {
  KilnOptions options = kiln_default_options();
  if (given != nullptr && given->size < kSmallestOptions) {
    fault = "KilnOptions.size is not set\n  help: start from kiln_default_options()";
  } else if (given != nullptr) {
    const size_t known = std::min(given->size, sizeof options);
    std::memcpy(&options, given, known);
    // The header that the caller was built with said that such types are padded.
    if (known <= offsetof(KilnOptions, pads_sub_byte_types)) options.pads_sub_byte_types = 1;
    const auto* bytes = reinterpret_cast<const unsigned char*>(given);
    if (std::any_of(bytes + known, bytes + given->size, [](unsigned char byte) { return byte != 0; }))
      fault = "an option is set that is newer than this library\n  help: compile the model again";
    if (options.threads < 0 || options.threads > kMaxThreads)
      fault = "the number of threads must be from 1 to 1024, or 0 for the default";
    if (options.gpu < 0 && kiln_model_info.gpu != nullptr) fault = "GPUs are counted from 0, and `gpu` is negative";
    if ((options.allocator.allocate == nullptr) != (options.allocator.release == nullptr))
      fault = "an allocator needs both `allocate` and `release`";
  }
  if (fault != nullptr) options = kiln_default_options();
  if (options.threads == 0) options.threads = std::min(os::available_cpus(), kMaxThreads);
  if (options.allocator.allocate == nullptr) options.allocator = default_allocator();
  return options;
}

using TensorsOf = const TensorInfo* VersionInfo::*;

int32_t highest_rank(TensorsOf side, int32_t index) {
  int32_t highest = 0;
  for (const VersionInfo& version : versions()) highest = std::max(highest, (version.*side)[index].rank);
  return highest;
}

size_t total_rank(TensorsOf side, int32_t count) {
  size_t total = 0;
  for (int32_t i = 0; i < count; ++i) total += highest_rank(side, i);
  return total;
}

bool are_static(const TensorInfo* inputs) {
  for (const TensorInfo& tensor : std::span(inputs, kiln_model_info.input_tensor_count))
    for (const AxisInfo& axis : std::span(tensor.axes, tensor.rank))
      if (axis.lower != axis.upper) return false;
  return true;
}

void lay_out_tables(Context& context, Layout& layout) {
  const ModelInfo& model = kiln_model_info;
  size_t frame_bytes = 0, steps = 0;
  for (const VersionInfo& version : versions()) {
    frame_bytes = std::max<size_t>(frame_bytes, version.frame_bytes);
    steps += version.step_count;
  }
  layout.take<Context>(1);
  context.slots = layout.take<Pool::Slot>(context.options.threads);
  context.workers = layout.take<Worker>(context.options.threads);
  context.inputs = layout.take<Tensor>(model.input_tensor_count);
  context.input_sizes = layout.take<int64_t>(total_rank(&VersionInfo::inputs, model.input_tensor_count));
  context.frame = layout.take<std::byte>(frame_bytes);
  context.owned_outputs = layout.take<OwnedOutput>(model.output_tensor_count);
  context.extents = layout.take<Extent>(most_extents());
  for (int64_t** sizes : {&context.prepared_sizes, &context.promised_sizes, &context.owned_sizes,
                          &context.promised_strides, &context.owned_strides})
    *sizes = layout.take<int64_t>(total_rank(&VersionInfo::outputs, model.output_tensor_count) + 1);
  lay_out_states(context, layout);
  lay_out_generation(context, layout);
  if (context.options.profile != 0) {
    context.records = layout.take<StepRecord>(steps);
    context.profile = layout.take<KilnKernelProfile>(steps);
  }
}

bool wants_gpu(const Context& context) {
  return std::ranges::any_of(
      versions(), [&](const VersionInfo& version) { return version.uses_gpu != 0 && context.can_run(version); });
}

void lay_out_workspace(Context& context, Layout& layout) {
  int64_t shared_scratch = 0, task_scratch = 0, arena = kAlignment;
  for (const VersionInfo& version : versions()) {
    if (!context.can_run(version)) continue;
    shared_scratch = std::max(shared_scratch, version.shared_scratch);
    task_scratch = std::max(task_scratch, version.task_scratch);
    if (are_static(version.inputs)) arena = std::max(arena, version.arena_bytes);
  }
  context.static_arena = {layout.take<std::byte>(arena), static_cast<size_t>(arena)};
  context.caller.scratch.adopt(layout.take<std::byte>(shared_scratch), shared_scratch);
  for (Worker& worker : std::span(context.workers, context.options.threads))
    worker.scratch.adopt(layout.take<std::byte>(task_scratch), task_scratch);
  lay_out_packing(context, layout);
  if (wants_gpu(context)) gpu_hooks().lay_out(context, layout);
  layout.take<std::byte>(kAlignment);  // A vector load may pass the end of the last block.
}

uint64_t workspace_bytes(Context& context) {
  Layout layout;
  lay_out_workspace(context, layout);
  return layout.size();
}

/// A context that has no workspace and no threads yet, or null.
Context* new_context(const KilnOptions& options) {
  Context sizing{.options = options};
  Layout measure;
  lay_out_tables(sizing, measure);
  Region tables;
  if (!tables.reset(options.allocator, measure.size())) return nullptr;
  std::memset(tables.data, 0, tables.size);

  CpuFeatures wanted = 0;
  for (const VersionInfo& version : versions()) wanted |= version.cpu_features;
  auto* const context =
      new (tables.data) Context{.options = options, .cpu_features = usable_features(wanted), .tables = tables};
  Layout layout(tables.data);
  lay_out_tables(*context, layout);
  context->caller.context = context;
  for (int i = 0; i < options.threads; ++i)
    new (&context->slots[i]) Pool::Slot{.worker_context = new (&context->workers[i]) Worker{.context = context}};
  for (int32_t i = 0, offset = 0; i < kiln_model_info.output_tensor_count; ++i) {
    new (&context->owned_outputs[i])
        OwnedOutput{.shape = context->owned_sizes + offset, .strides = context->owned_strides + offset};
    offset += highest_rank(&VersionInfo::outputs, i);
  }
  return context;
}

void delete_context(Context* context) {
  const KilnAllocator allocator = context->options.allocator;
  context->pool.stop();
  if (context->is_usable) release_derived_weights();
  if (context->gpu != nullptr) gpu_hooks().close(*context);
  for (const OwnedOutput& output : std::span(context->owned_outputs, kiln_model_info.output_tensor_count))
    context->blocks.recycle(output.block);
  release_states(*context);
  context->generation.release(allocator);
  context->blocks.release(allocator);
  context->caller.scratch.release(allocator);
  for (Worker& worker : std::span(context->workers, context->options.threads)) worker.scratch.release(allocator);
  context->grown_arena.release(allocator);
  context->workspace.release(allocator);
  context->tables.release(allocator);
}

/// A caller who names a GPU or a queue would not want the CPU in its place.
bool names_gpu(const Context& context) {
  return kiln_model_info.gpu != nullptr && (context.options.gpu != 0 || context.options.gpu_queue != nullptr);
}

bool check_cpu(Context& context) {
  const VersionInfo* plainest = nullptr;
  for (const VersionInfo& version : versions()) {
    if (version.uses_gpu == 0 && names_gpu(context)) continue;
    if (context.can_run(version)) return true;
    plainest = &version;
  }
  Message& message = context.fail(KILN_UNSUPPORTED_CPU);
  message << "the model was compiled for " << plainest->target << ", and this CPU lacks ";
  write_missing_features(message, plainest->cpu_features);
  Message target;
  write_best_target(target);
  if (*target.c_str() != '\0') message << "\n  help: compile it again with --target " << target.c_str();
  if (*target.c_str() != '\0' && plainest->uses_gpu != 0) message << "+" << kiln_model_info.gpu->name;
  return false;
}

bool may_do_without_gpu(const Context& context) {
  if (context.status != KILN_UNSUPPORTED_GPU || names_gpu(context)) return false;
  const VersionInfo* most_general = nullptr;
  for (const VersionInfo& version : versions())
    if (context.can_run(version)) most_general = &version;
  return most_general->uses_gpu == 0;
}

bool open_gpu_or_do_without(Context& context) {
  if (gpu_hooks().open(context)) return true;
  context.gpu = nullptr;
  if (!may_do_without_gpu(context)) return false;
  context.lacks_gpu = true;
  context.clear_error();
  return true;
}

void start(Context& context) {
  const uint64_t bytes = workspace_bytes(context);
  if (!context.workspace.reset(context.options.allocator, bytes)) return context.fail_for_memory(bytes);
  Layout layout(context.workspace.data);
  lay_out_workspace(context, layout);
  if (context.gpu != nullptr && !open_gpu_or_do_without(context)) return;
  context.pool.start(context.slots, context.options.threads, run_tasks, context.options.parallel_for);
  os::expect_reads(kiln_model_info.weights, kiln_model_info.weight_bytes);
  context.is_usable = acquire_derived_weights(context);
}

uint64_t memory_needed(Context& context, const DLTensor* inputs, int32_t input_count) {
  if (!check_cpu(context)) return 0;
  const uint64_t reserved = context.tables.size + workspace_bytes(context);
  if (inputs == nullptr && are_static(versions().back().inputs)) return reserved;
  const int64_t arena = prepare(context, inputs, input_count);
  if (arena < 0) return 0;
  return reserved + (static_cast<uint64_t>(arena) > context.static_arena.size() ? arena : 0);
}

}  // namespace

int64_t static_bytes(const TensorInfo& tensor) {
  int64_t bytes = element_bytes(to_dlpack(tensor.dtype));
  for (const AxisInfo& axis : std::span(tensor.axes, tensor.rank))
    bytes = axis.lower == axis.upper ? kiln_host_multiply(bytes, axis.lower) : 0;
  return bytes;
}

void Context::fail_for_memory(uint64_t bytes) {
  if (status != KILN_OK) return;
  fail(KILN_OUT_OF_MEMORY) << "out of memory: cannot allocate " << static_cast<int64_t>(bytes) << " bytes";
}

}  // namespace kiln::runtime

using namespace kiln::runtime;

KilnStatus kiln_export_create(const KilnOptions* options, KilnContext** handle) {
  if (handle == nullptr) return KILN_INVALID_ARGUMENT;
  const char* fault = nullptr;
  Context* const context = new_context(resolve(options, fault));
  *handle = reinterpret_cast<KilnContext*>(context);
  if (context == nullptr) return KILN_OUT_OF_MEMORY;
  if (fault != nullptr)
    context->fail(KILN_INVALID_ARGUMENT) << fault;
  else if (check_cpu(*context))
    start(*context);
  return context->status;
}

void kiln_export_destroy(KilnContext* handle) {
  if (handle != nullptr) delete_context(reinterpret_cast<Context*>(handle));
}

const char* kiln_export_last_error(const KilnContext* handle) {
  if (handle == nullptr) return "there is no context: out of memory, or `create` was not called";
  return reinterpret_cast<const Context*>(handle)->error.c_str();
}

const char* kiln_export_gpu_name(const KilnContext* handle) {
  const auto* const context = reinterpret_cast<const Context*>(handle);
  return context != nullptr && context->is_usable && context->gpu != nullptr ? gpu_hooks().device_name(*context) : "";
}

size_t kiln_export_memory_needed(const KilnOptions* given, const DLTensor* inputs, int32_t input_count) {
  const char* fault = nullptr;
  KilnOptions options = resolve(given, fault);
  options.allocator = default_allocator();  // The caller's may be waiting for this answer to get its memory.
  Context* const context = fault == nullptr ? new_context(options) : nullptr;
  if (context == nullptr) return 0;
  const uint64_t bytes = memory_needed(*context, inputs, input_count);
  delete_context(context);
  return bytes <= SIZE_MAX / 2 ? bytes : 0;
}
