#pragma once

#include <string>
#include <vector>

#include "codegen/library.h"
#include "driver/tuning_log.h"
#include "kiln/compile.h"

namespace kiln {

/// The `kernel` calls that have work to do, those in bodies too, in order.
std::vector<const Binding*> working_kernels(const Function& function);

/// A kernel to which a log gives a schedule other than the default.
struct TunedKernel {
  Span span;
  LogEntry winner;
  Trace trace;
  /// That of its version, whose CPU may differ from the winner's if the kernel is on a GPU.
  std::string target;
};

/// Looks the kernels of `spec` up in `options.tuning_log`, and warns of entries that do not apply.
std::vector<TunedKernel> find_tuned_kernels(const LibrarySpec& spec, const CompileOptions& options);

/// Extends `spec.schedules` with the log's winners, if there is a log, for the kernels that it has no schedule for.
void use_tuning_log(LibrarySpec& spec, const CompileOptions& options);

}  // namespace kiln
