#pragma once

#include <string>
#include <vector>

#include "codegen/library.h"

namespace kiln {

/// The kernels that share a workload and a target, and so a schedule.
struct Workload {
  std::string key;
  const Version* version = nullptr;
  std::vector<const Binding*> calls;
};

/// In order of first use. They point into `spec`.
std::vector<Workload> list_workloads(const LibrarySpec& spec);

/// The `kernel` calls that have work to do, those in bodies too, in order.
std::vector<const Binding*> working_kernels(const Function& function);

}  // namespace kiln
