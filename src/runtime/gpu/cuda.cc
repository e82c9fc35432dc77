// The GpuDriver for NVIDIA's driver API.
#include "runtime/gpu/cuda_api.h"
#include "runtime/gpu/driver.h"
#include "runtime/gpu/symbols.h"

namespace kiln::runtime {
namespace {

cuda::Api api;
bool is_loaded = false;

cuda::Stream stream_of(const GpuQueue& queue) { return static_cast<cuda::Stream>(queue.stream); }
cuda::Device device_of(const GpuQueue& queue) { return static_cast<cuda::Device>(queue.device); }
cuda::Pointer pointer_to(GpuPlace place) { return place.memory + place.offset; }

struct Named {
  cuda::Result result;
};

Message& operator<<(Message& message, Named named) {
  const char* name = nullptr;
  if (api.cuGetErrorName(named.result, &name) == cuda::kSuccess && name != nullptr) return message << name;
  return message << "error " << named.result;
}

const char* remedy_for(cuda::Result result, const char* otherwise) {
  switch (result) {
    case cuda::kOutOfMemory:
      return "stop other programs that use the GPU, or choose another GPU";
    case cuda::kNotInitialized:
      return "do not fork a process that has used CUDA, but start a new program";
    case cuda::kStubLibrary:
      return "take the CUDA toolkit's stubs folder out of LD_LIBRARY_PATH";
    case cuda::kNoPtxCompiler:
      return "install the driver's libnvidia-ptxjitcompiler.so.1, or mount it in the container";
    case cuda::kUnsupportedPtxVersion:
      return "update the driver, or compile the model with cuda, and no sm_NN, in --target";
    case cuda::kIllegalAddress:
    case cuda::kLaunchTimeout:
    case cuda::kMisalignedAddress:
    case cuda::kLaunchFailed:
      return "restart the process, since CUDA refuses all its work after any of its kernels has failed";
    default:
      return otherwise;
  }
}

bool check(GpuQueue& queue, cuda::Result result, const char* action, const char* object = "") {
  if (result == cuda::kSuccess) return true;
  if (queue.has_failed()) return false;
  const bool is_out_of_memory = result == cuda::kOutOfMemory;
  Message& message = queue.fail(is_out_of_memory) << (is_out_of_memory ? "out of GPU memory: " : "");
  message << "CUDA cannot " << action << object << ": " << Named{result};
  if (const char* const remedy = remedy_for(result, nullptr)) message << "\n  help: " << remedy;
  return false;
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
#define KILN_FIND(symbol, ...) finder.find(api.symbol, #symbol);
  KILN_CUDA_FUNCTIONS(KILN_FIND)
#undef KILN_FIND
  if (finder.missing != nullptr) {
    queue.fail() << "NVIDIA's driver is too old: it lacks " << finder.missing
                 << "\n  help: update it to one for CUDA 11 or later";
  }
  return is_loaded = finder.missing == nullptr;
}

/// Gives the number of GPUs, or 0 after an error.
int start_driver(GpuQueue& queue) {
  int count = 0;
  cuda::Result result = api.cuInit(0);
  if (result == cuda::kSuccess) result = api.cuDeviceGetCount(&count);
  if (result == cuda::kSuccess && count > 0) return count;
  Message& message = queue.fail() << "the model was compiled for " << gpu_info().name << ", and NVIDIA's driver ";
  if (result == cuda::kSuccess || result == cuda::kNoDevice) {
    message << "finds no GPU\n  help: check CUDA_VISIBLE_DEVICES and access to the GPU's files in /dev, or compile the "
               "model for the CPU";
    return 0;
  }
  message << "does not start: " << Named{result};
  message << "\n  help: "
          << remedy_for(result, "check that the driver matches its kernel module, or compile the model for the CPU");
  return 0;
}

bool enter(GpuQueue& queue) {
  return check(queue, api.cuCtxPushCurrent_v2(static_cast<cuda::Context>(queue.api_context)), "use the GPU's context");
}

void leave(GpuQueue& /*queue*/) {
  cuda::Context popped = nullptr;
  api.cuCtxPopCurrent_v2(&popped);
}

bool choose_device_of_stream(GpuQueue& queue, int count) {
  cuda::Context context = nullptr;
  if (const cuda::Result result = api.cuStreamGetCtx(stream_of(queue), &context); result != cuda::kSuccess) {
    queue.context->fail(KILN_INVALID_ARGUMENT) << "KilnOptions.gpu_queue is not a CUstream: " << Named{result};
    return false;
  }
  queue.api_context = context;
  if (!enter(queue)) return false;
  cuda::Device device = 0;
  const bool is_found = check(queue, api.cuCtxGetDevice(&device), "find the stream's GPU");
  leave(queue);
  queue.device = device;
  for (int number = 0; number < count; ++number)
    if (cuda::Device other = 0; api.cuDeviceGet(&other, number) == cuda::kSuccess && other == device)
      queue.device_number = number;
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
  cuda::Device device = 0;
  const bool is_found = check(queue, api.cuDeviceGet(&device, queue.device_number), "find the GPU");
  queue.device = device;
  return is_found;
}

bool check_capability(GpuQueue& queue) {
  int major = 0, minor = 0;
  const cuda::Device device = device_of(queue);
  if (!check(queue, api.cuDeviceGetName(queue.device_name, sizeof queue.device_name - 1, device), "name the GPU") ||
      !check(queue, api.cuDeviceGetAttribute(&major, cuda::kCapabilityMajor, device), "describe the GPU") ||
      !check(queue, api.cuDeviceGetAttribute(&minor, cuda::kCapabilityMinor, device), "describe the GPU"))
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
  cuda::Context context = nullptr;
  queue.holds_api_context =
      check(queue, api.cuDevicePrimaryCtxRetain(&context, device_of(queue)), "open ", queue.device_name);
  queue.api_context = context;
  return queue.holds_api_context;
}

bool create_stream_and_events(GpuQueue& queue) {
  if (queue.stream == nullptr) {
    cuda::Stream stream = nullptr;
    if (!check(queue, api.cuStreamCreate(&stream, cuda::kStreamThatFollowsTheDefault), "create a stream")) return false;
    queue.stream = stream;
    queue.holds_stream = true;
  }
  if (queue.context->options.profile == 0) return true;
  for (void** handle : {&queue.started, &queue.ended}) {
    cuda::Event event = nullptr;
    if (!check(queue, api.cuEventCreate(&event, cuda::kEventWithTiming), "create an event")) return false;
    *handle = event;
  }
  return true;
}

bool connect(GpuQueue& queue, const Resident* /*residents*/) {
  const int count = load_driver(queue) ? start_driver(queue) : 0;
  if (count == 0) return false;
  queue.stream = queue.context->options.gpu_queue;
  const bool has_own_context = reinterpret_cast<uintptr_t>(queue.stream) > cuda::kLastDefaultStream;
  if (!(has_own_context ? choose_device_of_stream(queue, count) : choose_device_by_number(queue, count))) return false;
  if (!check_capability(queue) || !(has_own_context || retain_primary_context(queue)) || !enter(queue)) return false;
  const bool is_ready = create_stream_and_events(queue);
  leave(queue);
  return is_ready;
}

void disconnect(GpuQueue& queue) {
  if (queue.api_context != nullptr && enter(queue)) {
    for (void* event : {queue.started, queue.ended})
      if (event != nullptr) api.cuEventDestroy_v2(static_cast<cuda::Event>(event));
    if (queue.holds_stream) api.cuStreamDestroy_v2(stream_of(queue));
    leave(queue);
  }
  if (queue.holds_api_context) api.cuDevicePrimaryCtxRelease_v2(device_of(queue));
}

void report_refused_code(GpuQueue& queue, cuda::Result result, const char* log) {
  int version = 0;
  api.cuDriverGetVersion(&version);
  Message& message = queue.fail();
  message << "NVIDIA's driver, for CUDA " << version / 1000 << "." << version % 1000 / 10
          << ", cannot compile the model's code for " << queue.device_name << ": " << Named{result};
  if (*log != '\0') message << "\n  note: " << log;
  message << "\n  help: " << remedy_for(result, "update the driver, or compile the model for opencl or for the CPU");
}

bool load(GpuQueue& queue, void** modules) {
  for (const char* source : gpu_sources()) {
    char log[2048] = {};
    cuda::Enum options[] = {cuda::kErrorLog, cuda::kErrorLogBytes};
    void* values[] = {log, to_pointer<void>(sizeof log - 1)};
    cuda::Module module = nullptr;
    const cuda::Result result = api.cuModuleLoadDataEx(&module, source, std::size(options), options, values);
    if (result != cuda::kSuccess && result != cuda::kOutOfMemory) report_refused_code(queue, result, log);
    if (!check(queue, result, "load the model's code")) return false;
    *modules++ = module;
  }
  return true;
}

void unload(void** modules) {
  for (; *modules != nullptr; ++modules) api.cuModuleUnload(static_cast<cuda::Module>(*modules));
}

bool find_functions(GpuQueue& queue, void* const* modules) {
  for (int64_t i = 0; i < gpu_info().function_count; ++i) {
    const GpuFunction& info = gpu_info().functions[i];
    const auto module = static_cast<cuda::Module>(modules[info.source]);
    cuda::Function function = nullptr;
    int threads = 0;
    if (!check(queue, api.cuModuleGetFunction(&function, module, info.name), "load the kernel ", info.name) ||
        !check(queue, api.cuFuncGetAttribute(&threads, cuda::kMostThreadsOfFunction, function), "describe ", info.name))
      return false;
    if (threads < info.threads) {
      queue.fail() << "the kernel " << info.name << " has " << info.threads << " threads in a block, and "
                   << queue.device_name << " allows it " << threads
                   << "\n  help: give it a schedule with fewer, or tune the model on this GPU";
      return false;
    }
    queue.functions[i] = function;
  }
  return true;
}

GpuCapacity capacity(GpuQueue& /*queue*/) {
  size_t free = 0, total = 0;
  if (api.cuMemGetInfo_v2(&free, &total) != cuda::kSuccess) return {};
  return {.total = static_cast<int64_t>(total), .free = static_cast<int64_t>(free)};
}

GpuMemory allocate(GpuQueue& queue, int64_t bytes) {
  cuda::Pointer pointer = 0;
  const cuda::Result result = api.cuMemAlloc_v2(&pointer, bytes);
  return result != cuda::kOutOfMemory && check(queue, result, "allocate memory") ? pointer : 0;
}

bool check_device(const GpuQueue& queue, int number, Message& fault) {
  if (number == queue.device_number) return true;
  fault << " is on GPU " << number << ", and the model runs on GPU " << queue.device_number
        << "\n  help: move the tensor, or choose its GPU with the option `gpu`";
  return false;
}

/// A kernel that met a bad pointer would end all use of CUDA in the process.
bool check_pointer(const GpuQueue& queue, cuda::Pointer pointer, bool is_managed, Message& fault) {
  int number = -1;
  if (api.cuPointerGetAttribute(&number, cuda::kDeviceOfPointer, pointer) != cuda::kSuccess ||
      (number < 0 && !is_managed)) {
    fault << " is marked as CUDA's, but CUDA does not know its address\n  help: mark a tensor in CPU memory kDLCPU";
    return false;
  }
  if (!is_managed && !check_device(queue, number, fault)) return false;
  cuda::Pointer reached = 0;
  if (api.cuPointerGetAttribute(&reached, cuda::kPointerInThisContext, pointer) == cuda::kSuccess) return true;
  fault
      << " belongs to another CUDA context than the model's\n  help: allocate it in the GPU's primary context, or give "
         "a stream of its own as KilnOptions.gpu_queue";
  return false;
}

Access inspect(GpuQueue& queue, const DLTensor& tensor, int64_t /*bytes*/, bool /*is_written*/, Message& fault) {
  constexpr int kDLPackCudaManaged = 13;
  const int type = tensor.device.device_type;
  const bool is_managed = type == kDLPackCudaManaged;
  if (type != kDLCUDA && !is_managed) {
    fault << " is on a device of DLPack's type " << type << ", and the model was compiled for " << gpu_info().name
          << "\n  help: its device must be kDLCPU or kDLCUDA";
    return Access::kRefused;
  }
  const cuda::Pointer pointer = reinterpret_cast<cuda::Pointer>(tensor.data) + tensor.byte_offset;
  if (!(is_managed || check_device(queue, tensor.device.device_id, fault)) ||
      !check_pointer(queue, pointer, is_managed, fault))
    return Access::kRefused;
  return pointer % kGpuAlignment == 0 ? Access::kInPlace : Access::kByCopy;
}

bool upload(GpuQueue& queue, GpuPlace destination, const void* source, int64_t bytes) {
  return check(queue, api.cuMemcpyHtoDAsync_v2(pointer_to(destination), source, bytes, stream_of(queue)),
               "copy to the GPU");
}

bool download(GpuQueue& queue, void* destination, GpuPlace source, int64_t bytes) {
  return check(queue, api.cuMemcpyDtoHAsync_v2(destination, pointer_to(source), bytes, stream_of(queue)),
               "copy from the GPU");
}

bool copy(GpuQueue& queue, GpuPlace destination, GpuPlace source, int64_t bytes) {
  return check(queue, api.cuMemcpyDtoDAsync_v2(pointer_to(destination), pointer_to(source), bytes, stream_of(queue)),
               "copy within the GPU");
}

bool enqueue(GpuQueue& queue, const GpuCall& call) {
  const GpuFunction& info = gpu_info().functions[call.function];
  if (call.blocks > INT32_MAX) {
    queue.fail() << "the kernel " << info.name << " needs " << call.blocks << " blocks, and CUDA allows " << INT32_MAX
                 << "\n  help: run the model on smaller inputs";
    return false;
  }
  auto* pointers = static_cast<cuda::Pointer*>(__builtin_alloca(call.buffers.size() * sizeof(cuda::Pointer)));
  auto** const parameters =
      static_cast<void**>(__builtin_alloca((call.buffers.size() + call.scalars.size()) * sizeof(void*)));
  void** next = parameters;
  for (const GpuPlace place : call.buffers) {
    *pointers = pointer_to(place);
    *next++ = pointers++;
  }
  for (const int64_t& scalar : call.scalars) *next++ = const_cast<int64_t*>(&scalar);
  return check(queue,
               api.cuLaunchKernel(static_cast<cuda::Function>(queue.functions[call.function]), call.blocks, 1, 1,
                                  info.threads, 1, 1, 0, stream_of(queue), parameters, nullptr),
               "launch the kernel ", info.name);
}

bool launch(GpuQueue& queue, const GpuCall& call, int64_t* nanoseconds) {
  if (nanoseconds == nullptr) return enqueue(queue, call);
  const auto started = static_cast<cuda::Event>(queue.started), ended = static_cast<cuda::Event>(queue.ended);
  const char* const name = gpu_info().functions[call.function].name;
  float milliseconds = 0;
  if (!check(queue, api.cuEventRecord(started, stream_of(queue)), "time the kernel ", name) || !enqueue(queue, call) ||
      !check(queue, api.cuEventRecord(ended, stream_of(queue)), "time the kernel ", name) ||
      !check(queue, api.cuEventSynchronize(ended), "complete the kernel ", name) ||
      !check(queue, api.cuEventElapsedTime(&milliseconds, started, ended), "time the kernel ", name))
    return false;
  *nanoseconds = static_cast<int64_t>(1e6 * milliseconds);
  return true;
}

bool finish(GpuQueue& queue) {
  return check(queue, api.cuStreamSynchronize(stream_of(queue)), "complete the model's work");
}

constexpr GpuDriver kDriver = {
    .connect = connect,
    .disconnect = disconnect,
    .enter = enter,
    .leave = leave,
    .load = load,
    .unload = unload,
    .find_functions = find_functions,
    .capacity = capacity,
    .allocate = allocate,
    .free = [](GpuMemory memory) { api.cuMemFree_v2(memory); },
    .inspect = inspect,
    .upload = upload,
    .download = download,
    .copy = copy,
    .launch = launch,
    .finish = finish,
};

}  // namespace

const GpuBackend kiln_cuda_backend = {&kGpuHooks, &kDriver};

}  // namespace kiln::runtime
