#pragma once
// What an accelerator or a GPU took of a model, and what it left.

#include <string>

#include "driver/plan.h"

namespace kiln {

/// The report as JSON; empty if no target has one.
std::string offload_report(const LibrarySpec& spec, const Plan& plan);

/// A layer is missed if it is the kind of work that the device is for, but stays on the CPU though nobody asked for it.
void warn_of_missed_layers(const LibrarySpec& spec, const Plan& plan);
void refuse_missed_layers(const LibrarySpec& spec, const Plan& plan);

}  // namespace kiln
