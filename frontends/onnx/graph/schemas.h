#pragma once

#include <onnx/defs/schema.h>

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "frontends/onnx/file/proto.h"

namespace kiln::onnx_frontend {

/// The newest version of the default domain.
int newest_opset();
/// A model may import an opset this far past the newest, about a year of ONNX's releases. Its nodes must fit the
/// definitions that are known, which shows up the attributes, inputs and types that a later version adds.
inline constexpr int kOpsetsAhead = 3;
/// Past the newest opset, only operators that ONNX has had since this one are taken. It is the young ones that get
/// redefined under the same attributes, as GroupNormalization, DFT and Attention were.
inline constexpr int kSettledOpset = 22;
/// The operators that have a schema, sorted. Here a name outside the default domain has "domain::" before it.
std::vector<std::string> schema_names();
/// The opsets in which an operator was added or changed, ascending; empty if it has no schema.
std::vector<int> schema_versions(std::string_view op_type);
/// The operator's definition in `opset`, or null. A schema is built when it is first asked for.
const pb::OpSchema* find_schema(std::string_view op_type, int opset);
/// The operators that ONNX Runtime runs in the default domain although ONNX has dropped them, never had them, or added
/// them only later. Each holds from opset 1 until ONNX's own definition, if there is one.
const std::vector<pb::OpSchema>& unofficial_schemas();
inline constexpr std::string_view kMicrosoftDomain = "com.microsoft";
/// What builds the schema of each operator of that domain that has a converter, by its name with the domain.
std::map<std::string, std::function<pb::OpSchema()>> microsoft_schemas();
/// Whether ONNX defines the operator in terms of others.
inline bool has_function(const pb::OpSchema& schema) {
  return schema.HasFunction() || schema.HasContextDependentFunction();
}

}  // namespace kiln::onnx_frontend
