// The macros that are defined here are those that codegen/gpu/opencl_prelude.h reads.
#include "runtime/gpu/opencl_program.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string_view>

namespace kiln::runtime::opencl {
namespace {

struct Free {
  void operator()(void* memory) const { std::free(memory); }
};
template <typename Item>
using Zeroed = std::unique_ptr<Item[], Free>;

/// Null, with the error recorded, if there is no memory.
template <typename Item>
Zeroed<Item> allocate_zeroed(GpuQueue& queue, size_t count) {
  Zeroed<Item> items(static_cast<Item*>(std::calloc(count, sizeof(Item))));
  if (!items) queue.context->fail_for_memory(count * sizeof(Item));
  return items;
}

std::span<const GpuFunction> functions() {
  return {gpu_info().functions, static_cast<size_t>(gpu_info().function_count)};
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
  const Zeroed<char> log = allocate_zeroed<char>(queue, size + 1);
  if (!log) return;
  api.clGetProgramBuildInfo(program, device_of(queue), CL_PROGRAM_BUILD_LOG, size, log.get(), nullptr);
  std::string_view text(log.get());
  if (text.size() > kLongestShown) text.remove_suffix(text.size() - kLongestShown);
  while (text.ends_with('\n')) text.remove_suffix(1);
  if (!text.empty()) queue.context->error << "\n  note: " << text;
}

/// The fewest with which a block of the function needs at most `limit` work-items. A limit of 0 is an unknown one.
int64_t turns_within(const GpuFunction& function, size_t limit) {
  return limit == 0 ? 1 : (function.threads - 1) / static_cast<int64_t>(limit) + 1;
}

size_t largest_work_group(const GpuQueue& queue) {
  constexpr size_t kMostDimensions = 16;
  const size_t in_a_row = ask_device<std::array<size_t, kMostDimensions>>(queue, CL_DEVICE_MAX_WORK_ITEM_SIZES)[0];
  return std::min(in_a_row, ask_device<size_t>(queue, CL_DEVICE_MAX_WORK_GROUP_SIZE));
}

/// Defines each function's number of turns, unless all are 1.
Zeroed<char> write_turns(GpuQueue& queue, std::span<const int64_t> turns) {
  constexpr size_t kLineWithoutName = 48;
  size_t capacity = kLineWithoutName;
  for (const GpuFunction& function : functions()) capacity += kLineWithoutName + std::strlen(function.name);
  Zeroed<char> text = allocate_zeroed<char>(queue, capacity);
  const bool takes_turns = std::ranges::any_of(turns, [](int64_t count) { return count > 1; });
  if (!text) return text;
  size_t size = std::snprintf(text.get(), capacity, "%s\n", takes_turns ? "#define KILN_TAKES_TURNS" : "");
  for (size_t i = 0; takes_turns && i < turns.size(); ++i) {
    size += std::snprintf(text.get() + size, capacity - size, "#define %s_turns %d\n", functions()[i].name,
                          static_cast<int>(turns[i]));
  }
  return text;
}

/// One program holds all the sources, since each build has a cost of its own.
bool build(GpuQueue& queue, std::span<const int64_t> turns, void*& module) {
  const Zeroed<char> definitions = write_turns(queue, turns);
  const Zeroed<const char*> sources = allocate_zeroed<const char*>(queue, gpu_sources().size() + 1);
  if (!definitions || !sources) return false;
  sources[0] = definitions.get();
  std::ranges::copy(gpu_sources(), &sources[1]);
  cl_int status = CL_SUCCESS;
  const cl_program program =
      api.clCreateProgramWithSource(context_of(queue), gpu_sources().size() + 1, sources.get(), nullptr, &status);
  if (!check(queue, status, "take the model's code")) return false;
  module = program;

  const bool can_round =
      (ask_device<cl_device_fp_config>(queue, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
  const char* const options = can_round
                                  ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt -D KILN_ROUNDS_CORRECTLY"
                                  : "-cl-std=CL1.2 -w";
  const cl_device_id device = device_of(queue);
  status = api.clBuildProgram(program, 1, &device, options, nullptr, nullptr);
  if (check(queue, status, "compile the model's code for ", queue.device_name)) return true;
  if (queue.context->status == KILN_UNSUPPORTED_GPU) {
    add_build_log(queue, program);
    queue.context->error << "\n  help: update the driver, choose another GPU, or compile the model for the CPU";
  }
  return false;
}

/// A kernel that takes many registers may allow less than the device does. Gives whether any needs more turns.
bool add_turns(GpuQueue& queue, cl_program program, std::span<int64_t> turns) {
  bool has_added = false;
  for (size_t i = 0; i < turns.size(); ++i) {
    const cl_kernel kernel = api.clCreateKernel(program, functions()[i].name, nullptr);
    if (kernel == nullptr) continue;  // find_functions reports it.
    const auto limit = ask<size_t>(api.clGetKernelWorkGroupInfo, kernel, device_of(queue), CL_KERNEL_WORK_GROUP_SIZE);
    api.clReleaseKernel(kernel);
    const int64_t needed = turns_within(functions()[i], limit);
    has_added = has_added || needed > turns[i];
    turns[i] = std::max(turns[i], needed);
  }
  return has_added;
}

}  // namespace

bool load(GpuQueue& queue, void** modules) {
  if (gpu_sources().empty()) return true;
  if (!check_doubles(queue)) return false;
  const Zeroed<int64_t> counts = allocate_zeroed<int64_t>(queue, functions().size() + 1);
  if (!counts) return false;
  const std::span turns(counts.get(), functions().size());
  std::ranges::transform(functions(), turns.begin(), [limit = largest_work_group(queue)](const GpuFunction& function) {
    return turns_within(function, limit);
  });
  while (build(queue, turns, modules[0])) {
    if (!add_turns(queue, static_cast<cl_program>(modules[0]), turns)) return true;
    unload(modules);
  }
  return false;
}

void unload(void** modules) {
  if (modules[0] != nullptr) api.clReleaseProgram(static_cast<cl_program>(modules[0]));
  modules[0] = nullptr;
}

/// Each context has kernels of its own, since they hold their arguments.
bool find_functions(GpuQueue& queue, void* const* modules) {
  const auto limit = static_cast<int64_t>(ask_device<cl_ulong>(queue, CL_DEVICE_LOCAL_MEM_SIZE));
  for (void** next = queue.functions; const GpuFunction& info : functions()) {
    cl_int status = CL_SUCCESS;
    const cl_kernel kernel = api.clCreateKernel(static_cast<cl_program>(modules[0]), info.name, &status);
    if (!check(queue, status, "load the kernel ", info.name)) return false;
    *next++ = kernel;
    const auto bytes = static_cast<int64_t>(
        ask<cl_ulong>(api.clGetKernelWorkGroupInfo, kernel, device_of(queue), CL_KERNEL_LOCAL_MEM_SIZE));
    if (bytes <= limit) continue;
    queue.fail() << "the kernel " << info.name << " needs " << bytes << " bytes of local memory in a block, and "
                 << queue.device_name << " allows it " << limit
                 << "\n  help: give it a schedule that needs fewer, or choose another GPU";
    return false;
  }
  return true;
}

size_t work_group_size(const GpuQueue& queue, cl_kernel kernel) {
  return ask<std::array<size_t, 3>>(api.clGetKernelWorkGroupInfo, kernel, device_of(queue),
                                    CL_KERNEL_COMPILE_WORK_GROUP_SIZE)[0];
}

}  // namespace kiln::runtime::opencl
