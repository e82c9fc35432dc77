#pragma once
// Carries out a schedule's `tensorize` and `store_in` steps, on the loops that Halide has lowered.

#include <string>

#include "schedule/schedule.h"
#include "target/target.h"

namespace kiln::accel {

/// Throws Error for an intrinsic or a memory that the target lacks, and if no step uses `required`, unless that is
/// empty. The functions below need steps that have passed.
void check_steps(const Schedule& schedule, const Target& target, const std::string& required);

/// What a kernel's code depends on beside its pipeline and its steps: empty unless it uses the accelerator.
std::string device_identity(const Schedule& schedule, const Target& target);

/// Gives stages their addresses on chip, replaces each tensorized nest with a call (see bodies.h) once it is proved to
/// be the intrinsic's compute, and has each thread begin and end its use of the accelerator. A fault is an Error that
/// points at the step.
Halide::Internal::Stmt tensorize(const Halide::Internal::Stmt& lowered, const Pipeline& pipeline,
                                 const Schedule& schedule, const Target& target);

/// Whether a statement that `tensorize` gave calls an intrinsic.
bool has_intrinsics(const Halide::Internal::Stmt& statement);

}  // namespace kiln::accel
