#pragma once
// How the rest of the runtime reaches its GPU part. It goes only through kiln_model_info, so that a library without
// code for a GPU links none of that part.

#include <cstdint>

#include "kiln/abi.h"
#include "runtime/gpu/interface.h"
#include "runtime/memory.h"

namespace kiln::runtime {

struct GpuDriver;

/// One that gives false or null has recorded the error.
struct GpuHooks {
  /// Takes the host memory for Context::gpu, and sets that if the layout has memory. Does not touch the driver.
  void (*lay_out)(Context& context, Layout& layout);
  /// Holds nothing after a failure.
  bool (*open)(Context& context);
  void (*close)(Context& context);
  const char* (*device_name)(const Context& context);

  /// As bind_input_data, but leaves null for a tensor in the GPU's memory. If it succeeds, `end_run` must follow.
  bool (*begin_run)(Context& context, const DLTensor* inputs);
  /// Puts each input where the version reads it.
  bool (*stage_inputs)(Context& context);
  /// As kiln_rt_output. `owned` is the context's memory for the output, or null if the caller has a buffer.
  void* (*output)(Context& context, int32_t index, const int64_t* shape, int64_t bytes, void* owned);
  /// Delivers the outputs unless the run has failed, and waits for the GPU in either case.
  void (*end_run)(Context& context);
};

struct GpuBackend {
  const GpuHooks* hooks;
  const GpuDriver* driver;
};

inline const GpuHooks& gpu_hooks() { return *kiln_model_info.gpu->backend->hooks; }

}  // namespace kiln::runtime
