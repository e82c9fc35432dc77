#pragma once
// A matrix product or a convolution, seen as result[batch, row, column] = sum over k of left * right.
//
// A convolution's rows are its output pixels, and k runs over the taps of its window and then the channels. Each tap's
// channels are padded to whole vectors, and k to whole tiles, with zeros on both sides.

#include <functional>

#include "topi/variant.h"

namespace kiln::topi {

class Matrices {
 public:
  /// One of the steps of the sum. Where it is not real, it still names an element that exists.
  template <typename Number, typename Truth>
  struct Summand {
    Number tap, channel;
    Truth is_real;
  };

  explicit Matrices(FusedCall& call);

  Dim batch, rows, columns, depth;
  /// How many neighbouring values of k, from a multiple of it, read neighbouring channels.
  int64_t lanes = 1;

  /// Whether `right` is one constant matrix, which can be packed when compiling.
  [[nodiscard]] bool has_weights() const;
  /// For an integer product, the element of the left operand that stands for 0. Otherwise undefined.
  [[nodiscard]] const Value& zero_point() const { return zero_point_; }

  /// `k` may be anything from 0 up.
  [[nodiscard]] Value left(const Value& in_batch, const Value& row, const Value& k) const;
  [[nodiscard]] Value right(const Value& in_batch, const Value& k, const Value& column) const;
  /// For each k below `count`, the position in the weights of the element of column 0, or -1 for a zero.
  [[nodiscard]] Ints weight_offsets(int64_t count) const;
  [[nodiscard]] int64_t weight_column_stride() const;
  [[nodiscard]] Indices result_position(const Value& in_batch, const Value& row, const Value& column) const;

 private:
  [[nodiscard]] Summand<Value, Value> term(const Value& k) const;
  [[nodiscard]] Summand<int64_t, bool> term(int64_t k) const;
  [[nodiscard]] Indices position(const Value& in_batch, const Value& row, const Value& last, bool rows_merge) const;
  /// The last vector of a tap moves back to end at the last channel, so that it is one load.
  [[nodiscard]] bool shifts() const { return channels_.is_static() && channels_.value() >= lanes; }

  FusedCall& call_;
  Pipeline& pipeline_;
  bool is_conv_;
  Shape batch_shape_, row_shape_, window_;
  Dim channels_;
  int64_t taps_ = 1;
  Value zero_point_;
};

}  // namespace kiln::topi
