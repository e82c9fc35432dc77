#pragma once

#include "ir/ops/reduce.h"

namespace kiln {

/// An element of `cumulate(x)` combines those of x up to and including its own position.
struct CumulateAttrs : dmlc::Parameter<CumulateAttrs> {
  Reducer reducer = Reducer::kSum;
  int axis = 0;
  DMLC_DECLARE_PARAMETER(CumulateAttrs) {
    DMLC_DECLARE_FIELD(reducer).describe("How elements combine.");
    DMLC_DECLARE_FIELD(axis).set_lower_bound(0).describe("The axis worked along.");
  }
};

}  // namespace kiln
