#pragma once
// What the handles of kiln/compute.h point at.

#include <optional>
#include <string>
#include <vector>

#include "ir/custom/program.h"
#include "kiln/compute.h"

namespace kiln::dsl {

struct Value::Node {
  /// Its `number` and `operands` are not used. An axis has its extent in `size`.
  custom::ScalarOp scalar;
  Values operands;
  /// Of an axis.
  std::string name;
  /// Of a read.
  std::optional<Tensor> tensor;
  /// A reduction combines its one operand over `domain`, and has only a type in `scalar`.
  std::optional<Reducer> reducer;
  Values domain;

  /// A number or a size that has not met a type yet.
  bool is_untyped = false;
  /// Made of axes and sizes alone, so that it needs no wrapping and its bounds can be followed.
  bool is_index = false;
  /// The axes that it depends on, in order of appearance. It keeps them alive through its operands.
  std::vector<const Node*> free_axes;
  int depth = 0;

  [[nodiscard]] bool is(custom::ScalarOp::Kind kind) const { return !reducer && scalar.kind == kind; }
};

struct Tensor::Node {
  std::string name;
  TensorType type;
  /// Of a compute.
  Values axes;
  std::optional<Value> element;
};

/// Works out the depth and the free axes.
Value make_value(Value::Node node);
Value from_dim(const Dim& size);
/// Throws Error unless `value` is an integer that depends on sizes alone. `what` starts the message.
Dim to_dim(const Value& value, const std::string& what);
/// Gives an untyped value the type that it has by itself.
Value settled(const Value& value);

DType parse_dtype(const std::string& name);
std::string dtype_name(DType dtype);

}  // namespace kiln::dsl
