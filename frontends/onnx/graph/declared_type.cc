#include "frontends/onnx/graph/importer.h"

namespace kiln::onnx_frontend {

const pb::TypeProto::Tensor& innermost_tensor(const pb::TypeProto& type) {
  const pb::TypeProto& held = type.has_optional_type() ? type.optional_type().elem_type() : type;
  return (held.has_sequence_type() ? held.sequence_type().elem_type() : held).tensor_type();
}

Form declared_form(const pb::TypeProto& type) {
  const pb::TypeProto& held = type.has_optional_type() ? type.optional_type().elem_type() : type;
  const pb::TypeProto& item = held.has_sequence_type() ? held.sequence_type().elem_type() : held;
  if (item.value_case() == pb::TypeProto::VALUE_NOT_SET) {
    throw error("no type is declared").help("declare its element type and shape, and export again");
  }
  if (!item.has_tensor_type()) {
    throw error("maps, sparse tensors and nested sequences are not supported as values")
        .help("use a tensor or a sequence of tensors, or cut the graph with --inputs");
  }
  const pb::TypeProto::Tensor& tensor = item.tensor_type();
  Form form{type.has_optional_type(),
            held.has_sequence_type(),
            to_dtype(tensor.elem_type()),
            {tensor.has_shape() ? Outline::Kind::kRanked : Outline::Kind::kAnyRank}};
  if (tensor.shape().dim_size() > kMaxRank) {
    throw error("rank {} is past the limit of {}", tensor.shape().dim_size(), kMaxRank).help("merge some of its axes");
  }
  for (const auto& dim : tensor.shape().dim()) {
    const bool is_fixed = dim.has_dim_value() && dim.dim_value() >= 0;
    form.outline.axes.push_back(is_fixed ? std::optional<Dim>(dim.dim_value()) : std::nullopt);
  }
  return form;
}

const pb::TypeProto* find_declared_type(const pb::GraphProto& graph, std::string_view name) {
  for (const auto* list : {&graph.input(), &graph.output(), &graph.value_info()}) {
    for (const pb::ValueInfoProto& value : *list) {
      if (value.name() == name) return &value.type();
    }
  }
  return nullptr;
}

}  // namespace kiln::onnx_frontend
