// The GpuDriver for NVIDIA's driver API.
#include "runtime/gpu/cuda_device.h"

namespace kiln::runtime {
namespace cuda {
namespace {

Pointer pointer_to(GpuPlace place) { return place.memory + place.offset; }

bool load(GpuQueue& queue, void** modules) {
  for (const char* source : gpu_sources()) {
    char log[2048] = {};
    Enum options[] = {kErrorLog, kErrorLogBytes};
    void* values[] = {log, to_pointer<void>(sizeof log - 1)};
    Module module = nullptr;
    const Result result = api.cuModuleLoadDataEx(&module, source, std::size(options), options, values);
    if (result != kSuccess && result != kOutOfMemory) report_refused_code(queue, result, log);
    if (!check(queue, result, "load the model's code")) return false;
    *modules++ = module;
  }
  return true;
}

void unload(void** modules) {
  for (; *modules != nullptr; ++modules) api.cuModuleUnload(static_cast<Module>(*modules));
}

bool find_functions(GpuQueue& queue, void* const* modules) {
  for (int64_t i = 0; i < gpu_info().function_count; ++i) {
    const GpuFunction& info = gpu_info().functions[i];
    const auto module = static_cast<Module>(modules[info.source]);
    Function function = nullptr;
    int threads = 0;
    if (!check(queue, api.cuModuleGetFunction(&function, module, info.name), "load the kernel ", info.name) ||
        !check(queue, api.cuFuncGetAttribute(&threads, kMostThreadsOfFunction, function), "describe ", info.name))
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
  if (api.cuMemGetInfo_v2(&free, &total) != kSuccess) return {};
  return {.total = static_cast<int64_t>(total), .free = static_cast<int64_t>(free)};
}

GpuMemory allocate(GpuQueue& queue, int64_t bytes) {
  Pointer pointer = 0;
  const Result result = api.cuMemAlloc_v2(&pointer, bytes);
  return result != kOutOfMemory && check(queue, result, "allocate memory") ? pointer : 0;
}

bool check_device(const GpuQueue& queue, int number, Message& fault) {
  if (number == queue.device_number) return true;
  fault << " is on GPU " << number << ", and the model runs on GPU " << queue.device_number
        << "\n  help: move the tensor, or choose its GPU with the option `gpu`";
  return false;
}

/// A kernel that met a bad pointer would end all use of CUDA in the process.
bool check_pointer(const GpuQueue& queue, Pointer pointer, bool is_managed, Message& fault) {
  int number = -1;
  if (api.cuPointerGetAttribute(&number, kDeviceOfPointer, pointer) != kSuccess || (number < 0 && !is_managed)) {
    fault << " is marked as CUDA's, but CUDA does not know its address\n  help: mark a tensor in CPU memory kDLCPU";
    return false;
  }
  if (!is_managed && !check_device(queue, number, fault)) return false;
  Pointer reached = 0;
  if (api.cuPointerGetAttribute(&reached, kPointerInThisContext, pointer) == kSuccess) return true;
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
  const Pointer pointer = reinterpret_cast<Pointer>(tensor.data) + tensor.byte_offset;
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

/// Calls `use` with the launch as CUDA takes it, and gives whether that succeeded.
template <typename Use>
bool with_kernel(GpuQueue& queue, const GpuCall& call, Use use) {
  const GpuFunction& info = gpu_info().functions[call.function];
  if (call.blocks > INT32_MAX) {
    queue.fail() << "the kernel " << info.name << " needs " << call.blocks << " blocks, and CUDA allows " << INT32_MAX
                 << "\n  help: run the model on smaller inputs";
    return false;
  }
  auto* pointers = static_cast<Pointer*>(__builtin_alloca(call.buffers.size() * sizeof(Pointer)));
  auto** const parameters =
      static_cast<void**>(__builtin_alloca((call.buffers.size() + call.scalars.size()) * sizeof(void*)));
  void** next = parameters;
  for (const GpuPlace place : call.buffers) {
    *pointers = pointer_to(place);
    *next++ = pointers++;
  }
  for (const int64_t& scalar : call.scalars) *next++ = const_cast<int64_t*>(&scalar);
  const Kernel kernel = {.function = static_cast<Function>(queue.functions[call.function]),
                         .grid = {static_cast<unsigned>(call.blocks), 1, 1},
                         .block = {static_cast<unsigned>(info.threads), 1, 1},
                         .parameters = parameters};
  return check(queue, use(kernel), "launch the kernel ", info.name);
}

bool enqueue(GpuQueue& queue, const GpuCall& call) {
  return with_kernel(queue, call, [&](const Kernel& kernel) {
    return api.cuLaunchKernel(kernel.function, kernel.grid[0], 1, 1, kernel.block[0], 1, 1, 0, stream_of(queue),
                              kernel.parameters, nullptr);
  });
}

bool launch(GpuQueue& queue, const GpuCall& call, int64_t* nanoseconds) {
  if (nanoseconds == nullptr) return enqueue(queue, call);
  const auto started = static_cast<Event>(queue.started), ended = static_cast<Event>(queue.ended);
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

/// The graph is built node by node. Capturing the stream would fail other threads' use of the default one meanwhile.
bool add_to_graph(GpuQueue& queue, GpuDraft& draft, const GpuCall& call) {
  auto graph = static_cast<Graph>(draft.series);
  if (graph == nullptr && !check(queue, api.cuGraphCreate(&graph, 0), "create a graph")) return false;
  draft.series = graph;
  return with_kernel(queue, call, [&](const Kernel& kernel) {
    const auto last = static_cast<Node>(draft.last);
    Node node = nullptr;
    const Result result = api.cuGraphAddKernelNode(&node, graph, &last, last == nullptr ? 0 : 1, &kernel);
    draft.last = node;
    return result;
  });
}

void* complete_graph(GpuQueue& queue, GpuDraft& draft) {
  const auto graph = static_cast<Graph>(draft.series);
  Executable executable = nullptr;
  const bool is_complete =
      !queue.has_failed() &&
      check(queue, api.cuGraphInstantiate(&executable, graph, nullptr, nullptr, 0), "instantiate a graph");
  if (graph != nullptr) api.cuGraphDestroy(graph);
  return is_complete ? executable : nullptr;
}

bool launch_graph(GpuQueue& queue, void* recording) {
  return check(queue, api.cuGraphLaunch(static_cast<Executable>(recording), stream_of(queue)), "launch a graph");
}

constexpr GpuRecorder kRecorder = {
    .add = add_to_graph,
    .complete = complete_graph,
    .replay = launch_graph,
    .forget = [](void* recording) { api.cuGraphExecDestroy(static_cast<Executable>(recording)); },
};

constexpr GpuDriver kDriver = {
    .connect = connect,
    .disconnect = disconnect,
    .start_of = [](const DLTensor& tensor) { return GpuPlace{.offset = reinterpret_cast<int64_t>(tensor.data)}; },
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
    .recorder = &kRecorder,
};

}  // namespace
}  // namespace cuda

const GpuBackend kiln_cuda_backend = {&kGpuHooks, &cuda::kDriver};

}  // namespace kiln::runtime
