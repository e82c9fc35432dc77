#pragma once
// Operators that search and sort, which the runtime carries out. NaN sorts after every number, and of equal elements
// the earlier comes first.
//
//   nonzero(x)    the positions of a bool tensor's true elements, as i64[rank, found]
//   top_k(x)      gives (values, positions) along an axis, best first
//   unique(x)     for the distinct rows of a matrix, gives (each one's first position, each row's number among them,
//                 each one's count)
//   non_max_suppression(boxes, scores, limit, iou_threshold[, score_threshold])
//                 boxes is f32[batch, n, 4], scores is f32[batch, classes, n] and the rest have rank 0; gives
//                 i64[kept, 3], with the batch, class and box of each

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
