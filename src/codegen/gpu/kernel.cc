#include "codegen/gpu/kernel.h"

#include <algorithm>
#include <sstream>

#include "codegen/gpu/barriers.h"
#include "codegen/gpu/loops.h"
#include "codegen/gpu/memory.h"
#include "codegen/gpu/opencl.h"
#include "codegen/gpu/overlap.h"
#include "codegen/gpu/primitives.h"
#include "codegen/gpu/ptx.h"
#include "codegen/gpu/registers.h"
#include "codegen/gpu/threads.h"
#include "runtime/gpu/interface.h"
#include "topi/long_sums.h"

namespace kiln::gpu {
namespace {

Halide::Type stored_type(DType dtype) { return dtype == DType::kBool ? Halide::UInt(8) : halide_type(dtype); }

/// The greatest power of two, up to a buffer's alignment, that is known to divide `scalar`.
int64_t alignment_of(const Dim& scalar) {
  int64_t alignment = runtime::kGpuAlignment;
  while (alignment > 1 && !floor_mod(scalar, alignment).is(0)) alignment /= 2;
  return alignment;
}

int alignment_of(const KernelBuffer& buffer, const Placements& placements) {
  const auto placed = buffer.value ? placements.find(buffer.value) : placements.end();
  if (placed == placements.end()) return runtime::kGpuAlignment;
  const int64_t bytes = alignment_of(placed->second.view.offset) * byte_size(buffer.value.dtype());
  return static_cast<int>(std::min(bytes, runtime::kGpuAlignment));
}

/// Clears the low bits that are known to be 0 anyway. Rows at a stride such as 384 * n can then be read in wide words.
Halide::Internal::Stmt showing_alignment(const Pipeline& pipeline, const Halide::Internal::Stmt& body) {
  std::map<std::string, Value> masked;
  for (const auto& [size, scalar] : pipeline.scalars()) {
    if (const int64_t alignment = alignment_of(size); alignment > 1)
      masked[scalar.name()] = Halide::Internal::Variable::make(scalar.type(), scalar.name()) & Value(-alignment);
  }
  return masked.empty() ? body : Halide::Internal::substitute(masked, body);
}

std::string function_name(const std::string& symbol, size_t launch) { return fmt::format("{}_{}", symbol, launch); }

}  // namespace

ScheduledKernel::ScheduledKernel(Pipeline& pipeline, const std::vector<Step>& steps,
                                 const std::vector<KernelBuffer>& buffers, const Placements& placements, Target target)
    : pipeline_(pipeline), steps_(steps), target_(std::move(target)), plan_(plan_launches(pipeline, steps)) {
  for (const auto* side : {&pipeline.inputs(), &pipeline.outputs()}) {
    for (const BufferDefinition& buffer : *side) {
      buffers_.push_back({buffer.name, stored_type(buffer.type.dtype),
                          alignment_of(buffers.at(buffers_.size()), placements), side == &pipeline.outputs()});
    }
  }
  for (const StageDefinition* stage : plan_.temporaries)
    buffers_.push_back({stage->name, stored_type(stage->dtype), runtime::kGpuAlignment, true});
}

std::string ScheduledKernel::identity() const {
  std::string text = target_.gpu_name() + " aligned";
  for (const Buffer& buffer : buffers_) text += fmt::format(" {}", buffer.alignment);
  for (const auto& scalar : pipeline_.scalars()) text += fmt::format(" {}", alignment_of(scalar.first));
  for (const auto& [definition, loops] : plan_.bound) {
    for (const BoundLoop& loop : loops)
      text += (std::ostringstream() << ' ' << loop.stride << ' ' << loop.extent).str();
  }
  return text;
}

void ScheduledKernel::describe(Kernel& kernel) const {
  for (const PlannedLaunch& launch : plan_.launches)
    kernel.launches.push_back({function_name(kernel.symbol, kernel.launches.size()), launch.blocks, launch.threads});
  for (const StageDefinition* stage : plan_.temporaries) {
    TensorType type{stage->dtype, {}};
    for (const Axis& axis : stage->axes) type.shape.push_back(axis.extent);
    kernel.buffers.push_back({.value = Expr::variable(type)});
  }
}

std::string ScheduledKernel::source(const std::string& symbol, bool as_llvm) const {
  Program program{.buffers = buffers_};
  for (const auto& [size, scalar] : pipeline_.scalars()) program.scalars.push_back(scalar.name());
  const std::vector<Halide::Internal::Stmt> nests = lower_launches(pipeline_, plan_);
  for (size_t i = 0; i < nests.size(); ++i) {
    Entry entry{.name = function_name(symbol, i), .threads = plan_.launches[i].threads, .body = nests[i]};
    const std::vector<Array> spread = assign_memory(entry, steps_);
    insert_barriers(entry);
    distribute_loops(entry, plan_);
    for (const Array& array : spread) keep_in_registers(entry, array, steps_);
    check_memory(entry, steps_);
    overlap_loads(entry, buffers_);
    // Only now does each thread have loops of its own, in which it adds to the same few elements.
    entry.body = block_long_sums(entry.body, pipeline_);
    make_allocations_local(entry);
    entry.body = showing_alignment(pipeline_, entry.body);
    program.entries.push_back(std::move(entry));
  }
  reduce_to_primitives(program);
  if (target_.gpu == Target::Gpu::kOpenCl) return write_opencl(program);
  return as_llvm ? write_ptx_llvm(program, target_.sm) : write_ptx(program, target_.sm);
}

}  // namespace kiln::gpu
