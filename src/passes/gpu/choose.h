#pragma once

#include <optional>
#include <string>

#include "ir/expr.h"
#include "target/target.h"

namespace kiln {

/// Marks the kernels that the target's GPU should run, those in bodies too.
void choose_gpu_kernels(Function& function, const Target& target);

/// OpenCL leaves float64 to the device. So only a model with such an input or output is taken to want a device that has
/// it, and not one that merely has an operator which computes in it, as Pow of an integer does.
bool gpu_may_use_float64(const Function& model, const Target& target);

/// Why the GPU cannot run a kernel or a runtime operator; empty if it can.
std::optional<std::string> gpu_obstacle(const Binding& step, const Target& target, bool may_use_float64 = true);

/// Whether a kernel does enough work on each element to be worth the copies to a GPU and back.
bool is_heavy(const Binding& kernel);

/// A kernel's call with stages of its own, or else its last.
const Binding& main_call(const Binding& kernel);

void mark_for_gpu(Binding& kernel);

}  // namespace kiln
