#pragma once

#include <map>
#include <string>
#include <tuple>

#include "frontends/onnx/converter.h"
#include "frontends/onnx/graph/plan.h"
#include "frontends/onnx/import.h"

namespace kiln_onnx {
class OpSchema;
}

namespace kiln::onnx_frontend {

/// The version of each domain that a model or a function imports.
class Opsets {
 public:
  using Imports = google::protobuf::RepeatedPtrField<pb::OperatorSetIdProto>;

  /// These opsets, overridden by `imports`. Throws if the default domain's is not known.
  [[nodiscard]] Opsets with(const Imports& imports) const;
  [[nodiscard]] Opsets with_default(int version) const;
  /// 0 if the domain is not imported.
  [[nodiscard]] int version(std::string_view domain) const;

 private:
  std::map<std::string_view, int> versions_;
};

/// How a node is imported: by a plugin, a function of the model, a converter or the function in its schema, whichever
/// comes first.
struct Implementation {
  const pb::FunctionProto* function = nullptr;
  const Converter* converter = nullptr;
  const pb::OpSchema* schema = nullptr;
  /// Why there is no way, if there is none.
  std::string obstacle;
};

/// The operators that the nodes of one model can call.
class Operators {
 public:
  Operators(const pb::ModelProto& model, ConverterTable plugins);

  [[nodiscard]] const Opsets& opsets() const { return opsets_; }
  [[nodiscard]] Implementation find(const pb::NodeProto& node, const Opsets& opsets) const;
  [[nodiscard]] Implementation find_without_plugins(const pb::NodeProto& node, const Opsets& opsets) const;

 private:
  ConverterTable plugins_;
  Opsets opsets_;
  /// By domain, name and overload.
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const pb::FunctionProto*> functions_;
};

/// Throws one Error that lists every unsupported operator of `plan`, its subgraphs and the functions that they call.
/// Also refuses recursive functions, and a model that would expand past the limits.
void check_operators(const Plan& plan, const Operators& operators, Planner& planner);

Error too_many_nodes();

}  // namespace kiln::onnx_frontend
