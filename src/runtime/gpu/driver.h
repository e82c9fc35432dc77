#pragma once
// What the GPU part of the runtime needs from CUDA or OpenCL.

#include <cstdint>
#include <span>

#include "runtime/context.h"
#include "runtime/gpu/hooks.h"

namespace kiln::runtime {

/// A CUdeviceptr or a cl_mem; 0 for none.
using GpuMemory = uint64_t;

struct GpuPlace {
  GpuMemory memory = 0;
  int64_t offset = 0;
};

/// The library's code and weights on one device, for all the contexts that use it.
struct Resident {
  Resident* next;
  int64_t users;
  /// As in GpuQueue. The users keep the API's context alive.
  intptr_t device;
  void* api_context;
  /// Has room for one handle for each source, and one more.
  void** modules;
  GpuMemory weights;
};

/// One context's connection to a device.
struct GpuQueue {
  Context* context = nullptr;
  /// A CUdevice or a cl_device_id.
  intptr_t device = 0;
  /// For CUDA, the DLDevice::device_id of its tensors.
  int32_t device_number = 0;
  /// A CUcontext or a cl_context.
  void* api_context = nullptr;
  /// A CUstream or a cl_command_queue.
  void* stream = nullptr;
  /// Whether `disconnect` must release them.
  bool holds_api_context = false, holds_stream = false;
  /// CUevents, around a launch that is timed.
  void *started = nullptr, *ended = nullptr;
  /// A CUfunction or a cl_kernel for each of GpuInfo::functions.
  void** functions = nullptr;
  char device_name[128] = {};

  /// Starts the text of an error that is the device's or the driver's fault.
  Message& fail(bool is_out_of_memory = false) const {
    if (is_out_of_memory) return context->fail(KILN_OUT_OF_MEMORY);
    return context->fail(context->is_usable ? KILN_RUN_FAILED : KILN_UNSUPPORTED_GPU);
  }
  [[nodiscard]] bool has_failed() const { return context->status != KILN_OK; }
};

/// In bytes. The driver may not know what is free, and then gives -1.
struct GpuCapacity {
  int64_t total = INT64_MAX, free = -1, largest_block = INT64_MAX;
};

struct GpuCall {
  int64_t function, blocks;
  std::span<const GpuPlace> buffers;
  std::span<const int64_t> scalars;
};

enum class Access : uint8_t { kRefused, kByCopy, kInPlace };

/// Launches that are being recorded.
struct GpuDraft {
  void *series = nullptr, *last = nullptr;
};

/// For an API that can replay a series of launches. Errors are as in GpuDriver.
struct GpuRecorder {
  bool (*add)(GpuQueue& queue, GpuDraft& draft, const GpuCall& call);
  /// Frees the draft. Gives null if there has been an error.
  void* (*complete)(GpuQueue& queue, GpuDraft& draft);
  /// Only queues the work, which `forget` does not stop.
  bool (*replay)(GpuQueue& queue, void* recording);
  void (*forget)(void* recording);
};

/// One that gives false has recorded the error, unless there was one already. All but the first five are called between
/// `enter` and `leave`.
struct GpuDriver {
  /// Loads the driver, and chooses the device by the context's options. Calls take turns. `disconnect` follows even a
  /// failure.
  bool (*connect)(GpuQueue& queue, const Resident* residents);
  void (*disconnect)(GpuQueue& queue);
  /// Where the `data` of a caller's tensor starts, in terms that are the same for every handle of that memory. If it
  /// has an address in this process, that is the offset, from no memory.
  GpuPlace (*start_of)(const DLTensor& tensor);
  /// Bracket a series of calls on one thread.
  bool (*enter)(GpuQueue& queue);
  void (*leave)(GpuQueue& queue);

  /// Compiles GpuInfo::sources into Resident::modules, which start as null. `unload` follows even a failure.
  bool (*load)(GpuQueue& queue, void** modules);
  void (*unload)(void** modules);
  /// Fills GpuQueue::functions, and checks that the device can run each.
  bool (*find_functions)(GpuQueue& queue, void* const* modules);

  GpuCapacity (*capacity)(GpuQueue& queue);
  /// Gives 0 after an error, or without one if there is no room.
  GpuMemory (*allocate)(GpuQueue& queue, int64_t bytes);
  void (*free)(GpuMemory memory);

  /// How kernels can use a caller's tensor of `bytes` that is not in CPU memory. If they cannot, says why in words that
  /// follow the tensor's name.
  Access (*inspect)(GpuQueue& queue, const DLTensor& tensor, int64_t bytes, bool is_written, Message& fault);

  /// These only queue their work: the host's memory is in use until `finish`. `bytes` is not 0.
  bool (*upload)(GpuQueue& queue, GpuPlace destination, const void* source, int64_t bytes);
  bool (*download)(GpuQueue& queue, void* destination, GpuPlace source, int64_t bytes);
  bool (*copy)(GpuQueue& queue, GpuPlace destination, GpuPlace source, int64_t bytes);
  /// With `nanoseconds`, waits for the launch and sets that to its time, if the device can measure it.
  bool (*launch)(GpuQueue& queue, const GpuCall& call, int64_t* nanoseconds);
  bool (*finish)(GpuQueue& queue);
  /// May be null.
  const GpuRecorder* recorder;
};

/// What each GpuBackend points at.
extern const GpuHooks kGpuHooks;

inline const GpuInfo& gpu_info() { return *kiln_model_info.gpu; }
inline const GpuDriver& driver() { return *gpu_info().backend->driver; }

inline std::span<const char* const> gpu_sources() {
  return {gpu_info().sources, static_cast<size_t>(gpu_info().source_count)};
}

}  // namespace kiln::runtime
