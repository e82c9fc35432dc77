#pragma once
// A short way to write the schemas of operators outside the default domain.

#include "frontends/onnx/graph/schemas.h"

namespace kiln::onnx_frontend {

/// Each list has words of the form `name:type`. A final `?` marks one that may be left out, and `*` one that repeats.
/// Inputs and outputs whose types have the same name must have the same element type.
struct Form {
  const char* name;
  const char* inputs;
  const char* outputs;
  std::string attributes = {};
};

pb::OpSchema schema_of(std::string_view domain, const Form& form);

inline constexpr std::string_view kMlDomain = "ai.onnx.ml";
/// As microsoft_schemas.
std::map<std::string, std::function<pb::OpSchema()>> ml_schemas();

}  // namespace kiln::onnx_frontend
