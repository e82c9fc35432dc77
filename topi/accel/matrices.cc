#include "topi/accel/matrices.h"

#include <algorithm>
#include <bit>

#include "ir/ops/linear.h"
#include "topi/accel/accept.h"

namespace kiln::topi {
namespace {

/// The same for every CPU, so that an accelerator and its simulator sum in the same order.
constexpr int64_t kMostLanes = 16;

int64_t lanes_for(const Dim& channels) {
  if (!channels.is_static()) return kMostLanes;
  const int64_t count = channels.value();
  if (count < kMostLanes) return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
  return count % kMostLanes == 0 ? kMostLanes : kMostLanes / 2;
}

}  // namespace

Matrices::Matrices(FusedCall& call)
    : call_(call), pipeline_(call.pipeline()), is_conv_(described_name(call.head()) == "conv") {
  const Binding& head = call.head();
  const Shape& result = head.result().shape();
  const Expr& w = head.args[1];
  const auto first_row_axis = is_conv_ || w.rank() == 2 ? result.begin() : result.end() - 2;
  batch_shape_ = {result.begin(), first_row_axis};
  row_shape_ = {first_row_axis, result.end() - 1};
  if (is_conv_) window_ = {w.shape().begin() + 2, w.shape().end()};
  channels_ = w.dim(is_conv_ ? 1 : -2);
  taps_ = volume(window_).value();
  if (head.args.size() > 2) zero_point_ = call.operand(2)({});

  batch = volume(batch_shape_);
  rows = volume(row_shape_);
  columns = result.back();
  lanes = lanes_for(channels_);
  depth = ceil_div(channels_, lanes) * lanes * taps_;
}

bool Matrices::has_weights() const { return call_.head().args[1].is_constant() && batch_shape_.empty(); }

Matrices::Summand<Value, Value> Matrices::term(const Value& k) const {
  const auto width = static_cast<int>(lanes), taps = static_cast<int>(taps_);
  const Value count = pipeline_.index(channels_), vectors = pipeline_.index(ceil_div(channels_, lanes));
  const Value tap = taps == 1 ? Value(0) : k / width / vectors;
  const Value first = (taps == 1 ? k / width : k / width % vectors) * width;
  const Value channel =
      shifts() ? Halide::min(first, count - width) + k % width : Halide::min(first + k % width, count - 1);
  Value is_real = taps == 1 ? first < count : tap < taps;
  if (!floor_mod(channels_, lanes).is(0))
    is_real = is_real && (shifts() ? channel >= first : first + k % width < count);
  return {Halide::min(tap, taps - 1), channel, is_real};
}

Matrices::Summand<int64_t, bool> Matrices::term(int64_t k) const {
  const int64_t count = channels_.value(), padded = depth.value() / taps_;
  const int64_t tap = k / padded, first = k % padded / lanes * lanes;
  const int64_t channel = (shifts() ? std::min(first, count - lanes) : first) + k % lanes;
  return {tap, channel, tap < taps_ && channel >= first && channel < count};
}

Indices Matrices::position(const Value& in_batch, const Value& row, const Value& last, bool rows_merge) const {
  // An axis of size 1 has no stride, so an operand broadcasts by itself.
  Indices at = merged_position(pipeline_, batch_shape_, in_batch, false);
  std::ranges::copy(merged_position(pipeline_, row_shape_, row, rows_merge), std::back_inserter(at));
  at.push_back(last);
  return at;
}

Value Matrices::left(const Value& in_batch, const Value& row, const Value& k) const {
  const Tensor x = call_.operand(0);
  auto [tap, channel, is_real] = term(k);
  Indices at = position(in_batch, row, channel, false);
  const Indices taps = merged_position(pipeline_, window_, tap, false);
  for (size_t axis = 0; axis < window_.size(); ++axis) {
    const auto& attrs = call_.head().attrs.as<ConvAttrs>();
    Value& place = at[axis + 1];
    place = place * pipeline_.index(attrs.strides[axis]) + taps[axis] * pipeline_.index(attrs.dilations[axis]) -
            pipeline_.index(attrs.before[axis]);
    if (attrs.before[axis].is(0) && attrs.after[axis].is(0)) continue;
    const Value size = pipeline_.index(x.dim(static_cast<int64_t>(axis) + 1));
    is_real = is_real && place >= 0 && place < size;
    place = Halide::max(Halide::min(place, size - 1), 0);
  }
  const Value element = x(at);
  return Halide::select(is_real, element, zero_point_.defined() ? zero_point_ : Halide::cast(element.type(), 0));
}

Value Matrices::right(const Value& in_batch, const Value& k, const Value& column) const {
  const auto [tap, channel, is_real] = term(k);
  Indices at = is_conv_ ? merged_position(pipeline_, window_, tap, false)
                        : merged_position(pipeline_, batch_shape_, in_batch, false);
  if (is_conv_) {
    at.insert(at.begin(), {column, channel});
  } else {
    at.insert(at.end(), {channel, column});
  }
  const Value element = call_.operand(1)(at);
  return Halide::select(is_real, element, Halide::cast(element.type(), 0));
}

Ints Matrices::weight_offsets(int64_t count) const {
  Ints offsets(count);
  for (int64_t k = 0; k < count; ++k) {
    const auto [tap, channel, is_real] = term(k);
    offsets[k] = !is_real ? -1 : is_conv_ ? channel * taps_ + tap : channel * columns.value();
  }
  return offsets;
}

int64_t Matrices::weight_column_stride() const { return is_conv_ ? channels_.value() * taps_ : 1; }

Indices Matrices::result_position(const Value& in_batch, const Value& row, const Value& column) const {
  const bool rows_merge = batch_shape_.empty() && call_.axes_merge(0, static_cast<int>(row_shape_.size()) - 1);
  return position(in_batch, row, column, rows_merge);
}

}  // namespace kiln::topi
