#pragma once

#include "autoschedule/group.h"

namespace kiln::autoschedule {

/// The steps about loops and places that make these groups.
std::vector<Step> steps_for(const GroupModel& model, const std::vector<Group>& groups);

}  // namespace kiln::autoschedule
