#pragma once
// Decision trees in any order, checked and packed into the tables of the IR's `forest`.

#include <vector>

#include "ir/builder.h"
#include "ir/ops/reduce.h"

namespace kiln::onnx_frontend::ml {

struct Forest {
  /// In the order in which TreeEnsemble numbers them.
  enum class Test : uint8_t { kAtMost, kLess, kAtLeast, kGreater, kEqual, kUnequal };
  /// A position in `branches` or in `leaves`.
  struct Link {
    int64_t index;
    bool is_leaf;
  };
  struct Branch {
    int64_t feature;
    Test test;
    double threshold;
    bool nan_passes;
    Link if_passed, if_failed;
  };
  struct Vote {
    int64_t target;
    double weight;
  };

  std::vector<Link> roots;
  std::vector<Branch> branches;
  std::vector<std::vector<Vote>> leaves;

  /// The scores of `x`, f32 or f64 [samples, features], as [samples, targets]. Throws Error for a cycle, and for a
  /// link, feature or target that is out of range.
  [[nodiscard]] Expr scores(Builder& b, const Expr& x, int64_t targets, Reducer reducer) const;
};

}  // namespace kiln::onnx_frontend::ml
