#pragma once
// Where each step of a compiled model runs, and why.

#include <string>
#include <vector>

#include "driver/plan.h"

namespace kiln {

/// A kernel, or an operator of the runtime. It points into the Version that it was listed from.
struct OffloadLayer {
  const Binding* step = nullptr;
  /// The call that decides where the step runs.
  const Binding* call = nullptr;
  /// Empty on the CPU.
  std::string intrinsic;
  /// Why it is on the CPU.
  std::string reason;
  /// Whether it is the kind of work that the accelerator is for, and whether the user has kept it from there.
  bool is_eligible = false, is_kept = false;
  /// Whether it is of a kind that no GPU runs. The check of a gather's indices is not counted as such.
  bool is_host_only = false;
  /// The uploads that it is the first to read, and the downloads of its results.
  std::vector<const Binding*> transfers;
  /// The layers whose results it reads.
  std::vector<size_t> inputs;

  [[nodiscard]] bool has_missed() const { return is_eligible && !is_kept && intrinsic.empty(); }
};

/// In the order in which they run, with those in the bodies of `if` and `loop`. The target must have an accelerator or
/// a GPU.
std::vector<OffloadLayer> list_layers(const Version& version, const std::vector<Remark>& remarks, const Plan& plan);

/// The report that docs/reference/offload-report.md describes.
std::string offload_json(const LibrarySpec& spec, const Version& version, const std::vector<OffloadLayer>& layers);

}  // namespace kiln
