#pragma once
// Which stages read which, and how much.

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "schedule/pipeline.h"

namespace kiln {

/// Whether that definition of `reader` reads `source`. A map's only definition is its initial one.
bool reads(const StageDefinition& reader, bool initial, const StageDefinition& source);
/// The other stages that read `source`, and are themselves needed.
std::vector<const StageDefinition*> readers_of(const Pipeline& pipeline, const StageDefinition& source);

/// One iteration of a loop, inside which other stages are computed.
struct Iteration {
  const StageDefinition* stage = nullptr;
  /// At most how many neighbouring values each of the stage's axes takes in it.
  std::map<std::string, int64_t> spans;
  /// From which axis on a stage is computed whole, whatever is read of it.
  std::function<size_t(const StageDefinition&)> first_whole_axis;
};

/// For each axis of `source`, at most how many elements the iteration reads; empty where there is no constant bound.
/// Every reader of `source` must be the iteration's stage, or be computed inside the iteration.
std::vector<std::optional<int64_t>> extents_read(Pipeline& pipeline, const StageDefinition& source,
                                                 const Iteration& iteration);

/// For each axis of `source`, at least how many neighbouring elements `reader` reads, if each of its own loops takes at
/// least so many neighbouring values.
Ints least_extents_read(const StageDefinition& reader, const std::map<std::string, int64_t>& spans,
                        const StageDefinition& source);

}  // namespace kiln
