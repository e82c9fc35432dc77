#pragma once
// For the converters of operators with many inputs. Their errors name an input as the operator's schema does.

#include <functional>
#include <initializer_list>
#include <map>

#include "frontends/onnx/converter.h"

namespace kiln::onnx_frontend {

const std::string& input_name(const Node& node, int index);

/// The input as the file has it, also where the converter would be given float32 for a narrower float.
Expr stored_input(const Node& node, int index);
/// The input, or null if it is left out.
inline Expr optional_input(const Node& node, int index) { return node.has_input(index) ? node.input(index) : Expr(); }
/// The input, checked to have that rank.
Expr ranked_input(const Node& node, int index, int rank);

/// Requires the input to have `shape`, which `meaning` puts in words: "[batch, hidden_size]".
void require_shape(const Node& node, int index, const Shape& shape, std::string_view meaning);
/// The same, and gives the input with those very Dims as its sizes; null if it is left out.
Expr shaped_input(const Node& node, int index, const Shape& shape, std::string_view meaning);

/// Refuses the node if it has one of these inputs, or another value than `implemented` for the attribute.
void refuse_inputs(const Node& node, std::initializer_list<int> indices, const std::string& remedy);
void refuse_unless(const Node& node, std::string_view attribute, int64_t implemented, const std::string& remedy);

/// The integers that `compute` derives from `source`, as Dims. However many nodes ask for the same `what` of one
/// tensor, as each layer of a transformer does, a run computes and reads them once.
std::vector<Dim> read_once(const Node& node, const Expr& source, const std::string& what,
                           const std::function<Expr()>& compute);
struct Extremes {
  Dim least, greatest;
};
/// Of a tensor of integers, by `read_once`. An empty one is within any bounds.
Extremes extremes_of(const Node& node, const Expr& integers);

/// A part of a fused operator that is an operator of its own.
struct Step {
  /// With "domain::" before it outside the default domain.
  std::string op_type;
  std::vector<Expr> inputs;
  /// Its attributes are these floats, and those that it shares by name with the node, if `shares_attributes`.
  std::map<std::string, float> reals = {};
  bool shares_attributes = false;
  int outputs = 1;
};
/// Converts the step as a node of the newest settled opset would be, into `b`.
std::vector<Expr> convert_step(const Node& node, Builder& b, const Step& step);
inline Expr convert_step(const Node& node, const Step& step) { return convert_step(node, node.builder(), step).at(0); }

}  // namespace kiln::onnx_frontend
