#pragma once
// The rules that propose other stages for a kernel. Each looks at one stage's expression, and none at a name or a size.

#include "autoschedule/group.h"

namespace kiln::autoschedule {

using Steps = std::vector<Step>;

/// For a sum of products of small integers, the step that has the target's dot products take it.
std::optional<Step> by_words(const Stages& stages, const StageDefinition& stage, const Target& target);

/// For a reduction over a window that may leave its input, the step that copies the input with its padding.
std::optional<Step> padded_copy(const Stages& stages, const StageDefinition& reduction);

struct Inlining {
  bool is_likely = false;
  /// Whether the other answer is worth rating too.
  bool is_in_doubt = false;
};
Inlining consider_inlining(const Stages& stages, const StageDefinition& stage);

/// The forms that a reduction might take, starting with the one that it has:
///
/// - for each of its axes, with what would be gathered along that axis copied in order, or all that varies along it;
/// - if `may_factor`, in lanes, where it reads along one of its own loops;
/// - and in parts, where it has too few points to share among the threads, or operands too long for a cache.
std::vector<Steps> forms_of(const Stages& stages, const StageDefinition& reduction, const Machine& machine,
                            bool may_factor);

/// Where a reduction has too few points to occupy a GPU, the step that deals its terms out to more threads.
std::optional<Step> among_threads(const Stages& stages, const StageDefinition& reduction);

/// The steps that let each reduction be summed in registers. `pieces` are those that `rfactor` made: they would join
/// the reduction that combines them, and be summed one after the other again.
Steps sums_in_registers(const Stages& stages, const NameSet& pieces);

/// Of `needed_stages`. Unlike those, they outlast a step.
Names needed_names(const Stages& stages);

}  // namespace kiln::autoschedule
