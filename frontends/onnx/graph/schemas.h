#pragma once

#include <onnx/defs/schema.h>

#include <string>
#include <string_view>
#include <vector>

#include "frontends/onnx/file/proto.h"

namespace kiln::onnx_frontend {

/// The newest version of the default domain.
int newest_opset();
/// The operators of the default domain, sorted.
std::vector<std::string> schema_names();
/// The opsets in which an operator was added or changed, ascending; empty if ONNX does not define it.
std::vector<int> schema_versions(std::string_view op_type);
/// The operator's definition in `opset`, or null. A schema is built when it is first asked for.
const pb::OpSchema* find_schema(std::string_view op_type, int opset);
/// Whether ONNX defines the operator in terms of others.
inline bool has_function(const pb::OpSchema& schema) {
  return schema.HasFunction() || schema.HasContextDependentFunction();
}

}  // namespace kiln::onnx_frontend
