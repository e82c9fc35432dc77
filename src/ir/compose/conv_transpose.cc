// With stride s, the outputs whose position is r modulo s read only the taps r, r + s, r + 2s... So a transposed
// convolution is s ordinary ones of stride 1, one for each phase r, whose results interleave:
//
//   conv_transpose(x, w)  =>  crop(interleave(conv(x, the phases of w as output channels)))
//
// That multiplies no inserted zeros, and runs on the tuned kernels. With a dilation the phases' windows lie at
// different places, and where the stride does not divide the taps they have different sizes. Then each is a convolution
// of its own, unless the weights are few enough to fill up with zeros.
#include <algorithm>
#include <numeric>

#include "ir/compose/conv.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/movement.h"
#include "ir/ops/track.h"

namespace kiln::compose {
namespace {

bool splits_into_phases(const Window& window) {
  // A stride beyond the kernel leaves phases with no tap, whose filters would be all zeros.
  for (int i = 0; i < window.rank(); ++i) {
    if (window.strides[i] > 4 * window.taps[i].value_or(0)) return false;
  }
  return window.dilations == Ints(window.rank(), 1);
}

bool needs_much_filler(const Expr& w, const Window& window) {
  constexpr int64_t kMostZeros = 1 << 17;
  Dim filled = w.dim(0) * w.dim(1);
  for (int i = 0; i < window.rank(); ++i)
    filled = filled * ceil_div(window.taps[i], window.strides[i]) * window.strides[i];
  return (filled - volume(w.shape())).value() > kMostZeros;
}

/// [C, O / groups, taps...] to [groups * phases * O / groups, C / groups, ceil(taps / stride)...].
Expr phase_filters(Builder& b, const Expr& w, const Window& window, int64_t groups) {
  const int rank = window.rank();
  const Dim group_inputs = floor_div(w.dim(0), groups);
  Shape filler = {0, 0};
  Shape split = {groups, group_inputs, w.dim(1)};
  Shape starts(3, 0);
  Shape steps(3, 1);
  Shape shape = {groups * volume(to_shape(window.strides)) * w.dim(1), group_inputs};
  Ints perm = {0};
  for (int i = 0; i < rank; ++i) {
    const Dim taps = ceil_div(window.taps[i], window.strides[i]);
    filler.push_back(taps * window.strides[i] - window.taps[i]);
    split.insert(split.end(), {taps, window.strides[i]});
    starts.insert(starts.end(), {taps - 1, 0});
    steps.insert(steps.end(), {taps.is(1) ? 1 : -1, 1});
    shape.push_back(taps);
    perm.push_back(4 + 2 * i);
  }
  perm.insert(perm.end(), {2, 1});
  for (int i = 0; i < rank; ++i) perm.push_back(3 + 2 * i);

  const Expr filled = op::pad(b, w, Shape(rank + 2, 0), filler, Expr::scalar(w.dtype(), 0));
  const Expr reversed = op::slice(b, op::reshape(b, filled, split), starts, steps, split);
  return op::reshape(b, op::transpose(b, reversed, perm), shape);
}

Expr phase_bias(Builder& b, const Expr& bias, const Window& window, int64_t groups) {
  const Dim group_outputs = floor_div(bias.dim(0), groups);
  const Shape repeated = {groups, volume(to_shape(window.strides)), group_outputs};
  return op::reshape(b, op::expand(b, op::reshape(b, bias, {groups, 1, group_outputs}), repeated), {volume(repeated)});
}

/// [N, sizes..., groups * phases * outputs] to [N, sizes * strides..., groups * outputs].
Expr interleave_phases(Builder& b, const Expr& y, const Ints& strides, int64_t groups, const Dim& outputs) {
  const int rank = static_cast<int>(strides.size());
  if (strides == Ints(rank, 1)) return y;
  Shape split(y.shape().begin(), y.shape().end() - 1);
  if (groups > 1) split.emplace_back(groups);
  Ints perm = {0};
  Shape shape = {y.dim(0)};
  for (int i = 0; i < rank; ++i) {
    perm.insert(perm.end(), {i + 1, static_cast<int64_t>(split.size())});
    split.emplace_back(strides[i]);
    shape.push_back(y.dim(i + 1) * strides[i]);
  }
  if (groups > 1) perm.push_back(rank + 1);
  perm.push_back(static_cast<int64_t>(split.size()));
  split.push_back(outputs);
  shape.push_back(groups * outputs);
  return op::reshape(b, op::transpose(b, op::reshape(b, y, split), perm), shape);
}

Dim result_size(Builder& b, const Expr& x, const Window& window, int axis) {
  const Dim cut = window.before[axis] + window.after[axis];
  const Dim whole = (x.dim(axis + 1) - 1) * window.strides[axis] + window.span(axis);
  b.require(less_equal(cut, whole), "the pads cut {} from a result of size {}", {cut, whole},
            "give a larger input, or smaller pads");
  return whole - cut;
}

/// The outputs whose position along each axis is `phase` modulo the stride, `counts` of them.
Expr convolve_one_phase(Builder& b, const Expr& x, const Expr& w, const Window& window, int64_t groups,
                        const Ints& phase, const Shape& counts) {
  const int rank = window.rank();
  Window sliding = {{}, Ints(rank, 1), {}, Shape(rank, 0), Shape(rank, 0)};
  Shape starts(2, 0), steps(2, 1), sizes = {w.dim(0), w.dim(1)}, before(rank + 2, 0), after(rank + 2, 0);
  for (int i = 0; i < rank; ++i) {
    const int64_t stride = window.strides[i], dilation = window.dilations[i];
    const int64_t offset = phase[i] + window.before[i].value(), period = stride / std::gcd(stride, dilation);
    int64_t last = window.taps[i].value() - 1;
    while (last >= 0 && (last * dilation - offset) % stride != 0) --last;
    if (last < 0) {
      Shape shape = counts;
      shape.insert(shape.begin(), x.dim(0));
      shape.push_back(groups * w.dim(1));
      return op::zeros(b, {x.dtype(), shape});
    }
    starts.emplace_back(last % period);
    steps.emplace_back(period);
    sizes.push_back(sliding.taps.emplace_back(last / period + 1));
    sliding.dilations.push_back(period * dilation / stride);
    before[i + 1] = (last * dilation - offset) / stride;
    after[i + 1] = counts[i] - x.dim(i + 1) - before[i + 1] + sliding.span(i) - 1;
  }
  const Expr filters = phase_filters(b, op::slice(b, w, starts, steps, sizes), sliding, groups);
  return convolve_image(b, op::pad(b, x, before, after, Expr::scalar(x.dtype(), 0)), filters, sliding, groups);
}

Expr convolve_each_phase(Builder& b, const Expr& x, const Expr& w, const Expr& bias, const Window& window,
                         int64_t groups) {
  const int rank = window.rank();
  Shape sizes = {x.dim(0)}, counts;
  for (int i = 0; i < rank; ++i) {
    sizes.push_back(result_size(b, x, window, i));
    const Dim beyond = window.span(i) - window.before[i] - window.after[i] - window.strides[i];
    counts.push_back(x.dim(i + 1) + max(ceil_div(beyond, window.strides[i]), 0));
  }
  sizes.push_back(groups * w.dim(1));
  std::vector<Expr> phases;
  for_each_position(window.strides, [&](const Ints& phase) {
    const Expr y = convolve_one_phase(b, x, w, window, groups, phase, counts);
    phases.push_back(bias ? op::add(b, y, bias) : y);
  });
  const Expr whole = interleave_phases(b, op::concat(b, phases, rank + 1), window.strides, 1, sizes.back());
  return op::slice(b, whole, Shape(rank + 2, 0), Shape(rank + 2, 1), sizes);
}

Expr convolve_by_phases(Builder& b, const Expr& x, const Expr& w, const Expr& bias, const Window& window,
                        int64_t groups) {
  const int rank = window.rank();
  const Expr filters = phase_filters(b, w, window, groups);
  Window sliding = {spatial_sizes(filters), Ints(rank, 1), Ints(rank, 1), {}, {}};
  Shape starts = {0};
  Shape sizes = {x.dim(0)};
  for (int i = 0; i < rank; ++i) {
    const int64_t stride = window.strides[i];
    sizes.push_back(result_size(b, x, window, i));
    // Windows whose phases would all be cut are not computed.
    const Dim skipped = min(floor_div(window.before[i], stride), sliding.taps[i] - 1);
    sliding.before.push_back(sliding.taps[i] - 1 - skipped);
    sliding.after.push_back(max(ceil_div(window.taps[i] - window.after[i], stride) - 1, 0));
    starts.push_back(window.before[i] - skipped * stride);
  }
  starts.emplace_back(0);
  sizes.push_back(groups * w.dim(1));

  const bool pointwise = groups == 1 && sliding.taps == Shape(rank, 1) && sliding.after == Shape(rank, 0);
  Expr y = pointwise
               ? op::matmul(b, x, op::transpose(b, op::reshape(b, filters, {filters.dim(0), filters.dim(1)}), {1, 0}))
               : convolve_image(b, x, filters, sliding, groups);
  if (bias) y = op::add(b, y, phase_bias(b, bias, window, groups));
  return op::slice(b, interleave_phases(b, y, window.strides, groups, w.dim(1)), starts, Shape(rank + 2, 1), sizes);
}

}  // namespace

Expr convolve_image_transposed(Builder& b, const Expr& image, const Expr& w, const Expr& bias, const Window& window,
                               int64_t groups) {
  const bool is_known =
      2 * window.rank() + 3 <= kMaxRank && is_static(w.shape()) && is_static(window.before) && is_static(window.after);
  constexpr int64_t kMostPhases = 16;
  const bool has_few_phases = is_known && std::ranges::max(window.strides) <= kMostPhases &&
                              volume(to_shape(window.strides)).value() <= kMostPhases;
  if (is_known && splits_into_phases(window) && !(has_few_phases && needs_much_filler(w, window)))
    return convolve_by_phases(b, image, w, bias, window, groups);
  if (has_few_phases) return convolve_each_phase(b, image, w, bias, window, groups);
  const Expr y = b.call("conv_transpose", {image, w}, conv_attrs(window, groups));
  return bias ? op::add(b, y, bias) : y;
}

}  // namespace kiln::compose
