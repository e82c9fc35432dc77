/* Preloaded, makes the OpenCL device one without float64 or correctly rounded division, whose kernels each allow only
 * 48 work-items in a group. Ends a process that calls it with denormals flushed. */
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <xmmintrin.h>

#define FORWARD(function, ...) \
  (_MM_GET_FLUSH_ZERO_MODE() ? abort() : (void)0, ((__typeof__(&function))dlsym(RTLD_NEXT, #function))(__VA_ARGS__))

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info what, size_t size, void* value, size_t* actual) {
  const cl_int status = FORWARD(clGetDeviceInfo, device, what, size, value, actual);
  if (what == CL_DEVICE_DOUBLE_FP_CONFIG) *(cl_device_fp_config*)value = 0;
  if (what == CL_DEVICE_SINGLE_FP_CONFIG) *(cl_device_fp_config*)value &= ~CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
  return status;
}

enum { kLargestGroup = 48 };

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info what, size_t size,
                                void* value, size_t* actual) {
  const cl_int status = FORWARD(clGetKernelWorkGroupInfo, kernel, device, what, size, value, actual);
  if (what == CL_KERNEL_WORK_GROUP_SIZE) *(size_t*)value = kLargestGroup;
  return status;
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t* offset,
                              const size_t* global, const size_t* local, cl_uint count, const cl_event* awaited,
                              cl_event* event) {
  if (*local > kLargestGroup) return CL_INVALID_WORK_GROUP_SIZE;
  return FORWARD(clEnqueueNDRangeKernel, queue, kernel, rank, offset, global, local, count, awaited, event);
}

cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t size, const void* value) {
  return FORWARD(clSetKernelArg, kernel, index, size, value);
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void* memory, cl_int* status) {
  return FORWARD(clCreateBuffer, context, flags, size, memory, status);
}

cl_int clFinish(cl_command_queue queue) { return FORWARD(clFinish, queue); }
