#pragma once

#include "ir/builder.h"

namespace kiln {

struct RandomAttrs : dmlc::Parameter<RandomAttrs> {
  List<Dim> shape;
  bool seeded = false;
  int64_t seed = 0;
  DMLC_DECLARE_PARAMETER(RandomAttrs) {
    DMLC_DECLARE_FIELD(shape).describe("The result's shape.");
    DMLC_DECLARE_FIELD(seeded).set_default(false).describe("Whether the seed replaces the clock.");
    DMLC_DECLARE_FIELD(seed).set_default(0).describe("Chooses the series.");
  }
};

}  // namespace kiln
