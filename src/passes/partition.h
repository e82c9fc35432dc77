#pragma once

#include <set>
#include <string>

#include "ir/expr.h"
#include "target/target.h"
#include "topi/accel/accept.h"

namespace kiln {

/// The call of a kernel that decides where it runs, and what the accelerator says to it.
struct KernelVerdict {
  const Binding* call;
  topi::Acceptance acceptance;
};

KernelVerdict judge_kernel(const Binding& kernel, const accel::Device& device);

/// Takes back from the accelerator or the GPU each call that came from one of these nodes. Comes before `place`.
void keep_on_cpu(Function& function, const std::set<std::string>& nodes, const Target& target);

}  // namespace kiln
