/* What gpu_checks.c does with a GPU as a model's caller: through CUDA if CUDA is defined, else through OpenCL.
 * Writes are only queued, so a run that did not follow the queue would miss them. */
#pragma once

#ifdef CUDA
int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void** context, int device);
int cuCtxPushCurrent_v2(void* context);
int cuCtxPopCurrent_v2(void** context);
int cuCtxGetCurrent(void** context);
int cuStreamCreate(void** stream, unsigned flags);
int cuStreamSynchronize(void* stream);
int cuMemAlloc_v2(void** memory, size_t bytes);
int cuMemcpyHtoDAsync_v2(void* destination, const void* source, size_t bytes, void* stream);
int cuMemcpyDtoHAsync_v2(void* destination, const void* source, size_t bytes, void* stream);
int64_t kiln_simulator_count(const char* name);

static const DLDeviceType kOurDevice = kDLCUDA, kOtherDevice = kDLOpenCL;
static void *device_context, *queue;

/* The caller's context is current only for its own calls. */
#define IN_CONTEXT(call) CHECK(cuCtxPushCurrent_v2(device_context) == 0 && (call) == 0 && cuCtxPopCurrent_v2(NULL) == 0)

static void open_device(int number) {
  enum { kNonBlocking = 1 };
  CHECK(cuInit(0) == 0 && cuDevicePrimaryCtxRetain(&device_context, number) == 0);
  IN_CONTEXT(cuStreamCreate(&queue, kNonBlocking));
}

static void* to_device(const void* data, size_t bytes) {
  void* memory = NULL;
  IN_CONTEXT(cuMemAlloc_v2(&memory, bytes));
  IN_CONTEXT(cuMemcpyHtoDAsync_v2(memory, data, bytes, queue));
  return memory;
}

static void from_device(void* data, void* memory, size_t bytes) {
  IN_CONTEXT(cuMemcpyDtoHAsync_v2(data, memory, bytes, queue));
  IN_CONTEXT(cuStreamSynchronize(queue));
}

#else
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

static const DLDeviceType kOurDevice = kDLOpenCL, kOtherDevice = kDLCUDA;
static cl_device_id device;
static cl_context device_context;
static cl_command_queue queue;
static cl_mem_flags buffer_flags = CL_MEM_READ_WRITE;

static void open_device(int number) {
  cl_platform_id platform;
  CHECK(number == 0 && clGetPlatformIDs(1, &platform, NULL) == CL_SUCCESS);
  CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL) == CL_SUCCESS);
  CHECK(device_context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL));
  CHECK(queue = clCreateCommandQueue(device_context, device, 0, NULL));
}

static void* to_device(const void* data, size_t bytes) {
  const cl_mem memory = clCreateBuffer(device_context, buffer_flags, bytes, NULL, NULL);
  CHECK(clEnqueueWriteBuffer(queue, memory, CL_FALSE, 0, bytes, data, 0, NULL, NULL) == CL_SUCCESS);
  return memory;
}

static void from_device(void* data, void* memory, size_t bytes) {
  CHECK(clEnqueueReadBuffer(queue, memory, CL_TRUE, 0, bytes, data, 0, NULL, NULL) == CL_SUCCESS);
}
#endif
