#pragma once

#include "ir/builder.h"

namespace kiln {

/// The queries that give 0, where a softmax would give NaN.
enum class ZeroedRows : uint8_t {
  kNone,
  kEmpty,      ///< Those whose scores are all -infinity.
  kUndefined,  ///< Also those with a score of NaN or +infinity.
};
KILN_ENUM_NAMES(ZeroedRows, "none", "empty", "undefined")

struct AttentionAttrs : dmlc::Parameter<AttentionAttrs> {
  double scale = 1, softcap = 0;
  /// Beside a bias as low as the default, float32 loses any score under 3e22, so it might as well be added.
  static constexpr double kOverwhelming = -1e30;
  double floor = kOverwhelming;
  ZeroedRows zeroes = ZeroedRows::kNone;
  bool levels = false;
  DMLC_DECLARE_PARAMETER(AttentionAttrs) {
    DMLC_DECLARE_FIELD(scale).set_default(1).describe("Multiplies the product of a query and a key.");
    DMLC_DECLARE_FIELD(softcap).set_default(0).describe("Unless 0, a score s becomes softcap * tanh(s / softcap).");
    DMLC_DECLARE_FIELD(floor).set_default(kOverwhelming).describe("A bias this low replaces the score.");
    DMLC_DECLARE_FIELD(zeroes).set_default(ZeroedRows::kNone).describe("The queries that give 0 rather than NaN.");
    DMLC_DECLARE_FIELD(levels).set_default(false).describe(
        "Whether a negative `first` makes all of a query's scores 0.");
  }
};

/// A call of `attention`, with a name for each operand. The last four may be null.
struct AttentionCall {
  /// The operands' positions. A sink comes last, with or without a bias.
  enum Operand : uint8_t { kQuery, kKey, kValue, kFirst, kEnd, kBias };

  /// [batch, heads, queries, size], [batch, key heads, keys, size] and [batch, key heads, keys, value size].
  /// Beside a float32 query, the last two may be float16 or bfloat16.
  Expr query, key, value;
  /// i64 [batch, queries]: each query sees the keys from `first` up to, and without, `end`.
  Expr first, end;
  /// [batch, heads, keys, queries], with the queries last because a kernel has them across its lanes.
  /// Any axis of this, `first` and `end` may be 1.
  Expr bias;
  /// [heads]: one more score in each softmax, for a key whose value is 0.
  Expr sink;
  AttentionAttrs attrs;

  static AttentionCall of(const Binding& call);

  /// How many heads of queries share one of keys.
  [[nodiscard]] Dim heads_in_group() const {
    return query.dim(1) == key.dim(1) ? 1 : floor_div(query.dim(1), key.dim(1));
  }
};

namespace op {

/// [batch, heads, queries, value size]
Expr attention(Builder& b, const AttentionCall& call);

}  // namespace op
}  // namespace kiln
