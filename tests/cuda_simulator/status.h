#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace simulator {

#define SIMULATOR_STATUSES(X)                                                          \
  X(kSuccess, 0, "CUDA_SUCCESS", "no error")                                           \
  X(kInvalidValue, 1, "CUDA_ERROR_INVALID_VALUE", "invalid argument")                  \
  X(kOutOfMemory, 2, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory")                      \
  X(kNotInitialized, 3, "CUDA_ERROR_NOT_INITIALIZED", "not initialized")               \
  X(kNoDevice, 100, "CUDA_ERROR_NO_DEVICE", "no device")                               \
  X(kInvalidDevice, 101, "CUDA_ERROR_INVALID_DEVICE", "invalid device")                \
  X(kInvalidContext, 201, "CUDA_ERROR_INVALID_CONTEXT", "invalid context")             \
  X(kInvalidPtx, 218, "CUDA_ERROR_INVALID_PTX", "invalid PTX")                         \
  X(kUnsupportedPtx, 222, "CUDA_ERROR_UNSUPPORTED_PTX_VERSION", "PTX that is too new") \
  X(kInvalidHandle, 400, "CUDA_ERROR_INVALID_HANDLE", "invalid handle")                \
  X(kNotFound, 500, "CUDA_ERROR_NOT_FOUND", "not found")                               \
  X(kNotReady, 600, "CUDA_ERROR_NOT_READY", "not ready")                               \
  X(kIllegalAddress, 700, "CUDA_ERROR_ILLEGAL_ADDRESS", "illegal address")             \
  X(kContextDestroyed, 709, "CUDA_ERROR_CONTEXT_IS_DESTROYED", "destroyed context")    \
  X(kMisalignedAddress, 716, "CUDA_ERROR_MISALIGNED_ADDRESS", "misaligned address")    \
  X(kLaunchFailed, 719, "CUDA_ERROR_LAUNCH_FAILED", "launch failed")

/// CUresult.
enum Status : int {
#define X(status, number, name, text) status = number,
  SIMULATOR_STATUSES(X)
#undef X
};

struct Failure : std::runtime_error {
  Failure(Status status, const std::string& message) : runtime_error(message), status(status) {}
  Status status;
};

template <class... Parts>
[[noreturn, gnu::noinline, gnu::cold]] void fail(Status status, Parts... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Failure(status, message.str());
}

}  // namespace simulator
