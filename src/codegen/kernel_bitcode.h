#pragma once

#include <cstdint>
#include <string>

#include "schedule/schedule.h"
#include "target/target.h"

namespace kiln {

/// Halide's code for one kernel. The function `name` takes a user context, then a halide_buffer_t for each input, then
/// the scalars, then a halide_buffer_t for each output. It reads only the `host` field of each.
struct KernelBitcode {
  std::string bytes;
  std::string name;
  int inputs = 0, scalars = 0, outputs = 0;
  /// As in KernelObject.
  int64_t shared_scratch = 0, task_scratch = 0;
  /// See dot/stand_ins.h.
  bool has_stand_ins = false;
  /// See armv7/products.h.
  bool sums_flush = false;
};

/// The loops as Halide leaves them, before any is replaced by an intrinsic.
Halide::Internal::Stmt lower_loops(const Pipeline& pipeline, const Schedule& schedule, const Target& target);

KernelBitcode emit_bitcode(const Pipeline& pipeline, const Schedule& schedule, const Target& target);

}  // namespace kiln
