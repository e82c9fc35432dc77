#pragma once

#include <string>
#include <vector>

#include "codegen/library.h"
#include "kiln/compile.h"

namespace kiln {

/// The kernels that share a workload and a target, and so a schedule.
struct Workload {
  std::string key;
  const Version* version = nullptr;
  std::vector<const Binding*> calls;
};

/// In order of first use. They point into `spec`.
std::vector<Workload> list_workloads(const LibrarySpec& spec);

/// Has `spec`, whose versions are complete, take its schedules from the files that `options` name.
void attach_schedules(LibrarySpec& spec, const CompileOptions& options);

}  // namespace kiln
