#pragma once
// The arithmetic on one score or one query, which the reference compute and the variant share.

#include <limits>

#include "ir/ops/attention.h"
#include "topi/math.h"
#include "topi/narrow_float.h"

namespace kiln::topi {

/// As `select`. Halide would try to skip a stage that only one side of that reads, and can fail on the loops here.
inline Value choose(const Value& condition, const Value& if_true, const Value& if_false) {
  return Halide::mux(Halide::cast<int32_t>(condition), {if_false, if_true});
}

/// An element of the keys or the values, in the type of the queries.
inline Value widened(const Tensor& x, const Indices& at) {
  return is_16_bit_float(x.dtype()) ? decode_float(x(at), x.dtype()) : x(at);
}

inline Value hidden_score(const Value& like) { return constant_like(like, -std::numeric_limits<double>::infinity()); }

/// What enters the softmax for a key that the query sees. `bias` may be undefined, and `first` is the operand.
inline Value finished_score(const AttentionAttrs& attrs, Value score, const Value& bias, const Value& first) {
  if (attrs.softcap != 0) {
    score = topi::tanh(score * constant_like(score, 1 / attrs.softcap)) * constant_like(score, attrs.softcap);
  }

  // A bias of NaN replaces the score, with the same effect as adding it.
  if (bias.defined()) score = choose(constant_like(bias, attrs.floor) < bias, score + bias, bias);
  return attrs.levels ? choose(first < 0, constant_like(score, 0), score) : score;
}

/// A maximum that drops a NaN in `score`. That still reaches the result, through the sum.
inline Value higher_score(const Value& so_far, const Value& score) {
  return Halide::select(so_far < score, score, so_far);
}

/// Where a maximum starts. It is finite, so that a hidden score less the maximum is never NaN.
inline Value lowest_score(DType dtype) {
  return dtype == DType::kF32 ? Value(std::numeric_limits<float>::lowest())
                              : Value(std::numeric_limits<double>::lowest());
}

/// Whether a query gives 0, where its exponentials add up to `total`. A sum over no keys at all always does.
inline Value is_zeroed(const AttentionAttrs& attrs, const Value& total, const Value& keys) {
  if (attrs.zeroes == ZeroedRows::kNone) return keys == 0;
  const Value is_empty = total == constant_like(total, 0);
  return attrs.zeroes == ZeroedRows::kEmpty ? is_empty : is_empty || topi::is_nan(total);
}

/// A bound on the keys as an index, from 0 to `keys`.
inline Value key_bound(const Value& bound, const Value& keys) {
  return Halide::cast<int32_t>(Halide::clamp(bound, 0, Halide::cast<int64_t>(keys)));
}

}  // namespace kiln::topi
