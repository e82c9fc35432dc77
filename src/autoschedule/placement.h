#pragma once
// Divides the nests into groups, and sizes each one's tasks.

#include <functional>

#include "autoschedule/group.h"

namespace kiln::autoschedule {

/// Gives a decision one of `choices`. The model would give it `usual`.
using Chooser = std::function<int64_t(const std::string& decision, int64_t usual, Ints choices)>;

/// For a decision among `count` alternatives, where 0 is the one that the model rates best.
size_t choose_rank(const Chooser& choose, const std::string& decision, size_t count);

/// From the last output backwards. Without a chooser, every decision is the model's.
std::vector<Group> place_nests(GroupModel& model, const Chooser& choose = {});

}  // namespace kiln::autoschedule
