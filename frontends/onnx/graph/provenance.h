#pragma once
// Follows a number back through the nodes that have been converted, for an error to say where it came from.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "frontends/onnx/graph/importer.h"

namespace kiln::onnx_frontend {

/// The size of an axis of a tensor, or without an axis, one of its elements.
struct Number {
  std::string_view tensor;
  int64_t value = 0;
  std::optional<int> axis;
};

/// A line for each node that made or changed the number, the nearest first, down to a weight, constant or input.
std::vector<std::string> trace_number(const Scope& scope, Number number);

bool holds_element(const Expr& tensor, int64_t value);
/// The type, and the elements of a short list of integers: "i64[2] = [1, 85]".
std::string describe_value(const Value& value);

}  // namespace kiln::onnx_frontend
