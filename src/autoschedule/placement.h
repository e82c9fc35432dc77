#pragma once
// Divides the nests into groups, and sizes each one's tasks.

#include <functional>

#include "autoschedule/group.h"

namespace kiln::autoschedule {

/// Picks one of `count` alternatives for a decision, where 0 is the one that the model rates best.
using Chooser = std::function<size_t(const std::string& decision, size_t count)>;

/// From the last output backwards. Without a chooser, every decision is the model's.
std::vector<Group> place_nests(GroupModel& model, const Chooser& choose = {});

}  // namespace kiln::autoschedule
