// Gives the target's accelerator each kernel whose heavy call it accepts:
//
//   kernel {conv, add, relu}   =>   kernel {call=0, intrinsic=tdpbf16ps} {conv, add, relu}
//
// Tensors stay in main memory between kernels, since on-chip memory holds a few tiles. So the copies between the two
// are stages inside the kernel, and the elementwise calls run on the CPU as the result comes back.
//
// A GPU takes whole kernels, by the rules in gpu/choose.cc, and placement adds the copies between kernels.
#include "passes/partition.h"

#include <algorithm>

#include "ir/op.h"
#include "ir/ops/offload.h"
#include "passes/gpu/choose.h"
#include "passes/kernel_call.h"
#include "passes/passes.h"

namespace kiln {
namespace {

void mark(Function& function, const accel::Device& device) {
  for (Binding& call : function.bindings) {
    // With fusion switched off, the call is still bare.
    if (topi::accept(call, device).recipe != nullptr) call = make_kernel({call});
    if (!call.is("kernel")) {
      for (FunctionPtr& body : call.bodies) {
        auto marked = std::make_shared<Function>(*body);
        mark(*marked, device);
        body = marked;
      }
    } else if (const KernelVerdict verdict = judge_kernel(call, device); verdict.acceptance.recipe != nullptr) {
      OffloadAttrs attrs;
      attrs.call = static_cast<int>(verdict.call - call.bodies[0]->bindings.data());
      attrs.intrinsic = verdict.acceptance.recipe->accepts.intrinsic;
      call.attrs = attrs;
    }
  }
}

}  // namespace

Function partition(const Function& function, const Target& target) {
  Function result = function;
  if (const accel::Device* device = accel::find_device(target.accelerator)) mark(result, *device);
  if (target.has_gpu()) choose_gpu_kernels(result, target);
  return result;
}

KernelVerdict judge_kernel(const Binding& kernel, const accel::Device& device) {
  // A call that is accepted counts most, then one of a kind that might be, then one that is not elementwise.
  const auto relevance = [](const KernelVerdict& verdict) {
    return std::tuple(verdict.acceptance.recipe != nullptr, verdict.acceptance.is_eligible,
                      verdict.call->op->fusion_class != Fusion::kElementwise);
  };
  std::vector<KernelVerdict> verdicts;
  for (const Binding& call : kernel.bodies.at(0)->bindings) verdicts.push_back({&call, topi::accept(call, device)});
  return std::ranges::max(verdicts, {}, relevance);
}

void keep_on_cpu(Function& function, const std::set<std::string>& nodes, const Target& target) {
  for (Binding& call : function.bindings) {
    if (const OffloadAttrs* offload = offload_of(call)) {
      const Span& span = target.has_gpu() ? call.span : call.bodies[0]->bindings.at(offload->call).span;
      if (std::ranges::any_of(span, [&](const auto& node) { return nodes.contains(node->name); })) call.attrs = {};
    }
    if (call.is("kernel")) continue;
    for (FunctionPtr& body : call.bodies) {
      auto kept = std::make_shared<Function>(*body);
      keep_on_cpu(*kept, nodes, target);
      body = kept;
    }
  }
}

}  // namespace kiln
