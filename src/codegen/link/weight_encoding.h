#pragma once
// Takes float32 weights back to the width that the model's file had, where that changes no bit.

#include <optional>
#include <span>

#include "ir/expr.h"
#include "runtime/derivation.h"

namespace kiln {

struct EncodedWeights {
  runtime::Encoding encoding;
  /// Constants, as runtime::Derivation reads them.
  Expr codes, factors;
};

/// The narrowest encoding that is exact, if there is one. Each column may have a scale of its own, as it has after a
/// dequantization, or once a batch norm is folded into it.
std::optional<EncodedWeights> encode_weights(std::span<const float> weights, const runtime::Panels& panels);

}  // namespace kiln
