/* Preloaded, makes the OpenCL device one without float64, and ends a process that calls it with denormals flushed. */
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <xmmintrin.h>

#define FORWARD(function, ...) \
  (_MM_GET_FLUSH_ZERO_MODE() ? abort() : (void)0, ((__typeof__(&function))dlsym(RTLD_NEXT, #function))(__VA_ARGS__))

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info what, size_t size, void* value, size_t* actual) {
  if (what != CL_DEVICE_DOUBLE_FP_CONFIG) return FORWARD(clGetDeviceInfo, device, what, size, value, actual);
  *(cl_device_fp_config*)value = 0;
  return CL_SUCCESS;
}

cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t size, const void* value) {
  return FORWARD(clSetKernelArg, kernel, index, size, value);
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void* memory, cl_int* status) {
  return FORWARD(clCreateBuffer, context, flags, size, memory, status);
}

cl_int clFinish(cl_command_queue queue) { return FORWARD(clFinish, queue); }
