#include "frontends/onnx/converter.h"
#include "ir/ops/movement.h"
#include "ir/ops/reduce.h"

namespace kiln::onnx_frontend {
namespace {

Expr softmax(const Node& node, bool logarithm) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  const bool flattens = node.opset() < 13;
  SoftmaxAttrs attrs;
  attrs.axis = node.axis(node.integer("axis", flattens ? 1 : -1), x.rank());
  attrs.logarithm = logarithm;

  // Before opset 13 the axis and all later ones are normalised together.
  Shape shape = x.shape();
  const Dim later = volume(Shape(shape.begin() + attrs.axis + 1, shape.end()));
  if (flattens && !later.is(1)) {
    shape.resize(attrs.axis + 1);
    shape.back() = shape.back() * later;
  }
  return op::reshape(b, b.call("softmax", {op::reshape(b, x, shape)}, attrs), x.shape());
}

Expr convert_softmax(Node& node) { return softmax(node, false); }
Expr convert_log_softmax(Node& node) { return softmax(node, true); }

KILN_ONNX_CONVERTER("Softmax", convert_softmax);
KILN_ONNX_CONVERTER("LogSoftmax", convert_log_softmax);

}  // namespace
}  // namespace kiln::onnx_frontend
