// Kernels on a GPU, and the copies to and from it.
#include "codegen/host/function_writer.h"
#include "ir/op.h"

namespace kiln::host {

void FunctionWriter::gather_gpu_kernel(const Kernel& kernel, const runtime::KernelStep& common, Value arguments) {
  using runtime::GpuStep;
  std::vector<runtime::GpuLaunch> launches;
  launches.reserve(kernel.launches.size());
  for (const Launch& launch : kernel.launches)
    launches.push_back({program_.gpu_code.function_of(kernel, launch), frame_.slot_sum(launch.blocks)});
  Record<GpuStep> row{{.launch_count = std::ssize(launches),
                       .buffer_count = common.buffer_count,
                       .scalar_count = common.scalar_count,
                       .scratch = common.scratch,
                       .result_elements = common.result_elements,
                       .cost = common.cost}};
  row.point(&GpuStep::launches, emitter_.data(launches)).point(&GpuStep::arguments, arguments);
  gathered_for_gpu_.push_back(std::move(row));
}

void FunctionWriter::write_transfer(const Binding& call) {
  Emitter& e = emitter_;
  const Dim bytes = bytes_of(call.result());
  Value cost = e.data(std::vector{add_profiled_step(call.op->name, call, 0, bytes)});
  e.require(
      e.call(call.is("to_gpu") ? "kiln_gpu_upload" : "kiln_gpu_download",
             {e.frame(), e.load(address(call.result())), e.load(address(call.args[0])), frame_.value(bytes), cost}));
}

}  // namespace kiln::host
