#pragma once
// Operators that search and sort, which the runtime carries out. NaN sorts after every number, and of equal elements
// the earlier comes first.

#include "ir/builder.h"

namespace kiln {

struct TopKAttrs : dmlc::Parameter<TopKAttrs> {
  int axis = 0;
  Dim k;
  bool largest = true;
  DMLC_DECLARE_PARAMETER(TopKAttrs) {
    DMLC_DECLARE_FIELD(axis).set_lower_bound(0).describe("The axis worked along.");
    DMLC_DECLARE_FIELD(k).describe("How many elements are taken.");
    DMLC_DECLARE_FIELD(largest).set_default(true).describe("Whether the largest are the best.");
  }
};

struct UniqueAttrs : dmlc::Parameter<UniqueAttrs> {
  bool sorted = true;
  DMLC_DECLARE_PARAMETER(UniqueAttrs) {
    DMLC_DECLARE_FIELD(sorted).set_default(true).describe("Whether rows come in ascending order, or as first seen.");
  }
};

struct SuppressionAttrs : dmlc::Parameter<SuppressionAttrs> {
  bool centered = false;
  DMLC_DECLARE_PARAMETER(SuppressionAttrs) {
    DMLC_DECLARE_FIELD(centered).set_default(false).describe("Whether a box is a centre and a size, or two corners.");
  }
};

}  // namespace kiln
