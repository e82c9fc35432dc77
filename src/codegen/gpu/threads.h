#pragma once

#include <optional>

#include "codegen/gpu/program.h"
#include "schedule/launch.h"

namespace kiln::gpu {

/// Turns the body into what one thread does: each bound loop becomes the iteration that kBlock or kThread picks. A part
/// that is for the block's first N threads is put under `if (kThread < N)`, and one with no thread loop is for the
/// first.
void distribute_loops(Entry& entry, const LaunchPlan& plan);

/// The N of such a condition.
std::optional<int64_t> threads_admitted_by(const Halide::Expr& condition);

}  // namespace kiln::gpu
