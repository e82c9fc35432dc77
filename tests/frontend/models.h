#pragma once

#include <gmock/gmock.h>
#include <onnx/defs/parser.h>

#include <algorithm>
#include <string>

#include "fold/evaluate.h"
#include "frontends/onnx/file/proto.h"
#include "frontends/onnx/import.h"

namespace kiln::onnx_frontend {

/// A model from a graph, and any functions after it, in ONNX's text format.
inline pb::ModelProto model_of(const std::string& graph, int opset = 18) {
  const std::string text = fmt::format(R"(<ir_version: 10, opset_import: ["": {}, "local": 1]> {})", opset, graph);
  pb::ModelProto model;
  const auto status = pb::OnnxParser::Parse(model, text.c_str());
  EXPECT_TRUE(status.IsOK()) << status.ErrorMessage();
  return model;
}

inline Module imported(const pb::ModelProto& model, ImportOptions options = {}) {
  options.evaluator = evaluate_constants;
  return import_model(*parse_model(model.SerializeAsString()), options);
}

inline std::string result_type(const Module& module, int index = 0) {
  return to_string(module.main.results.at(index).type());
}

inline auto count_calls(const Function& function, std::string_view op) {
  return std::ranges::count_if(function.bindings, [&](const Binding& binding) { return binding.is(op); });
}

/// The message with which `action` is refused.
template <typename Action>
std::string refusal_of(const Action& action) {
  try {
    action();
  } catch (const Error& fault) {
    EXPECT_TRUE(fault.has_help()) << fault.what();
    return fault.what();
  }
  ADD_FAILURE() << "it was not refused";
  return {};
}

inline std::string refusal(const pb::ModelProto& model, const ImportOptions& options = {}) {
  return refusal_of([&] { imported(model, options); });
}

template <typename... Words>
auto mentions(const Words&... words) {
  return testing::AllOf(testing::HasSubstr(words)...);
}

}  // namespace kiln::onnx_frontend
