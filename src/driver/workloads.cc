#include "driver/workloads.h"

#include <algorithm>
#include <map>

namespace kiln {

std::vector<const Binding*> working_kernels(const Function& function) {
  std::vector<const Binding*> kernels;
  for (const Binding& call : function.bindings) {
    if (!call.is("kernel")) {
      for (const FunctionPtr& body : call.bodies)
        std::ranges::copy(working_kernels(*body), std::back_inserter(kernels));
    } else if (!std::ranges::all_of(call.results, [](const Expr& result) { return volume(result.shape()).is(0); })) {
      kernels.push_back(&call);
    }
  }
  return kernels;
}

std::vector<Workload> list_workloads(const LibrarySpec& spec) {
  std::vector<Workload> workloads;
  std::map<std::pair<std::string, std::string>, size_t> positions;
  for (const Version& version : spec.versions) {
    const std::string target = version.target.name();
    for (const Binding* call : working_kernels(version.code.function)) {
      const std::string key = workload_of(*call, version.code.placements, version.target);
      const auto [position, is_new] = positions.try_emplace({key, target}, workloads.size());
      if (is_new) workloads.push_back({key, &version});
      workloads[position->second].calls.push_back(call);
    }
  }
  return workloads;
}

}  // namespace kiln
