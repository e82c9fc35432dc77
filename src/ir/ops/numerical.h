#pragma once
// Numerical algorithms that are a sequence of dependent steps, which the runtime carries out in float64.

#include "ir/builder.h"

namespace kiln {

struct FourierAttrs : dmlc::Parameter<FourierAttrs> {
  bool inverse = false;
  DMLC_DECLARE_PARAMETER(FourierAttrs) {
    DMLC_DECLARE_FIELD(inverse).set_default(false).describe("Whether the exponent is positive.");
  }
};

}  // namespace kiln
