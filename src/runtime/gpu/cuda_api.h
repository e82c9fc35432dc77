#pragma once
// The part of CUDA's driver API that the runtime calls, so that building needs no toolkit. Each function has had this
// symbol since CUDA 10.2, the last for sm_53 and sm_62, but for one that load_driver finds by its older name.
// tests/python/c/cuda_api_check.cc holds all of it to cuda.h.

#include <cstddef>

struct CUctx_st;
struct CUevent_st;
struct CUfunc_st;
struct CUgraph_st;
struct CUgraphExec_st;
struct CUgraphNode_st;
struct CUmod_st;
struct CUstream_st;

namespace kiln::runtime::cuda {

/// Every enumeration of the API has this type beneath it.
using Enum = unsigned;
using Result = Enum;
using Device = int;
using Pointer = unsigned long long;
using Context = CUctx_st*;
using Event = CUevent_st*;
using Function = CUfunc_st*;
using Module = CUmod_st*;
using Stream = CUstream_st*;
using Graph = CUgraph_st*;
using Node = CUgraphNode_st*;
using Executable = CUgraphExec_st*;

/// CUDA_KERNEL_NODE_PARAMS_v1.
struct Kernel {
  Function function;
  unsigned grid[3], block[3], shared_bytes;
  void **parameters, **extra;
};

/// X(our name, cuda.h's name, value)
#define KILN_CUDA_CONSTANTS(X)                                          \
  X(kSuccess, CUDA_SUCCESS, 0)                                          \
  X(kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY, 2)                          \
  X(kNotInitialized, CUDA_ERROR_NOT_INITIALIZED, 3)                     \
  X(kStubLibrary, CUDA_ERROR_STUB_LIBRARY, 34)                          \
  X(kNoDevice, CUDA_ERROR_NO_DEVICE, 100)                               \
  X(kNoPtxCompiler, CUDA_ERROR_JIT_COMPILER_NOT_FOUND, 221)             \
  X(kUnsupportedPtxVersion, CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222)    \
  X(kIllegalAddress, CUDA_ERROR_ILLEGAL_ADDRESS, 700)                   \
  X(kLaunchTimeout, CUDA_ERROR_LAUNCH_TIMEOUT, 702)                     \
  X(kMisalignedAddress, CUDA_ERROR_MISALIGNED_ADDRESS, 716)             \
  X(kLaunchFailed, CUDA_ERROR_LAUNCH_FAILED, 719)                       \
  X(kCapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
  X(kCapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
  X(kErrorLog, CU_JIT_ERROR_LOG_BUFFER, 5)                              \
  X(kErrorLogBytes, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6)              \
  X(kMostThreadsOfFunction, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 0) \
  X(kPointerInThisContext, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, 3)      \
  X(kDeviceOfPointer, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)           \
  X(kStreamThatFollowsTheDefault, CU_STREAM_DEFAULT, 0)                 \
  X(kEventWithTiming, CU_EVENT_DEFAULT, 0)

/// X(symbol, parameters...). Each gives a Result.
#define KILN_CUDA_FUNCTIONS(X)                                                                                      \
  X(cuInit, unsigned)                                                                                               \
  X(cuDriverGetVersion, int*)                                                                                       \
  X(cuGetErrorName, Result, const char**)                                                                           \
  X(cuDeviceGetCount, int*)                                                                                         \
  X(cuDeviceGet, Device*, int)                                                                                      \
  X(cuDeviceGetName, char*, int, Device)                                                                            \
  X(cuDeviceGetAttribute, int*, Enum, Device)                                                                       \
  X(cuDevicePrimaryCtxRetain, Context*, Device)                                                                     \
  X(cuDevicePrimaryCtxRelease_v2, Device)                                                                           \
  X(cuCtxPushCurrent_v2, Context)                                                                                   \
  X(cuCtxPopCurrent_v2, Context*)                                                                                   \
  X(cuCtxGetDevice, Device*)                                                                                        \
  X(cuStreamCreate, Stream*, unsigned)                                                                              \
  X(cuStreamDestroy_v2, Stream)                                                                                     \
  X(cuStreamSynchronize, Stream)                                                                                    \
  X(cuStreamGetCtx, Stream, Context*)                                                                               \
  X(cuModuleLoadDataEx, Module*, const void*, unsigned, Enum*, void**)                                              \
  X(cuModuleUnload, Module)                                                                                         \
  X(cuModuleGetFunction, Function*, Module, const char*)                                                            \
  X(cuFuncGetAttribute, int*, Enum, Function)                                                                       \
  X(cuMemGetInfo_v2, size_t*, size_t*)                                                                              \
  X(cuMemAlloc_v2, Pointer*, size_t)                                                                                \
  X(cuMemFree_v2, Pointer)                                                                                          \
  X(cuMemcpyHtoDAsync_v2, Pointer, const void*, size_t, Stream)                                                     \
  X(cuMemcpyDtoHAsync_v2, void*, Pointer, size_t, Stream)                                                           \
  X(cuMemcpyDtoDAsync_v2, Pointer, Pointer, size_t, Stream)                                                         \
  X(cuPointerGetAttribute, void*, Enum, Pointer)                                                                    \
  X(cuLaunchKernel, Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream, void**, \
    void**)                                                                                                         \
  X(cuGraphCreate, Graph*, unsigned)                                                                                \
  X(cuGraphDestroy, Graph)                                                                                          \
  X(cuGraphAddKernelNode, Node*, Graph, const Node*, size_t, const Kernel*)                                         \
  X(cuGraphInstantiate, Executable*, Graph, Node*, char*, size_t)                                                   \
  X(cuGraphLaunch, Executable, Stream)                                                                              \
  X(cuGraphExecDestroy, Executable)                                                                                 \
  X(cuEventCreate, Event*, unsigned)                                                                                \
  X(cuEventDestroy_v2, Event)                                                                                       \
  X(cuEventRecord, Event, Stream)                                                                                   \
  X(cuEventSynchronize, Event)                                                                                      \
  X(cuEventElapsedTime, float*, Event, Event)

#define KILN_DEFINE_CONSTANT(name, original, value) inline constexpr Enum name = value;
KILN_CUDA_CONSTANTS(KILN_DEFINE_CONSTANT)
#undef KILN_DEFINE_CONSTANT

/// CU_STREAM_LEGACY and CU_STREAM_PER_THREAD, the handles up to this one, belong to whichever context is current.
inline constexpr size_t kLastDefaultStream = 2;

struct Api {
#define KILN_DECLARE_FUNCTION(symbol, ...) Result (*symbol)(__VA_ARGS__);
  KILN_CUDA_FUNCTIONS(KILN_DECLARE_FUNCTION)
#undef KILN_DECLARE_FUNCTION
};

}  // namespace kiln::runtime::cuda
