#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "codegen/host/gpu_code.h"
#include "codegen/host/plan.h"
#include "codegen/library.h"
#include "codegen/link/weights.h"

namespace kiln::host {

struct VersionPlan {
  FunctionPlan main;
  /// The largest of its kernels' figures.
  int64_t shared_scratch = 0;
  int64_t task_scratch = 0;
};

struct HostProgram {
  /// Defines `kiln_model_info` and all that it points to: see runtime/host_interface.h.
  std::string object;
  MemoryNeed memory;
};

/// From one plan for each version. Adds the weights that the program reads to `weights`, in order of use. In the
/// library those of the GPU must follow those of the host.
HostProgram compile_host_program(const LibrarySpec& spec, const std::vector<VersionPlan>& plans,
                                 const GpuSources& sources, PerSpace<Weights>& weights);

/// The bytes that the weights take in the library.
int64_t weight_bytes(const LibrarySpec& spec, const PerSpace<Weights>& weights);

}  // namespace kiln::host
