#pragma once

#include <string>
#include <vector>

#include "ir/expr.h"

namespace kiln {

/// An input or output of a model. The IR has only tensors, so a sequence or an optional is carried by several.
struct Port {
  std::string name;
  /// Carried by two tensors: every item's elements end to end (rank 1), then the items' shapes (i64[items, rank]).
  bool is_sequence = false;
  /// Carried by a bool of rank 0 that says whether it is present, then the value, which is ignored when absent.
  bool is_optional = false;

  [[nodiscard]] int tensor_count() const { return (is_optional ? 1 : 0) + (is_sequence ? 2 : 1); }
};

/// Something that a user may want to know about how a node was compiled.
struct Remark {
  Span span;
  std::string text;
};

/// A whole model. The ports cover the parameters and results of `main`, in order.
struct Module {
  Function main;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Remark> remarks;
};

}  // namespace kiln
