#pragma once

#include "ir/ops/attention.h"

namespace kiln::compose {

/// softmax(cap(scale * query . key) + mask) . value, over the keys that each query sees. A null Expr is left out.
struct Attention {
  /// [batch, heads, queries, size]
  Expr query;
  /// [batch, key heads, keys, size] and [batch, key heads, keys, value size]. The key heads divide the heads, and
  /// neighbouring heads share one.
  Expr key, value;
  double scale = 1;
  /// Unless it is 0, a score s becomes softcap * tanh(s / softcap), before the mask.
  double softcap = 0;
  /// A query sees the keys from `first_key` up to, and without, `end_key`. Each holds integers that broadcast to
  /// [batch, queries], and may lie outside the keys. Causality, windows and the lengths of sequences belong here rather
  /// than in the mask, since they then take no memory.
  Expr first_key, end_key;
  /// Broadcasts to [batch, heads, queries, keys]. Floats are added to the scores, and a false hides a key.
  Expr mask;
  /// [heads]: one more score in each softmax, for a key whose value is 0.
  Expr sink;
  /// Whether a query whose scores are all -infinity gives 0, rather than NaN.
  bool zeroes_empty_rows = false;
};

/// [batch, heads, queries, value size]
Expr attend(Builder& b, const Attention& attention);

enum class Scores : uint8_t { kScaled, kCapped, kMasked, kProbabilities };
/// [batch, heads, queries, keys], as they are after that step. Unlike `attend`, this stores all of them.
Expr attention_scores(Builder& b, const Attention& attention, Scores step);

/// The same as the call, in matrix products and a softmax.
Expr spell_out(Builder& b, const AttentionCall& call);

/// [batch, sequence, heads * size] as [batch, heads, sequence, size], and back.
Expr split_heads(Builder& b, const Expr& x, int64_t heads);
Expr join_heads(Builder& b, const Expr& x);

}  // namespace kiln::compose
