#pragma once

#include <vector>

#include "codegen/host/emitter.h"
#include "codegen/library.h"
#include "codegen/signature.h"

namespace kiln::host {

/// A bound on what runtime/context.cc lays out for these tables.
MemoryNeed memory_need(const Signature& signature, const runtime::ModelInfo& model,
                       const std::vector<Record<runtime::VersionInfo>>& versions);

}  // namespace kiln::host
