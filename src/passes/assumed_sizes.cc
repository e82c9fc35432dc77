#include "passes/assumed_sizes.h"

#include <algorithm>

#include "ir/state.h"
#include "support/diagnostic.h"

namespace kiln {
namespace {

constexpr int64_t kAssumedSize = 224;

int64_t within(const Dim& symbol, int64_t value) {
  return std::clamp(value, symbol.lower_bound(), symbol.upper_bound());
}

}  // namespace

AssumedSizes::AssumedSizes(const Function& function) {
  for (const Expr& input : function.params) {
    for (int axis = 0; axis < input.rank(); ++axis) {
      const Dim& size = input.dim(axis);
      if (size.kind() == Dim::Kind::kSymbol) of_inputs.emplace(size.name(), within(size, axis == 0 ? 1 : kAssumedSize));
    }
  }
}

int64_t AssumedSizes::operator()(const Dim& size) const {
  const auto value_of = [&](const Dim& symbol) -> std::optional<Dim> {
    const auto found = of_inputs.find(symbol.name());
    return found != of_inputs.end() ? found->second : within(symbol, 1);
  };
  try {
    return std::max<int64_t>(in_plain_run(size).substitute(value_of).value_or(0), 0);
  } catch (const Error&) {
    return Dim::kMaxExtent;
  }
}

int64_t AssumedSizes::bytes(const Expr& value) const {
  return std::min((*this)(volume(value.shape())), Dim::kMaxExtent) * byte_size(value.dtype());
}

}  // namespace kiln
