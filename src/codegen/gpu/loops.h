#pragma once

#include <Halide.h>

#include <string>
#include <vector>

#include "schedule/launch.h"

namespace kiln::gpu {

/// The loop nest of each launch, which still means what it would on one thread of a CPU. Loads and stores are flat,
/// unrolled loops are written out, and bound ones have the type GPUBlock or GPUThread. Only stages that are computed
/// inside another are allocated.
std::vector<Halide::Internal::Stmt> lower_launches(const Pipeline& pipeline, const LaunchPlan& plan);

/// The definition that a loop of Halide's belongs to.
Definition definition_of(const Halide::Internal::For& loop);
/// Null for a loop that is not bound.
const BoundLoop* binding_of(const Halide::Internal::For& loop, const LaunchPlan& plan);

bool has_thread_loop(const Halide::Internal::Stmt& statement);

}  // namespace kiln::gpu
