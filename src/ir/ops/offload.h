#pragma once

#include "ir/expr.h"

namespace kiln {

/// The attributes of a `kernel` that the target's accelerator or GPU runs. A kernel for the CPU has none.
struct OffloadAttrs : dmlc::Parameter<OffloadAttrs> {
  int call = 0;
  std::string intrinsic;
  DMLC_DECLARE_PARAMETER(OffloadAttrs) {
    DMLC_DECLARE_FIELD(call).set_lower_bound(0).describe("The position in the body of the call that is offloaded.");
    DMLC_DECLARE_FIELD(intrinsic).describe("The intrinsic that carries it out, or \"gpu\".");
  }
};

/// Null unless `call` is a kernel for the accelerator or the GPU.
inline const OffloadAttrs* offload_of(const Binding& call) {
  return call.is("kernel") && !call.attrs.fields().empty() ? &call.attrs.as<OffloadAttrs>() : nullptr;
}

}  // namespace kiln
