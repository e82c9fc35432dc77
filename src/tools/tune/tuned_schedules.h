#pragma once

#include <vector>

#include "codegen/library.h"
#include "tools/tune/tuning_log.h"

namespace kiln {

/// A kernel to which a log gives a schedule other than the default.
struct TunedKernel {
  Span span;
  LogEntry winner;
};

/// Extends `spec.schedules` with the log's winners, for the kernels that it has no schedule for, and warns of entries
/// that do not apply. With `is_native`, the target of this machine takes only entries from its kind of CPU.
std::vector<TunedKernel> use_tuning_log(LibrarySpec& spec, const std::filesystem::path& log, bool is_native);

}  // namespace kiln
