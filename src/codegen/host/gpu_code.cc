#include "codegen/host/gpu_code.h"

namespace kiln::host {

using runtime::GpuFunction;
using runtime::GpuInfo;

int64_t GpuCode::function_of(const Kernel& kernel, const Launch& launch) {
  const auto [source, is_new_source] = source_positions_.try_emplace(kernel.symbol, std::ssize(texts_));
  if (is_new_source) texts_.push_back(emitter_.text(std::string(sources_.at(kernel.symbol))));
  const auto [function, is_new] =
      function_positions_.try_emplace({source->second, launch.function}, std::ssize(functions_));
  if (is_new) {
    functions_.push_back({{.source = source->second, .threads = launch.threads}});
    functions_.back().point(&GpuFunction::name, emitter_.text(launch.function));
  }
  return function->second;
}

Value GpuCode::describe(const Target& target, int64_t weight_offset, int64_t weight_bytes) {
  Emitter& e = emitter_;
  Record<GpuInfo> info{{.sm = target.sm,
                        .source_count = std::ssize(texts_),
                        .function_count = std::ssize(functions_),
                        .weight_offset = weight_offset,
                        .weight_bytes = weight_bytes}};
  const char* backend = target.gpu == Target::Gpu::kCuda ? "kiln_cuda_backend" : "kiln_opencl_backend";
  info.point(&GpuInfo::backend, e.function_address(backend)).point(&GpuInfo::name, e.text(target.gpu_name()));
  info.point(&GpuInfo::sources, e.pointer_table(texts_)).point(&GpuInfo::functions, e.table(functions_));
  return e.table<GpuInfo>({info});
}

}  // namespace kiln::host
