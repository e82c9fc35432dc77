#pragma once

#include "codegen/kernel.h"
#include "ir/module.h"
#include "kiln/dsl.h"

namespace kiln {

/// A model of one call.
Module module_of(const dsl::Schedule& schedule, const dsl::Tensors& inputs);

/// The one kernel of a user's schedule, as dsl::build would make it for `target`.
Kernel lower_operator(const dsl::Schedule& schedule, const Target& target);

/// The placeholders that the schedule reads, in the order of their names.
dsl::Tensors placeholders_of(const dsl::Schedule& schedule);

}  // namespace kiln
