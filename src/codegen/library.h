#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/kernel.h"
#include "ir/module.h"
#include "ir/state.h"

namespace kiln {

/// The model compiled for one target and one family of input shapes.
struct Version {
  PlacedFunction code;
  Target target;
  /// Whether it is another case of the version before it, which a run goes on to if that one fails.
  bool is_alternative = false;
};

struct ChosenSchedule {
  Trace trace;
  /// If not, a trace that cannot be used is a warning, and the kernel gets its default schedule.
  bool is_required = true;
};

struct LibrarySpec {
  std::vector<Port> inputs, outputs;
  /// The frontend's, for reports.
  std::vector<Remark> remarks;
  /// A run takes the first version whose target the CPU has and whose parameters' shapes fit. The most general shapes
  /// come last.
  std::vector<Version> versions;
  /// Starts the name of every exported function.
  std::string prefix;
  /// Where compiled kernels are kept; empty for nowhere.
  std::filesystem::path cache;
  /// Called from one thread at a time; may be empty.
  std::function<void(std::string_view phase, int done, int total)> progress;
  /// The schedule for a workload (see workload_of), or none for the default. Both may be empty.
  std::function<std::optional<ChosenSchedule>(const std::string& workload, const Target& target)> schedules;
  std::function<void(const std::string& message)> warn;
  /// If set, this makes the kernels, and `schedules` is not asked.
  std::function<Kernel(const Binding& call)> lower;
  std::vector<State> states;
  Decoder decoder;
};

struct MemoryNeed {
  /// No less than the runtime takes from the system for one context on one thread, and for its runs.
  int64_t bytes = 0;
  /// Whether that leaves out tensors whose sizes are not fixed, or the temporaries of the runtime's operators.
  bool may_grow = false;
};

/// Writes the library at `output`, which is replaced only by a complete file. It is of the kind that the suffix names,
/// and else a shared one. `write_beside` comes before it is replaced, and may still prevent that by throwing.
void build_library(const LibrarySpec& spec, const std::filesystem::path& output,
                   const std::function<void(const MemoryNeed&)>& write_beside = {});

}  // namespace kiln
