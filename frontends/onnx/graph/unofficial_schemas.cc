// The operators that ONNX Runtime adds to the default domain. Most are the experimental ones that ONNX dropped in 2019,
// which models converted from Core ML and Caffe still have. Its optimiser writes the layer norms and the copies.
#include "frontends/onnx/graph/schemas.h"

namespace kiln::onnx_frontend {
namespace {

using pb::OpSchema;
constexpr auto kInt = pb::AttributeProto::INT;
constexpr auto kInts = pb::AttributeProto::INTS;
constexpr auto kFloat = pb::AttributeProto::FLOAT;
constexpr auto kFloats = pb::AttributeProto::FLOATS;

struct Attribute {
  const char* name;
  pb::AttributeProto::AttributeType type;
  bool is_required = false;
};
constexpr bool kRequired = true;

const std::vector<std::string>& floats() { return OpSchema::all_float_types_ir4(); }

/// An operator from X to Y, of one type.
OpSchema unary(const char* name, const std::vector<Attribute>& attributes,
               const std::vector<std::string>& types = floats()) {
  OpSchema schema;
  schema.SetName(name).SinceVersion(1).Input(0, "X", "", "T").Output(0, "Y", "", "T").TypeConstraint("T", types, "");
  for (const Attribute& each : attributes)
    schema.Attr(std::string(each.name), std::string(), each.type, each.is_required);
  return schema;
}

OpSchema dynamic_slice() {
  return unary("DynamicSlice", {}, OpSchema::all_tensor_types_ir4())
      .Input(1, "starts", "", "Tind")
      .Input(2, "ends", "", "Tind")
      .Input(3, "axes", "", "Tind", OpSchema::Optional)
      .TypeConstraint("Tind", {"tensor(int32)", "tensor(int64)"}, "");
}

/// The result has the scale's type, which may differ from the input's.
OpSchema scaled_normalization(const char* name) {
  return unary(name, {{"axis", kInt}, {"epsilon", kFloat}, {"stash_type", kInt}})
      .Input(1, "Scale", "", "V")
      .Output(0, "Y", "", "V")
      .TypeConstraint("V", floats(), "")
      .TypeConstraint("U", floats(), "");
}

}  // namespace

const std::vector<OpSchema>& unofficial_schemas() {
  static const std::vector<OpSchema> schemas = {
      unary("Affine", {{"alpha", kFloat}, {"beta", kFloat}}),
      unary("Crop", {{"border", kInts, kRequired}, {"scale", kInts}}),
      dynamic_slice(),
      unary("ImageScaler", {{"scale", kFloat}, {"bias", kFloats}}),
      scaled_normalization("LayerNormalization")
          .Input(2, "B", "", "V", OpSchema::Optional)
          .Output(1, "Mean", "", "U", OpSchema::Optional)
          .Output(2, "InvStdDev", "", "U", OpSchema::Optional),
      unary("MeanVarianceNormalization", {{"across_channels", kInt}, {"normalize_variance", kInt}}),
      unary("MemcpyFromHost", {}, OpSchema::all_tensor_types_ir4()),
      unary("MemcpyToHost", {}, OpSchema::all_tensor_types_ir4()),
      unary("ParametricSoftplus", {{"alpha", kFloat, kRequired}, {"beta", kFloat, kRequired}}),
      unary("Scale", {{"scale", kFloat}}),
      unary("ScaledTanh", {{"alpha", kFloat, kRequired}, {"beta", kFloat, kRequired}}),
      scaled_normalization("SimplifiedLayerNormalization").Output(1, "InvStdDev", "", "U", OpSchema::Optional),
      unary("ThresholdedRelu", {{"alpha", kFloat}}),
  };
  return schemas;
}

}  // namespace kiln::onnx_frontend
