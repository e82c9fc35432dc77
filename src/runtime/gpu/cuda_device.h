#pragma once
// Finds NVIDIA's driver and a device, and words the driver's errors.

#include "runtime/gpu/cuda_api.h"
#include "runtime/gpu/driver.h"

namespace kiln::runtime::cuda {

/// Filled by the first `connect` that finds the driver.
extern Api api;

inline Stream stream_of(const GpuQueue& queue) { return static_cast<Stream>(queue.stream); }

/// Gives whether `result` is success. If not, records that CUDA cannot do `action`, unless there is an error already.
bool check(GpuQueue& queue, Result result, const char* action, const char* object = "");
void report_refused_code(GpuQueue& queue, Result result, const char* log);

// As in GpuDriver.
bool connect(GpuQueue& queue, const Resident* residents);
void disconnect(GpuQueue& queue);
bool enter(GpuQueue& queue);
void leave(GpuQueue& queue);

}  // namespace kiln::runtime::cuda
