#pragma once
// What the host program of a library with GPU code gives the runtime, and may ask of it.
//
// An address in the GPU's memory is an int64 other than 0, to which a number of bytes may be added. Every block that
// the runtime gives, an input or an output included, is aligned to kGpuAlignment and has room for one element even if
// it is empty. Its size is a multiple of that alignment, since a compiler may widen a load to the aligned bytes around
// it. Launches and copies take effect in the order in which they were asked for.
//
// For a tensor whose TensorInfo::is_on_gpu is set, an input's `data` and what kiln_rt_output gives are such addresses.
// The runtime copies to and from wherever the caller has the tensor.

#include <cstdint>

#include "runtime/steps.h"

namespace kiln::runtime {

inline constexpr int64_t kGpuAlignment = 16;

/// The runtime's code for one API. Only the one that a library names is linked into it.
struct GpuBackend;
extern "C" __attribute__((visibility("hidden"))) const GpuBackend kiln_cuda_backend, kiln_opencl_backend;

/// A function takes the kernel's buffers, and then its scalars as int64. In PTX a buffer is a pointer. In OpenCL C it
/// is two arguments: a global pointer, and a ulong number of bytes to add to it. Grids and blocks have one dimension,
/// and shared memory is declared in the code.
struct GpuFunction {
  const char* name;
  /// Its position in GpuInfo::sources.
  int64_t source;
  /// In each block.
  int64_t threads;
};

struct GpuInfo {
  const GpuBackend* backend;
  /// As `--target` spells it: "cuda+sm_87" or "opencl".
  const char* name;
  /// For CUDA, the least compute capability.
  int64_t sm;
  /// Each is a whole module of PTX, or OpenCL C that may be joined with the others. They end in a null character.
  const char* const* sources;
  int64_t source_count;
  const GpuFunction* functions;
  int64_t function_count;
  /// The part of ModelInfo::weights that kernels on the GPU read.
  int64_t weight_offset, weight_bytes;
};

struct GpuLaunch {
  /// Its position in GpuInfo::functions.
  int64_t function;
  /// The launch is skipped if this is 0.
  SlotSum blocks;
};

/// As KernelStep.
struct GpuStep {
  const GpuLaunch* launches;
  int64_t launch_count;
  const SlotSum* arguments;
  int32_t buffer_count, scalar_count;
  int64_t scratch;
  SlotSum result_elements;
  StepCost cost;
};

// Every argument and result is 64 bits wide. One that can fail gives 0 once it has recorded the error.
extern "C" {
/// The address of the copy of GpuInfo's weights.
int64_t kiln_gpu_weights(Context* context);
/// The address of an arena of at least that size. Called once, at the start of a run.
int64_t kiln_gpu_arena(Context* context, int64_t bytes);
/// As kiln_rt_allocate and kiln_rt_release.
int64_t kiln_gpu_allocate(Context* context, int64_t bytes);
void kiln_gpu_release(Context* context, int64_t block);

/// A profiled run waits for each step, and records the time that the GPU took.
int64_t kiln_gpu_run_kernels(int64_t* frame, const GpuStep* steps, int64_t count);

/// When these return, the host's memory has been read or written. `bytes` may be 0, and `cost` null.
int64_t kiln_gpu_upload(int64_t* frame, int64_t destination, const void* source, int64_t bytes, const StepCost* cost);
int64_t kiln_gpu_download(int64_t* frame, void* destination, int64_t source, int64_t bytes, const StepCost* cost);
/// Within the GPU's memory, between ranges that do not overlap.
int64_t kiln_gpu_copy(int64_t* frame, int64_t destination, int64_t source, int64_t bytes);
}

}  // namespace kiln::runtime
