// The GpuDriver for OpenCL 1.2.
#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "runtime/gpu/opencl_device.h"

namespace kiln::runtime {
namespace opencl {
namespace {

cl_mem buffer_of(GpuMemory memory) { return to_pointer<_cl_mem>(static_cast<int64_t>(memory)); }

template <typename Value>
Value ask_device(const GpuQueue& queue, cl_device_info what) {
  return ask<Value>(api.clGetDeviceInfo, device_of(queue), what);
}

bool check_doubles(GpuQueue& queue) {
  const auto needs_doubles = [](std::string_view source) {
    return source.starts_with("#pragma OPENCL EXTENSION cl_khr_fp64");
  };
  if (std::ranges::none_of(gpu_sources(), needs_doubles) ||
      ask_device<cl_device_fp_config>(queue, CL_DEVICE_DOUBLE_FP_CONFIG) != 0)
    return true;
  queue.fail() << "the model computes in float64, and " << queue.device_name << " cannot: it lacks cl_khr_fp64"
               << "\n  help: compile those nodes with --keep-on-cpu, or choose another GPU";
  return false;
}

void add_build_log(GpuQueue& queue, cl_program program) {
  constexpr size_t kLongestShown = 3000;
  size_t size = 0;
  api.clGetProgramBuildInfo(program, device_of(queue), CL_PROGRAM_BUILD_LOG, 0, nullptr, &size);
  char* const log = static_cast<char*>(std::calloc(size + 1, 1));
  if (log == nullptr) return;
  api.clGetProgramBuildInfo(program, device_of(queue), CL_PROGRAM_BUILD_LOG, size, log, nullptr);
  std::string_view text(log);
  if (text.size() > kLongestShown) text.remove_suffix(text.size() - kLongestShown);
  while (text.ends_with('\n')) text.remove_suffix(1);
  if (!text.empty()) queue.context->error << "\n  note: " << text;
  std::free(log);
}

/// One program holds all the sources, since each build has a cost of its own.
bool load(GpuQueue& queue, void** modules) {
  if (gpu_sources().empty()) return true;
  if (!check_doubles(queue)) return false;
  cl_int status = CL_SUCCESS;
  const cl_program program = api.clCreateProgramWithSource(
      context_of(queue), gpu_sources().size(), const_cast<const char**>(gpu_sources().data()), nullptr, &status);
  if (!check(queue, status, "take the model's code")) return false;
  modules[0] = program;

  const bool can_round =
      (ask_device<cl_device_fp_config>(queue, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
  const char* const options =
      can_round ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt" : "-cl-std=CL1.2 -w";
  const cl_device_id device = device_of(queue);
  status = api.clBuildProgram(program, 1, &device, options, nullptr, nullptr);
  if (check(queue, status, "compile the model's code for ", queue.device_name)) return true;
  if (queue.context->status == KILN_UNSUPPORTED_GPU) {
    add_build_log(queue, program);
    queue.context->error << "\n  help: update the driver, choose another GPU, or compile the model for the CPU";
  }
  return false;
}

void unload(void** modules) {
  if (modules[0] != nullptr) api.clReleaseProgram(static_cast<cl_program>(modules[0]));
}

bool check_limit(GpuQueue& queue, const char* kernel, int64_t need, const char* unit, int64_t limit) {
  if (need <= limit) return true;
  queue.fail() << "the kernel " << kernel << " needs " << need << unit << " in a block, and " << queue.device_name
               << " allows it " << limit << "\n  help: give it a schedule that needs fewer, or choose another GPU";
  return false;
}

/// Each context has kernels of its own, since they hold their arguments.
bool find_functions(GpuQueue& queue, void* const* modules) {
  const auto local_limit = static_cast<int64_t>(ask_device<cl_ulong>(queue, CL_DEVICE_LOCAL_MEM_SIZE));
  for (int64_t i = 0; i < gpu_info().function_count; ++i) {
    const GpuFunction& info = gpu_info().functions[i];
    cl_int status = CL_SUCCESS;
    const cl_kernel kernel = api.clCreateKernel(static_cast<cl_program>(modules[0]), info.name, &status);
    if (!check(queue, status, "load the kernel ", info.name)) return false;
    queue.functions[i] = kernel;
    const auto threads = ask<size_t>(api.clGetKernelWorkGroupInfo, kernel, device_of(queue), CL_KERNEL_WORK_GROUP_SIZE);
    const auto local = ask<cl_ulong>(api.clGetKernelWorkGroupInfo, kernel, device_of(queue), CL_KERNEL_LOCAL_MEM_SIZE);
    if (!check_limit(queue, info.name, info.threads, " threads", static_cast<int64_t>(threads)) ||
        !check_limit(queue, info.name, static_cast<int64_t>(local), " bytes of local memory", local_limit))
      return false;
  }
  return true;
}

GpuCapacity capacity(GpuQueue& queue) {
  return {.total = static_cast<int64_t>(ask_device<cl_ulong>(queue, CL_DEVICE_GLOBAL_MEM_SIZE)),
          .largest_block = static_cast<int64_t>(ask_device<cl_ulong>(queue, CL_DEVICE_MAX_MEM_ALLOC_SIZE))};
}

GpuMemory allocate(GpuQueue& queue, int64_t bytes) {
  if (bytes > capacity(queue).largest_block) return 0;
  cl_int status = CL_SUCCESS;
  const cl_mem buffer = api.clCreateBuffer(context_of(queue), CL_MEM_READ_WRITE, bytes, nullptr, &status);
  if (status == CL_SUCCESS) {
    // Most drivers find room for a buffer only when it is first used.
    const char zero = 0;
    status = api.clEnqueueWriteBuffer(commands_of(queue), buffer, CL_TRUE, 0, 1, &zero, 0, nullptr, nullptr);
    if (status == CL_SUCCESS) return reinterpret_cast<GpuMemory>(buffer);
    api.clReleaseMemObject(buffer);
  }
  if (status != CL_MEM_OBJECT_ALLOCATION_FAILURE && status != CL_OUT_OF_RESOURCES && status != CL_INVALID_BUFFER_SIZE)
    check(queue, status, "allocate memory");
  return 0;
}

bool check_buffer(GpuQueue& queue, const DLTensor& tensor, int64_t bytes, Message& fault) {
  if (tensor.device.device_type != kDLOpenCL) {
    fault << " is on a device of DLPack's type " << tensor.device.device_type
          << ", and the model was compiled for opencl\n  help: its device must be kDLCPU or kDLOpenCL";
    return false;
  }
  if (queue.holds_stream) {
    fault << " is a cl_mem, and the context has a queue of its own\n  help: give yours as KilnOptions.gpu_queue";
    return false;
  }
  const auto buffer = static_cast<cl_mem>(tensor.data);
  if (ask<cl_mem_object_type>(api.clGetMemObjectInfo, buffer, CL_MEM_TYPE) != CL_MEM_OBJECT_BUFFER ||
      ask<cl_context>(api.clGetMemObjectInfo, buffer, CL_MEM_CONTEXT) != context_of(queue)) {
    fault << " is not a buffer of the OpenCL context that KilnOptions.gpu_queue belongs to\n  help: create it there";
    return false;
  }
  const auto size = static_cast<int64_t>(ask<size_t>(api.clGetMemObjectInfo, buffer, CL_MEM_SIZE));
  const auto offset = static_cast<int64_t>(tensor.byte_offset);
  if (offset + bytes <= size) return true;
  fault << " takes " << bytes << " bytes from offset " << offset << ", and its cl_mem holds " << size;
  return false;
}

GpuPlace start_of(const DLTensor& tensor) {
  const auto buffer = static_cast<cl_mem>(tensor.data);
  if (tensor.device.device_type != kDLOpenCL) return {.offset = reinterpret_cast<int64_t>(tensor.data)};
  if (void* const creators = ask<void*>(api.clGetMemObjectInfo, buffer, CL_MEM_HOST_PTR))
    return {.offset = reinterpret_cast<int64_t>(creators)};
  const auto parent = ask<cl_mem>(api.clGetMemObjectInfo, buffer, CL_MEM_ASSOCIATED_MEMOBJECT);
  return {reinterpret_cast<GpuMemory>(parent != nullptr ? parent : buffer),
          static_cast<int64_t>(ask<size_t>(api.clGetMemObjectInfo, buffer, CL_MEM_OFFSET))};
}

Access inspect(GpuQueue& queue, const DLTensor& tensor, int64_t bytes, bool is_written, Message& fault) {
  if (!check_buffer(queue, tensor, bytes, fault)) return Access::kRefused;
  const auto buffer = static_cast<cl_mem>(tensor.data);
  // These flags bind only kernels, and those may read an output as well as write it.
  const cl_mem_flags forbidding = CL_MEM_WRITE_ONLY | (is_written ? CL_MEM_READ_ONLY : 0);
  if ((ask<cl_mem_flags>(api.clGetMemObjectInfo, buffer, CL_MEM_FLAGS) & forbidding) != 0) return Access::kByCopy;
  // A buffer is aligned, unless it lies in its creator's own memory.
  const auto base = reinterpret_cast<uintptr_t>(ask<void*>(api.clGetMemObjectInfo, buffer, CL_MEM_HOST_PTR));
  return (base | tensor.byte_offset) % kGpuAlignment == 0 ? Access::kInPlace : Access::kByCopy;
}

bool upload(GpuQueue& queue, GpuPlace destination, const void* source, int64_t bytes) {
  return check(queue,
               api.clEnqueueWriteBuffer(commands_of(queue), buffer_of(destination.memory), CL_FALSE, destination.offset,
                                        bytes, source, 0, nullptr, nullptr),
               "copy to the GPU");
}

bool download(GpuQueue& queue, void* destination, GpuPlace source, int64_t bytes) {
  return check(queue,
               api.clEnqueueReadBuffer(commands_of(queue), buffer_of(source.memory), CL_FALSE, source.offset, bytes,
                                       destination, 0, nullptr, nullptr),
               "copy from the GPU");
}

bool copy(GpuQueue& queue, GpuPlace destination, GpuPlace source, int64_t bytes) {
  return check(queue,
               api.clEnqueueCopyBuffer(commands_of(queue), buffer_of(source.memory), buffer_of(destination.memory),
                                       source.offset, destination.offset, bytes, 0, nullptr, nullptr),
               "copy within the GPU");
}

cl_int set_arguments(cl_kernel kernel, const GpuCall& call) {
  cl_int status = CL_SUCCESS;
  cl_uint index = 0;
  const auto set = [&]<typename Value>(Value value) {
    if (status == CL_SUCCESS) status = api.clSetKernelArg(kernel, index++, sizeof(Value), &value);
  };
  for (const GpuPlace place : call.buffers) {
    set(buffer_of(place.memory));
    set(static_cast<cl_ulong>(place.offset));
  }
  for (const int64_t scalar : call.scalars) set(scalar);
  return status;
}

bool launch(GpuQueue& queue, const GpuCall& call, int64_t* nanoseconds) {
  const GpuFunction& info = gpu_info().functions[call.function];
  const auto kernel = static_cast<cl_kernel>(queue.functions[call.function]);
  const size_t local = info.threads, global = local * call.blocks;
  cl_event event = nullptr;
  cl_int status = set_arguments(kernel, call);
  if (status == CL_SUCCESS) {
    status = api.clEnqueueNDRangeKernel(commands_of(queue), kernel, 1, nullptr, &global, &local, 0, nullptr,
                                        nanoseconds == nullptr ? nullptr : &event);
  }
  if (!check(queue, status, "launch the kernel ", info.name)) return false;
  if (nanoseconds == nullptr) return true;

  status = api.clWaitForEvents(1, &event);
  // A caller's queue may keep no times.
  if (const auto end = ask<cl_ulong>(api.clGetEventProfilingInfo, event, CL_PROFILING_COMMAND_END); end != 0)
    *nanoseconds =
        static_cast<int64_t>(end - ask<cl_ulong>(api.clGetEventProfilingInfo, event, CL_PROFILING_COMMAND_START));
  api.clReleaseEvent(event);
  return check(queue, status, "complete the kernel ", info.name);
}

bool finish(GpuQueue& queue) { return check(queue, api.clFinish(commands_of(queue)), "complete the model's work"); }

constexpr GpuDriver kDriver = {
    .connect = connect,
    .disconnect = disconnect,
    .start_of = start_of,
    .enter = [](GpuQueue&) { return true; },
    .leave = [](GpuQueue&) {},
    .load = load,
    .unload = unload,
    .find_functions = find_functions,
    .capacity = capacity,
    .allocate = allocate,
    .free = [](GpuMemory memory) { api.clReleaseMemObject(buffer_of(memory)); },
    .inspect = inspect,
    .upload = upload,
    .download = download,
    .copy = copy,
    .launch = launch,
    .finish = finish,
};

}  // namespace
}  // namespace opencl

const GpuBackend kiln_opencl_backend = {&kGpuHooks, &opencl::kDriver};

}  // namespace kiln::runtime
