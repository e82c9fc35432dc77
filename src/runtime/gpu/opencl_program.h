#pragma once
// Builds a library's OpenCL C to suit a device.

#include "runtime/gpu/opencl_device.h"

namespace kiln::runtime::opencl {

// As in GpuDriver.
bool load(GpuQueue& queue, void** modules);
void unload(void** modules);
bool find_functions(GpuQueue& queue, void* const* modules);

/// The work-items that run one block of the kernel, which may be fewer than its threads.
size_t work_group_size(const GpuQueue& queue, cl_kernel kernel);

}  // namespace kiln::runtime::opencl
