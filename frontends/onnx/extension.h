#pragma once
// What a plugin's converter needs of the importer, beyond converter.h.

#include <map>
#include <string>
#include <vector>

#include "frontends/onnx/converter.h"

namespace kiln::onnx_frontend {

std::vector<std::string> attribute_names(const Node& node);

/// Converts the node as if there were no plugins. An output that it does not give is null.
std::vector<Expr> convert_standard(const Node& node);

/// A node that a converter gives as a part of its answer.
struct StandardCall {
  /// The operator's schema says which of these is meant. `integers` lacks the numbers that are not whole.
  struct Attribute {
    std::string text;
    std::vector<double> reals;
    std::vector<int64_t> integers;
  };

  /// With "domain::" before it outside the default domain.
  std::string op_type;
  int opset;
  int outputs;
  /// Null where one is left out.
  std::vector<Expr> inputs;
  std::map<std::string, Attribute> attributes;
};

/// Checks and converts it as a node of the model would be without plugins, but at its own opset.
std::vector<Expr> convert_call(const Node& node, const StandardCall& call);

}  // namespace kiln::onnx_frontend
