#pragma once
// The checks of the steps `reorder_storage` and `store_at`.

#include <vector>

#include "schedule/check.h"

namespace kiln {

void check_storage_order(const StageDefinition& stage, const Step& step);

/// The stage's `store_at`; null if it is stored where it is computed.
const Step* find_store_level(const std::string& stage, const std::vector<Step>& steps);

/// `nests` must hold the loops of every stage that is stored.
void check_store_level(const Pipeline& pipeline, const Step& step, const std::vector<Step>& steps,
                       const LoopNests& nests);

}  // namespace kiln
