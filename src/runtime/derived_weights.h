#pragma once
// The memory of the derived weights (derivation.h), which all contexts share. Like the stored ones, they stay until
// the library is unloaded.

#include "runtime/host_interface.h"

namespace kiln::runtime {

/// Derives what the context's versions need, unless another context has. Gives false after an error.
bool acquire_derived_weights(Context& context);
/// For each call of that which succeeded.
void release_derived_weights();

}  // namespace kiln::runtime
