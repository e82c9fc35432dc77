#pragma once
// The steps of classical learned models that branch on each sample, which the runtime carries out.

#include "ir/builder.h"
#include "ir/ops/reduce.h"

namespace kiln {

struct ForestAttrs : dmlc::Parameter<ForestAttrs> {
  int64_t targets = 1;
  Reducer reducer = Reducer::kSum;
  DMLC_DECLARE_PARAMETER(ForestAttrs) {
    DMLC_DECLARE_FIELD(targets).describe("The scores of each sample.");
    DMLC_DECLARE_FIELD(reducer).describe("How a target's weights combine: sum, min or max. With none, it is 0.");
  }
};

}  // namespace kiln
