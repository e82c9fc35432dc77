#include "frontends/onnx/reference.h"

#include <algorithm>
#include <set>

#include "frontends/onnx/converter.h"
#include "frontends/onnx/graph/schemas.h"
#include "frontends/onnx/model_limits.h"
#include "ir/element_limit.h"

namespace kiln::onnx_frontend {
namespace {

struct TypeGroup {
  std::string_view name;
  std::vector<DType> members;
};

const std::vector<TypeGroup>& type_groups() {
  using enum DType;
  static const std::vector<TypeGroup> groups = {
      {"floats", {kF16, kBF16, kF32, kF64}},       {"signed", {kI8, kI16, kI32, kI64}},
      {"unsigned", {kU8, kU16, kU32, kU64}},       {"float8", {kF8E4M3FN, kF8E4M3FNUZ, kF8E5M2, kF8E5M2FNUZ}},
      {"sub-byte", {kF4E2M1, kI4, kU4, kI2, kU2}},
  };
  return groups;
}

/// The element types of the first input, or of the first output if there is no input.
std::string describe_types(const pb::OpSchema& schema) {
  const auto& formal = schema.inputs().empty() ? schema.outputs().front() : schema.inputs().front();
  std::set<DType> types;
  for (const std::string* name : formal.GetTypes()) {
    const pb::TypeProto* type = &pb::Utils::DataTypeUtils::ToTypeProto(name);
    if (type->has_optional_type()) type = &type->optional_type().elem_type();
    if (type->has_sequence_type()) type = &type->sequence_type().elem_type();
    if (const std::optional<DType> dtype = dtype_from_code(type->tensor_type().elem_type())) types.insert(*dtype);
  }
  std::vector<std::string> words;
  for (const TypeGroup& group : type_groups()) {
    if (!std::ranges::all_of(group.members, [&](DType member) { return types.contains(member); })) continue;
    words.emplace_back(group.name);
    for (const DType member : group.members) types.erase(member);
  }
  for (const DType dtype : types) words.push_back(to_string(dtype));
  return fmt::format("{}", fmt::join(words, ", "));
}

/// One row, for the versions of the operator from `first_opset` on.
std::string describe_operator(const std::string& name, int first_opset, const std::string& limits) {
  std::set<int> opsets;
  std::set<std::string> attributes;
  std::string types;
  for (const int version : schema_versions(name)) opsets.insert(std::max(version, first_opset));
  for (const int opset : opsets) {
    const pb::OpSchema& schema = *find_schema(name, opset);
    for (const auto& entry : schema.attributes()) attributes.insert("`" + entry.first + "`");
    types = describe_types(schema);
  }
  return fmt::format("| {} | {} | {} | {} | {} |\n", name, fmt::join(opsets, ", "), types, fmt::join(attributes, ", "),
                     limits);
}

/// The first opset from which ONNX defines the operator as a function.
std::optional<int> first_function_opset(const std::string& name) {
  for (const int version : schema_versions(name)) {
    if (has_function(*find_schema(name, version))) return version;
  }
  return std::nullopt;
}

std::string introduction() {
  std::string groups;
  for (const TypeGroup& group : type_groups()) {
    groups += fmt::format("| {} | {} |\n", group.name, fmt::join(group.members, ", "));
  }
  std::vector<std::string> unofficial;
  for (const pb::OpSchema& schema : unofficial_schemas()) unofficial.push_back(schema.Name());
  return fmt::format(
      "# ONNX operators\n\n"
      "This page is generated from the converter registry and ONNX's schemas. Do not edit it.\n\n"
      "Opsets 1 to {} are known. *Opsets* lists those in which an operator's supported forms begin; each holds until\n"
      "the next. *Types* are the element types of the first input in the newest form. Strings, complex numbers, maps\n"
      "and float6 are not supported, but for [a classifier's "
      "results](../guide/onnx-runtime.md#scikit-learn-models).\n\n"
      "| Group | Types |\n|---|---|\n{}\n"
      "A model may also import an opset up to {}. Each of its nodes must then be of an operator that opset {} already\n"
      "had, and fit that operator's newest known form, as which it is read.\n\n"
      "These are read as ONNX Runtime reads them, in the opsets in which ONNX does not define them:\n{}.\n\n"
      "## Limits on a model\n\n"
      "| What | Limit |\n|---|---|\n"
      "| Bytes in the `.onnx` file, not counting external data | {} |\n"
      "| Nodes, once functions are expanded | {} |\n"
      "| Depth of subgraphs and function calls | {} |\n"
      "| Rank of a tensor | {} |\n"
      "| Elements in one tensor | {} |\n"
      "| Bytes of a sparse initializer, once it is dense | {} |\n",
      newest_opset(), groups, newest_opset() + kOpsetsAhead, kSettledOpset, fmt::join(unofficial, ", "),
      with_separators(kMaxFileBytes), with_separators(kMaxNodes), kMaxNesting, kMaxRank, with_separators(kMaxElements),
      with_separators(kMaxSparseBytes));
}

}  // namespace

std::string operator_reference() {
  const std::vector<std::string> standard = schema_names();
  std::set<std::string> names(standard.begin(), standard.end());
  for (const Converter* converter : dmlc::Registry<Converter>::List()) names.insert(converter->name);

  std::string converted;
  std::string expanded;
  std::vector<std::string> missing;
  for (const std::string& name : names) {
    if (const Converter* converter = dmlc::Registry<Converter>::Find(name)) {
      converted += describe_operator(name, converter->first_opset, converter->limit_text);
    } else if (const std::optional<int> opset = first_function_opset(name)) {
      expanded += describe_operator(name, *opset, "");
    } else {
      missing.push_back(name);
    }
  }
  return fmt::format(
      "{0}\n## Operators with a converter\n\n{1}{2}\n"
      "## Operators expanded from ONNX's definition\n\n"
      "These have the limits of the operators that they expand to. Functions that a model defines are expanded too.\n\n"
      "{1}{3}\n## Operators that are not supported\n\n{4}.\n",
      introduction(), "| Operator | Opsets | Types | Attributes | Limits |\n|---|---|---|---|---|\n", converted,
      expanded, fmt::join(missing, ", "));
}

}  // namespace kiln::onnx_frontend
