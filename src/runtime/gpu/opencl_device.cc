#include "runtime/gpu/opencl_device.h"

#include <algorithm>

#include "runtime/gpu/symbols.h"

namespace kiln::runtime::opencl {

Api api;

namespace {

constexpr cl_uint kMostPlatforms = 16, kMostDevicesOfPlatform = 32;

bool is_loaded = false;

struct Named {
  cl_int status;
};

Message& operator<<(Message& message, Named named) {
#define KILN_NAME(status) \
  case status:            \
    return message << #status;
  switch (named.status) {
    KILN_NAME(CL_DEVICE_NOT_AVAILABLE)
    KILN_NAME(CL_COMPILER_NOT_AVAILABLE)
    KILN_NAME(CL_MEM_OBJECT_ALLOCATION_FAILURE)
    KILN_NAME(CL_OUT_OF_RESOURCES)
    KILN_NAME(CL_OUT_OF_HOST_MEMORY)
    KILN_NAME(CL_BUILD_PROGRAM_FAILURE)
    KILN_NAME(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST)
    KILN_NAME(CL_INVALID_VALUE)
    KILN_NAME(CL_INVALID_COMMAND_QUEUE)
    KILN_NAME(CL_INVALID_BUILD_OPTIONS)
    KILN_NAME(CL_INVALID_WORK_GROUP_SIZE)
    KILN_NAME(CL_INVALID_WORK_ITEM_SIZE)
    KILN_NAME(CL_INVALID_OPERATION)
    KILN_NAME(CL_INVALID_GLOBAL_WORK_SIZE)
    default:
      return message << "error " << named.status;
  }
#undef KILN_NAME
}

bool load_driver(GpuQueue& queue) {
  if (is_loaded) return true;
  // If the program has OpenCL already, its queues and buffers belong to that one. This is also how Oclgrind steps in.
  SymbolFinder finder{RTLD_DEFAULT};
  if (dlsym(RTLD_DEFAULT, "clGetPlatformIDs") == nullptr) {
    finder.library = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
    if (finder.library == nullptr) {
      queue.fail() << "the model was compiled for opencl, and OpenCL cannot be loaded\n  note: " << dlerror()
                   << "\n  help: install it (Debian's ocl-icd-libopencl1) and the GPU's driver for it, or compile the "
                      "model for the CPU";
      return false;
    }
  }
#define KILN_FIND(symbol) finder.find(api.symbol, #symbol);
  KILN_OPENCL_FUNCTIONS(KILN_FIND)
#undef KILN_FIND
  if (finder.missing != nullptr)
    queue.fail() << "the OpenCL library lacks " << finder.missing << "\n  help: install one for OpenCL 1.2 or later";
  return is_loaded = finder.missing == nullptr;
}

/// Calls `visit` with each device: first the GPUs of every platform, then the others.
template <typename Visit>
void for_each_device(Visit visit) {
  cl_platform_id platforms[kMostPlatforms];
  cl_uint platform_count = 0;
  if (api.clGetPlatformIDs(kMostPlatforms, platforms, &platform_count) != CL_SUCCESS) return;
  for (const bool gpus : {true, false}) {
    for (const cl_platform_id platform : std::span(platforms, std::min(platform_count, kMostPlatforms))) {
      cl_device_id devices[kMostDevicesOfPlatform];
      cl_uint count = 0;
      if (api.clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, kMostDevicesOfPlatform, devices, &count) != CL_SUCCESS)
        continue;
      for (const cl_device_id device : std::span(devices, std::min(count, kMostDevicesOfPlatform))) {
        const auto type = ask<cl_device_type>(api.clGetDeviceInfo, device, CL_DEVICE_TYPE);
        if (((type & CL_DEVICE_TYPE_GPU) != 0) == gpus) visit(device);
      }
    }
  }
}

template <size_t kSize>
void read_name(cl_device_id device, char (&name)[kSize]) {
  char whole[1024] = "the OpenCL device";  // The call fails if the name does not fit.
  api.clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof whole - 1, whole, nullptr);
  std::copy_n(whole, kSize - 1, name);
  name[kSize - 1] = '\0';
}

bool choose_device(GpuQueue& queue) {
  const int64_t wanted = queue.context->options.gpu;
  int64_t count = 0;
  for_each_device([&](cl_device_id device) {
    if (count++ == wanted) queue.device = reinterpret_cast<intptr_t>(device);
  });
  if (wanted < count) return true;
  if (count == 0) {
    queue.fail() << "the model was compiled for opencl, and OpenCL finds no device\n  help: install the GPU's OpenCL "
                    "driver and check it with clinfo, or compile the model for the CPU";
    return false;
  }
  Message& message = queue.fail() << "there is no GPU " << wanted << ": OpenCL finds " << count << "\n  help: choose ";
  int64_t number = 0;
  for_each_device([&](cl_device_id device) {
    char name[sizeof queue.device_name];
    read_name(device, name);
    message << (number == 0 ? "" : " or ") << number << " (" << name << ")";
    ++number;
  });
  return false;
}

/// Joins a context that has the weights, if there is one.
bool open_context(GpuQueue& queue, const Resident* resident) {
  while (resident != nullptr && resident->device != queue.device) resident = resident->next;
  cl_int status = CL_SUCCESS;
  if (resident != nullptr) {
    queue.api_context = resident->api_context;
    status = api.clRetainContext(context_of(queue));
  } else {
    const cl_device_id device = device_of(queue);
    const auto platform = ask<cl_platform_id>(api.clGetDeviceInfo, device, CL_DEVICE_PLATFORM);
    const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, reinterpret_cast<cl_context_properties>(platform),
                                                0};
    queue.api_context = api.clCreateContext(properties, 1, &device, nullptr, nullptr, &status);
  }
  return queue.holds_api_context = check(queue, status, "open ", queue.device_name);
}

bool create_queue(GpuQueue& queue) {
  cl_int status = CL_SUCCESS;
  const cl_command_queue_properties properties = queue.context->options.profile != 0 ? CL_QUEUE_PROFILING_ENABLE : 0;
  queue.stream = api.clCreateCommandQueue(context_of(queue), device_of(queue), properties, &status);
  return queue.holds_stream = check(queue, status, "create a queue on ", queue.device_name);
}

bool adopt_queue(GpuQueue& queue) {
  const auto commands = static_cast<cl_command_queue>(queue.context->options.gpu_queue);
  const auto device = ask<cl_device_id>(api.clGetCommandQueueInfo, commands, CL_QUEUE_DEVICE);
  const auto properties = ask<cl_command_queue_properties>(api.clGetCommandQueueInfo, commands, CL_QUEUE_PROPERTIES);
  if (device == nullptr || (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0) {
    queue.context->fail(KILN_INVALID_ARGUMENT)
        << "KilnOptions.gpu_queue "
        << (device == nullptr ? "is not a cl_command_queue"
                              : "runs commands out of order\n  help: give an in-order queue");
    return false;
  }
  queue.device = reinterpret_cast<intptr_t>(device);
  queue.api_context = ask<cl_context>(api.clGetCommandQueueInfo, commands, CL_QUEUE_CONTEXT);
  queue.stream = commands;
  return true;
}

}  // namespace

bool check(GpuQueue& queue, cl_int status, const char* action, const char* object) {
  if (status == CL_SUCCESS) return true;
  if (queue.has_failed()) return false;
  const bool is_out_of_memory = status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY;
  queue.fail(is_out_of_memory) << "OpenCL cannot " << action << object << ": " << Named{status}
                               << (is_out_of_memory ? "\n  help: stop other programs, or choose another GPU" : "");
  return false;
}

bool connect(GpuQueue& queue, const Resident* residents) {
  const bool has_queue = queue.context->options.gpu_queue != nullptr;
  if (!load_driver(queue) || !(has_queue ? adopt_queue(queue) : choose_device(queue))) return false;
  read_name(device_of(queue), queue.device_name);
  return has_queue || (open_context(queue, residents) && create_queue(queue));
}

void disconnect(GpuQueue& queue) {
  for (void* kernel : std::span(queue.functions, gpu_info().function_count))
    if (kernel != nullptr) api.clReleaseKernel(static_cast<cl_kernel>(kernel));
  if (queue.holds_stream) api.clReleaseCommandQueue(commands_of(queue));
  if (queue.holds_api_context) api.clReleaseContext(context_of(queue));
}

}  // namespace kiln::runtime::opencl
