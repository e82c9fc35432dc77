#include "codegen/signature.h"

#include <algorithm>
#include <ranges>

namespace kiln {
namespace {

TensorType common_type(const std::vector<TensorType>& types, size_t output) {
  TensorType common = std::ranges::max(types, {}, &TensorType::rank);
  for (int axis = 0; axis < common.rank(); ++axis) {
    Dim& size = common.shape[axis];
    const auto agrees = [&](const TensorType& type) {
      return type.rank() == common.rank() && type.shape[axis] == size;
    };
    if (size.is_static() && !std::ranges::all_of(types, agrees))
      size = Dim::symbol(fmt::format("output{}_dim{}", output, axis));
  }
  return common;
}

}  // namespace

Signature signature_of(const LibrarySpec& spec) {
  auto usual = spec.versions.end() - 1;
  while (usual->is_alternative) --usual;
  Signature signature;
  for (const Expr& param : usual->code.function.params) signature.inputs.push_back(param.type());
  for (size_t output = 0; output < usual->code.function.results.size(); ++output) {
    std::vector<TensorType> types;
    for (const Version& version : std::ranges::subrange(usual, spec.versions.end()))
      types.push_back(in_plain_run(version.code.function.results[output].type()));
    signature.outputs.push_back(common_type(types, output));
  }
  return signature;
}

}  // namespace kiln
