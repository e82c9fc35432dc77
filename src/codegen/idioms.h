#pragma once
// A stage holds its functions spelt out, such as `exp` as a polynomial. To print them by name, each is spelt out once
// more over placeholders, and that pattern is looked for.

#include <functional>

#include "schedule/pipeline.h"

namespace kiln {

/// The function that a graph (see expression.h) spells out, of `operand` of each of its operands; undefined for none.
/// It is only for printing.
Value as_idiom(const Value& value, const std::function<Value(const Value&)>& operand);

}  // namespace kiln
