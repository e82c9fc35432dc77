#pragma once
// The data that page/*.js draw.

#include <nlohmann/json.hpp>
#include <string_view>

#include "frontends/onnx/import.h"
#include "tools/report/page.h"

namespace kiln::explain {

using Json = nlohmann::json;

extern const std::string_view kPageTemplate;

/// {nodes: [{name, op, inputs, outputs, attributes, origin}], types: [[tensor, type]], weights, inputs, outputs}
Json graph_json(const onnx_frontend::ModelFile& file, const CompileOptions& options);

/// {target, steps: [{name, nodes, depth, seconds, flops}], blocks: [{type, first, last, offset, bytes, kind}],
/// arena, sizes}. Throws Error if the model does not compile.
Json plan_json(const std::filesystem::path& model, const CompileOptions& options, const Profile& profile);

}  // namespace kiln::explain
