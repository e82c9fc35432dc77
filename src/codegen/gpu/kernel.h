#pragma once

#include <string>
#include <vector>

#include "codegen/gpu/program.h"
#include "codegen/kernel.h"
#include "schedule/launch.h"

namespace kiln::gpu {

/// A scheduled pipeline that runs on a GPU.
class ScheduledKernel {
 public:
  /// `buffers` are the pipeline's inputs and then its outputs. A step that a GPU cannot take is an Error.
  ScheduledKernel(Pipeline& pipeline, const std::vector<Step>& steps, const std::vector<KernelBuffer>& buffers,
                  const Placements& placements, Target target);

  /// What the code depends on beside the pipeline and the steps.
  [[nodiscard]] std::string identity() const;
  /// Gives a kernel that has its symbol the launches, and the buffers that pass between them.
  void describe(Kernel& kernel) const;
  /// Slow. PTX or OpenCL C, or with `as_llvm` what PTX is made from. Some faults of the steps show only here.
  [[nodiscard]] std::string source(const std::string& symbol, bool as_llvm) const;

 private:
  const Pipeline& pipeline_;
  const std::vector<Step>& steps_;
  Target target_;
  LaunchPlan plan_;
  /// Named as the pipeline names them.
  std::vector<Buffer> buffers_;
};

}  // namespace kiln::gpu
