// The GpuDriver for OpenCL 1.2.
#include "runtime/gpu/opencl_device.h"
#include "runtime/gpu/opencl_program.h"

namespace kiln::runtime {
namespace opencl {
namespace {

cl_mem buffer_of(GpuMemory memory) { return to_pointer<_cl_mem>(static_cast<int64_t>(memory)); }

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
  const size_t local = work_group_size(queue, kernel), global = local * call.blocks;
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
