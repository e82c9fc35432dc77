#pragma once
// OpenCL 1.2's functions, as they are found at run time, and its devices.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "runtime/gpu/driver.h"

namespace kiln::runtime::opencl {

#define KILN_OPENCL_FUNCTIONS(X) \
  X(clGetPlatformIDs)            \
  X(clGetDeviceIDs)              \
  X(clGetDeviceInfo)             \
  X(clCreateContext)             \
  X(clRetainContext)             \
  X(clReleaseContext)            \
  X(clCreateCommandQueue)        \
  X(clGetCommandQueueInfo)       \
  X(clReleaseCommandQueue)       \
  X(clCreateProgramWithSource)   \
  X(clBuildProgram)              \
  X(clGetProgramBuildInfo)       \
  X(clReleaseProgram)            \
  X(clCreateKernel)              \
  X(clGetKernelWorkGroupInfo)    \
  X(clSetKernelArg)              \
  X(clReleaseKernel)             \
  X(clCreateBuffer)              \
  X(clGetMemObjectInfo)          \
  X(clReleaseMemObject)          \
  X(clEnqueueWriteBuffer)        \
  X(clEnqueueReadBuffer)         \
  X(clEnqueueCopyBuffer)         \
  X(clEnqueueNDRangeKernel)      \
  X(clWaitForEvents)             \
  X(clGetEventProfilingInfo)     \
  X(clReleaseEvent)              \
  X(clFinish)

struct Api {
#define KILN_DECLARE_FUNCTION(symbol) decltype(&::symbol) symbol;
  KILN_OPENCL_FUNCTIONS(KILN_DECLARE_FUNCTION)
#undef KILN_DECLARE_FUNCTION
};

/// Filled by the first `connect` that finds the library.
extern Api api;

inline cl_device_id device_of(const GpuQueue& queue) { return to_pointer<_cl_device_id>(queue.device); }
inline cl_context context_of(const GpuQueue& queue) { return static_cast<cl_context>(queue.api_context); }
inline cl_command_queue commands_of(const GpuQueue& queue) { return static_cast<cl_command_queue>(queue.stream); }

/// What one of the clGet...Info functions gives for these arguments, or zero if it fails.
template <typename Value, typename Query, typename... Arguments>
Value ask(Query query, Arguments... arguments) {
  Value value{};
  return query(arguments..., sizeof(Value), &value, nullptr) == CL_SUCCESS ? value : Value{};
}

template <typename Value>
Value ask_device(const GpuQueue& queue, cl_device_info what) {
  return ask<Value>(api.clGetDeviceInfo, device_of(queue), what);
}

/// Gives whether `status` is success. If not, records that OpenCL cannot do `action`, unless there is an error already.
bool check(GpuQueue& queue, cl_int status, const char* action, const char* object = "");

// As in GpuDriver.
bool connect(GpuQueue& queue, const Resident* residents);
void disconnect(GpuQueue& queue);

}  // namespace kiln::runtime::opencl
