// Modules, their functions, launches and graphs of those.

#include <algorithm>
#include <cstdio>

#include "driver.h"

namespace simulator {
namespace {

std::shared_ptr<Module> load(const char* text) {
  const Syntax syntax = parse(text);
  // PTX 7.0 came with CUDA 11.0, and so on.
  if (syntax.version > (driver_version() / 1000 - 4) * 10 + driver_version() % 1000 / 10)
    fail(kUnsupportedPtx, "PTX ", syntax.version / 10, '.', syntax.version % 10, " is too new for this driver");
  if (syntax.sm > driver().sm) fail(kInvalidPtx, "the module is for sm_", syntax.sm, ", and this is sm_", driver().sm);
  const auto module = std::make_shared<Module>();
  for (const auto& [name, function] : syntax.functions) {
    if (function.is_entry) module->kernels[name] = std::make_shared<Kernel>(decode(syntax, name));
  }
  return module;
}

void check_shape(const Kernel& kernel, const Launch& launch) {
  const auto [x, y, z] = launch.block;
  require(std::ranges::min(launch.grid) > 0 && std::ranges::min(launch.block) > 0, "a launch cannot be empty");
  require(launch.grid[0] <= INT32_MAX && launch.grid[1] <= 65535 && launch.grid[2] <= 65535, "too many blocks");
  require(x <= 1024 && y <= 1024 && z <= 64 && x * y * z <= 1024, "too many threads for any GPU");
  require(x * y * z <= kernel.most_threads, "more threads than .maxntid allows");
  require(kernel.required_threads.empty() || std::ranges::equal(kernel.required_threads, launch.block),
          "other threads than .reqntid requires");
}

struct KernelCall {
  void* function;
  unsigned grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes;
  void **arguments, **extra;
};

/// Copies the arguments, and gives the work.
std::function<void()> prepare(const KernelCall& given) {
  Context& context = current();
  const std::shared_ptr<Kernel>& kernel = find(context.kernels, given.function);
  Launch launch{{given.grid_x, given.grid_y, given.grid_z},
                {given.block_x, given.block_y, given.block_z},
                {},
                setting("RACES", 1) != 0};
  check_shape(*kernel, launch);
  require(given.shared_bytes == 0 && !given.extra, "the simulator lacks dynamic shared memory and `extra`");
  for (size_t i = 0; i < kernel->parameter_count; ++i) {
    require(given.arguments && given.arguments[i], "an argument is missing");
    const auto* bytes = static_cast<const uint8_t*>(given.arguments[i]);
    launch.arguments.emplace_back(bytes, bytes + kernel->variables[i].bytes);
  }
  return [&context, launch, code = std::weak_ptr(kernel)] {
    if (code.expired()) fail(kLaunchFailed, "a kernel's module was unloaded before it ran");
    run_kernel(*code.lock(), launch, context.memory);
  };
}

}  // namespace

EXPORT Status cuModuleLoadDataEx(void** handle, const char* text, unsigned count, const int* options, void** values) {
  return call([&] {
    constexpr int kErrorLog = 5, kErrorLogBytes = 6;
    Context& context = current();
    char* log = nullptr;
    unsigned log_bytes = 0;
    for (unsigned i = 0; i < count; ++i) {
      require(options[i] == kErrorLog || options[i] == kErrorLogBytes, "the simulator lacks that option");
      if (options[i] == kErrorLog) log = static_cast<char*>(values[i]);
      if (options[i] == kErrorLogBytes) log_bytes = reinterpret_cast<uintptr_t>(std::exchange(values[i], nullptr));
    }
    try {
      const auto module = load(text);
      for (const auto& [name, kernel] : module->kernels) context.kernels[kernel.get()] = kernel;
      context.modules[*handle = module.get()] = module;
      ++driver().totals["modules"];
    } catch (const Failure& failure) {
      if (log) std::snprintf(log, log_bytes, "%s", failure.what());
      throw;
    }
  });
}

EXPORT Status cuModuleUnload(void* module) {
  return call([&] {
    for (const auto& [name, kernel] : find(current().modules, module)->kernels) current().kernels.erase(kernel.get());
    current().modules.erase(module);
  });
}

EXPORT Status cuModuleGetFunction(void** function, void* module, const char* name) {
  return call([&] {
    const auto& kernels = find(current().modules, module)->kernels;
    if (!kernels.contains(name)) fail(kNotFound, "the module has no entry named ", name);
    *function = kernels.at(name).get();
  });
}

EXPORT Status cuFuncGetAttribute(int* value, int attribute, void* function) {
  return call([&] {
    constexpr int kMostThreads = 0;
    require(attribute == kMostThreads, "the simulator lacks that attribute");
    *value = find(current().kernels, function)->most_threads;
  });
}

EXPORT Status cuLaunchKernel(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                             unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream, void** arguments,
                             void** extra) {
  return call([&] {
    current().enqueue(
        stream, prepare({function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, arguments, extra}));
    ++driver().totals["launches"];
  });
}

EXPORT Status cuGraphCreate(void** graph, unsigned flags) {
  return call([&] {
    require(flags == 0, "unknown flags");
    *graph = add(current().graphs, {});
  });
}

EXPORT Status cuGraphDestroy(void* graph) {
  return call([&] { current().graphs.erase(find(current().graphs, graph).get()); });
}

EXPORT Status cuGraphAddKernelNode(size_t* node, void* handle, const size_t* earlier, size_t count,
                                   const KernelCall* given) {
  return call([&] {
    Graph& graph = *find(current().graphs, handle);
    require(graph.empty() ? count == 0 : count == 1 && *earlier == graph.size(), "a node must follow the last one");
    graph.push_back(prepare(*given));
    *node = graph.size();
  });
}

EXPORT Status cuGraphInstantiate(void** executable, void* graph, void* /*node*/, char* /*log*/, size_t /*log_bytes*/) {
  return call([&] {
    *executable = add(current().executables, *find(current().graphs, graph));
    ++driver().totals["graphs"];
  });
}

EXPORT Status cuGraphLaunch(void* executable, void* stream) {
  return call([&] {
    for (const auto& work : *find(current().executables, executable)) current().enqueue(stream, work);
    ++driver().totals["replays"];
  });
}

EXPORT Status cuGraphExecDestroy(void* executable) {
  return call([&] { current().executables.erase(find(current().executables, executable).get()); });
}

}  // namespace simulator
