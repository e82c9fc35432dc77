#pragma once

#include "ir/builder.h"

namespace kiln {

/// `random()` gives f64 numbers that are uniform between 0 and 1, and never either. Every call draws new ones. Seeded
/// calls draw the same series each time that the library is loaded.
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
