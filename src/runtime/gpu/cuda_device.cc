#include "runtime/gpu/cuda_device.h"

#include "runtime/gpu/symbols.h"

namespace kiln::runtime::cuda {

Api api;

namespace {

bool is_loaded = false;

Device device_of(const GpuQueue& queue) { return static_cast<Device>(queue.device); }

struct Named {
  Result result;
};

Message& operator<<(Message& message, Named named) {
  const char* name = nullptr;
  if (api.cuGetErrorName(named.result, &name) == kSuccess && name != nullptr) return message << name;
  return message << "error " << named.result;
}

const char* remedy_for(Result result, const char* otherwise) {
  switch (result) {
    case kOutOfMemory:
      return "stop other programs that use the GPU, or choose another GPU";
    case kNotInitialized:
      return "do not fork a process that has used CUDA, but start a new program";
    case kStubLibrary:
      return "take the CUDA toolkit's stubs folder out of LD_LIBRARY_PATH";
    case kNoPtxCompiler:
      return "install the driver's libnvidia-ptxjitcompiler.so.1, or mount it in the container";
    case kUnsupportedPtxVersion:
      return "update the driver, or compile the model with cuda, and no sm_NN, in --target";
    case kIllegalAddress:
    case kLaunchTimeout:
    case kMisalignedAddress:
    case kLaunchFailed:
      return "restart the process, since CUDA refuses all its work after any of its kernels has failed";
    default:
      return otherwise;
  }
}

bool load_driver(GpuQueue& queue) {
  if (is_loaded) return true;
  SymbolFinder finder{dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL)};
  if (finder.library == nullptr) {
    queue.fail() << "the model was compiled for " << gpu_info().name
                 << ", and NVIDIA's driver cannot be loaded\n  note: " << dlerror()
                 << "\n  help: install the driver (in Docker, pass --runtime nvidia), or compile the model for the CPU";
    return false;
  }
  // Its name before CUDA 11.
  SymbolFinder(finder).find(api.cuDevicePrimaryCtxRelease_v2, "cuDevicePrimaryCtxRelease");
#define KILN_FIND(symbol, ...) finder.find(api.symbol, #symbol);
  KILN_CUDA_FUNCTIONS(KILN_FIND)
#undef KILN_FIND
  if (finder.missing != nullptr) {
    queue.fail() << "NVIDIA's driver is too old: it lacks " << finder.missing
                 << "\n  help: update it to one for CUDA 10.2 or later";
  }
  return is_loaded = finder.missing == nullptr;
}

/// Gives the number of GPUs, or 0 after an error.
int start_driver(GpuQueue& queue) {
  int count = 0;
  Result result = api.cuInit(0);
  if (result == kSuccess) result = api.cuDeviceGetCount(&count);
  if (result == kSuccess && count > 0) return count;
  Message& message = queue.fail() << "the model was compiled for " << gpu_info().name << ", and NVIDIA's driver ";
  if (result == kSuccess || result == kNoDevice) {
    message << "finds no GPU\n  help: check CUDA_VISIBLE_DEVICES and access to the GPU's files in /dev, or compile the "
               "model for the CPU";
    return 0;
  }
  message << "does not start: " << Named{result};
  message << "\n  help: "
          << remedy_for(result, "check that the driver matches its kernel module, or compile the model for the CPU");
  return 0;
}

bool choose_device_of_stream(GpuQueue& queue, int count) {
  Context context = nullptr;
  if (const Result result = api.cuStreamGetCtx(stream_of(queue), &context); result != kSuccess) {
    queue.context->fail(KILN_INVALID_ARGUMENT) << "KilnOptions.gpu_queue is not a CUstream: " << Named{result};
    return false;
  }
  queue.api_context = context;
  if (!enter(queue)) return false;
  Device device = 0;
  const bool is_found = check(queue, api.cuCtxGetDevice(&device), "find the stream's GPU");
  leave(queue);
  queue.device = device;
  for (int number = 0; number < count; ++number)
    if (Device other = 0; api.cuDeviceGet(&other, number) == kSuccess && other == device) queue.device_number = number;
  return is_found;
}

bool choose_device_by_number(GpuQueue& queue, int count) {
  const int64_t number = queue.context->options.gpu;
  if (number >= count) {
    queue.fail() << "there is no GPU " << number << ": NVIDIA's driver finds " << count
                 << "\n  help: choose one from 0 to " << count - 1;
    return false;
  }
  queue.device_number = static_cast<int32_t>(number);
  Device device = 0;
  const bool is_found = check(queue, api.cuDeviceGet(&device, queue.device_number), "find the GPU");
  queue.device = device;
  return is_found;
}

bool check_capability(GpuQueue& queue) {
  int major = 0, minor = 0;
  const Device device = device_of(queue);
  if (!check(queue, api.cuDeviceGetName(queue.device_name, sizeof queue.device_name - 1, device), "name the GPU") ||
      !check(queue, api.cuDeviceGetAttribute(&major, kCapabilityMajor, device), "describe the GPU") ||
      !check(queue, api.cuDeviceGetAttribute(&minor, kCapabilityMinor, device), "describe the GPU"))
    return false;
  const int sm = 10 * major + minor;
  if (sm >= gpu_info().sm) return true;
  constexpr int kOldestTarget = 52;
  queue.fail() << "the model was compiled for " << gpu_info().name << ", and " << queue.device_name << " is only sm_"
               << sm
               << (sm >= kOldestTarget ? "\n  help: compile it again with cuda, and no sm_NN, in --target"
                                       : "\n  help: compile it again for opencl or for the CPU");
  return false;
}

/// The primary context is the one that CUDA's runtime, and so PyTorch and CuPy, use.
bool retain_primary_context(GpuQueue& queue) {
  Context context = nullptr;
  queue.holds_api_context =
      check(queue, api.cuDevicePrimaryCtxRetain(&context, device_of(queue)), "open ", queue.device_name);
  queue.api_context = context;
  return queue.holds_api_context;
}

bool create_stream_and_events(GpuQueue& queue) {
  if (queue.stream == nullptr) {
    Stream stream = nullptr;
    if (!check(queue, api.cuStreamCreate(&stream, kStreamThatFollowsTheDefault), "create a stream")) return false;
    queue.stream = stream;
    queue.holds_stream = true;
  }
  if (queue.context->options.profile == 0) return true;
  for (void** handle : {&queue.started, &queue.ended}) {
    Event event = nullptr;
    if (!check(queue, api.cuEventCreate(&event, kEventWithTiming), "create an event")) return false;
    *handle = event;
  }
  return true;
}

}  // namespace

bool check(GpuQueue& queue, Result result, const char* action, const char* object) {
  if (result == kSuccess) return true;
  if (queue.has_failed()) return false;
  const bool is_out_of_memory = result == kOutOfMemory;
  Message& message = queue.fail(is_out_of_memory) << (is_out_of_memory ? "out of GPU memory: " : "");
  message << "CUDA cannot " << action << object << ": " << Named{result};
  if (const char* const remedy = remedy_for(result, nullptr)) message << "\n  help: " << remedy;
  return false;
}

void report_refused_code(GpuQueue& queue, Result result, const char* log) {
  int version = 0;
  api.cuDriverGetVersion(&version);
  Message& message = queue.fail();
  message << "NVIDIA's driver, for CUDA " << version / 1000 << "." << version % 1000 / 10
          << ", cannot compile the model's code for " << queue.device_name << ": " << Named{result};
  if (*log != '\0') message << "\n  note: " << log;
  message << "\n  help: " << remedy_for(result, "update the driver, or compile the model for opencl or for the CPU");
}

bool enter(GpuQueue& queue) {
  return check(queue, api.cuCtxPushCurrent_v2(static_cast<Context>(queue.api_context)), "use the GPU's context");
}

void leave(GpuQueue& /*queue*/) {
  Context popped = nullptr;
  api.cuCtxPopCurrent_v2(&popped);
}

bool connect(GpuQueue& queue, const Resident* /*residents*/) {
  const int count = load_driver(queue) ? start_driver(queue) : 0;
  if (count == 0) return false;
  queue.stream = queue.context->options.gpu_queue;
  const bool has_own_context = reinterpret_cast<uintptr_t>(queue.stream) > kLastDefaultStream;
  if (!(has_own_context ? choose_device_of_stream(queue, count) : choose_device_by_number(queue, count))) return false;
  if (!check_capability(queue) || !(has_own_context || retain_primary_context(queue)) || !enter(queue)) return false;
  const bool is_ready = create_stream_and_events(queue);
  leave(queue);
  return is_ready;
}

void disconnect(GpuQueue& queue) {
  if (queue.api_context != nullptr && enter(queue)) {
    for (void* event : {queue.started, queue.ended})
      if (event != nullptr) api.cuEventDestroy_v2(static_cast<Event>(event));
    if (queue.holds_stream) api.cuStreamDestroy_v2(stream_of(queue));
    leave(queue);
  }
  if (queue.holds_api_context) api.cuDevicePrimaryCtxRelease_v2(device_of(queue));
}

}  // namespace kiln::runtime::cuda
