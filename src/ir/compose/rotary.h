#pragma once

#include "ir/builder.h"

namespace kiln::compose {

/// The angles of rotary position embeddings, as tensors of one type that broadcast to [batch, sequence, pairs].
struct Rotation {
  Expr cos, sin;
  /// Whether a pair is two neighbours. Otherwise its elements are `pairs` apart.
  bool interleaved = false;
};

/// Turns the first `pairs` pairs of each head of `x`, which is [batch, sequence, heads, size], and keeps the rest.
Expr rotate(Builder& b, const Expr& x, const Rotation& rotation);

}  // namespace kiln::compose
