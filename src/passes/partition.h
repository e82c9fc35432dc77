#pragma once

#include <set>
#include <string>

#include "ir/expr.h"
#include "topi/accel/accept.h"

namespace kiln {

/// The call of a kernel that decides where it runs, and what the accelerator says to it.
struct KernelVerdict {
  const Binding* call;
  topi::Acceptance acceptance;
};

KernelVerdict judge_kernel(const Binding& kernel, const accel::Device& device);

/// Takes back from the accelerator each call that came from one of these nodes.
void keep_on_cpu(Function& function, const std::set<std::string>& nodes);

}  // namespace kiln
