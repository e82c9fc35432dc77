#pragma once

#include "autoschedule/group.h"

namespace kiln::autoschedule {

/// The steps about loops and places that make a group.
std::vector<Step> steps_for(const GroupModel& model, const Group& group);

}  // namespace kiln::autoschedule
