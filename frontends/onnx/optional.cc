#include "frontends/onnx/graph/importer.h"
#include "ir/ops/movement.h"

namespace kiln::onnx_frontend {
namespace {

std::vector<Value> convert_optional(Node& node) {
  Value result;
  if (node.has_input(0)) {
    result = node.state().element(0);
  } else {
    const Form form = declared_form(node.state().attribute("type", pb::AttributeProto::TYPE_PROTO).tp());
    result = form.is_sequence ? Value(Sequence{form.dtype}) : op::zeros(node.builder(), {form.dtype, {}});
  }
  result.present = bool_constant(node.has_input(0));
  return {result};
}
KILN_ONNX_STRUCTURED_CONVERTER("Optional", convert_optional);

std::vector<Value> convert_optional_has_element(Node& node) {
  if (node.has_input(0) && node.state().value(0).present) return {node.state().value(0).present};
  return {bool_constant(node.has_input(0))};
}
KILN_ONNX_STRUCTURED_CONVERTER("OptionalHasElement", convert_optional_has_element);

std::vector<Value> convert_optional_get_element(Node& node) { return {node.state().element(0)}; }
KILN_ONNX_STRUCTURED_CONVERTER("OptionalGetElement", convert_optional_get_element);

}  // namespace
}  // namespace kiln::onnx_frontend
