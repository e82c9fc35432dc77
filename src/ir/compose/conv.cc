#include "ir/compose/conv.h"

#include "ir/element_limit.h"
#include "ir/ops/checks.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/movement.h"

namespace kiln::compose {
namespace {

/// Keeps the number of calls that one node becomes small.
constexpr int64_t kMostPlanes = 16;

template <typename Items>
Items all_but_first(const Items& items) {
  return Items(items.begin() + 1, items.end());
}

/// A 3D convolution as 2D ones, with the depth as part of the batch. Those run on the tuned kernels.
class PlanarConv {
 public:
  PlanarConv(Builder& b, const Expr& x, const Expr& w, const Window& window, int64_t groups)
      : b_(b),
        x_(x),
        w_(w),
        window_(window),
        groups_(groups),
        planes_(window.taps[0].value()),
        depth_(count_windows(b, x.dim(1), window.before[0] + window.after[0], window.span(0), window.strides[0])) {}

  Expr build() {
    // A register tile wants several vectors of filters, and a sum of some length. Thin layers get those from the
    // kernel's planes, at the price of a tensor so many times as large.
    constexpr int64_t kFewFilters = 32, kFewChannels = 16;
    const int64_t filters = w_.dim(0).value(), channels = w_.dim(1).value();
    const bool may_merge = groups_ == 1 && planes_ > 1 && volume(x_.shape()).value_or(0) <= kMaxElements / planes_ / 2;
    if (may_merge && window_.strides[0] == 1 && filters <= std::min(channels, kFewFilters)) return with_more_filters();
    return may_merge && channels <= kFewChannels ? with_more_channels() : plane_by_plane();
  }

 private:
  Expr convolve(const Expr& volume, const Expr& filters) {
    const Window plane = {all_but_first(window_.taps), all_but_first(window_.strides), all_but_first(window_.dilations),
                          all_but_first(window_.before), all_but_first(window_.after)};
    const Expr images =
        op::reshape(b_, volume, {volume.dim(0) * volume.dim(1), volume.dim(2), volume.dim(3), volume.dim(4)});
    return b_.call("conv", {images, filters}, conv_attrs(plane, groups_));
  }

  Expr as_volume(const Expr& images, const Dim& depth) {
    return op::reshape(b_, images, {x_.dim(0), depth, images.dim(1), images.dim(2), images.dim(3)});
  }

  Expr pad_depth(const Expr& volume, const Dim& before, const Dim& after) {
    return op::pad(b_, volume, {0, before, 0, 0, 0}, {0, after, 0, 0, 0}, Expr::scalar(x_.dtype(), 0));
  }

  /// What each plane of the kernel reads.
  std::vector<Expr> shifted_inputs() {
    const Expr padded = pad_depth(x_, window_.before[0], window_.after[0]);
    std::vector<Expr> inputs;
    inputs.reserve(planes_);
    for (int64_t plane = 0; plane < planes_; ++plane)
      inputs.push_back(op::slice_axis(b_, padded, 1, plane * window_.dilations[0], depth_, window_.strides[0]));
    return inputs;
  }

  Expr plane_by_plane() {
    Expr sum;
    for (int64_t plane = 0; const Expr& input : shifted_inputs()) {
      const Expr term = convolve(input, op::squeeze(b_, op::slice_axis(b_, w_, 2, plane++, 1), 2));
      sum = sum ? op::add(b_, term, sum) : term;
    }
    return as_volume(sum, depth_);
  }

  Expr with_more_channels() {
    const Expr filters =
        op::reshape(b_, op::transpose(b_, w_, {0, 2, 1, 3, 4}), {w_.dim(0), planes_ * w_.dim(1), w_.dim(3), w_.dim(4)});
    return as_volume(convolve(op::concat(b_, shifted_inputs(), 4), filters), depth_);
  }

  Expr with_more_filters() {
    const Expr filters =
        op::reshape(b_, op::transpose(b_, w_, {2, 0, 1, 3, 4}), {planes_ * w_.dim(0), w_.dim(1), w_.dim(3), w_.dim(4)});
    const Expr all = as_volume(convolve(x_, filters), x_.dim(1));
    Expr sum;
    for (int64_t plane = 0; plane < planes_; ++plane) {
      const Overlap overlap(x_.dim(1), depth_, plane * window_.dilations[0] - window_.before[0]);
      const Expr own = op::slice_axis(b_, all, 4, plane * w_.dim(0), w_.dim(0));
      const Expr term =
          pad_depth(op::slice_axis(b_, own, 1, overlap.start, overlap.count), overlap.before, overlap.after);
      sum = sum ? op::add(b_, sum, term) : term;
    }
    return sum;
  }

  Builder& b_;
  const Expr &x_, &w_;
  const Window& window_;
  int64_t groups_, planes_;
  Dim depth_;
};

}  // namespace

Window Window::for_image() const {
  if (rank() != 1) return *this;
  return {{1, taps[0]}, {1, strides[0]}, {1, dilations[0]}, {0, before[0]}, {0, after[0]}};
}

void Window::pad_same(const Shape& sizes, bool more_before) {
  for (int i = 0; i < rank(); ++i) {
    const Dim total = max(floor_div(sizes[i] - 1, strides[i]) * strides[i] + span(i) - sizes[i], 0);
    before[i] = floor_div(more_before ? total + 1 : total, 2);
    // A total of span - 1 gives as many windows as the exact one, and leaves their number a simple expression.
    after[i] = (total.is_static() ? total : span(i) - 1) - before[i];
  }
}

Shape window_counts(Builder& b, const Window& window, const Shape& sizes) {
  Shape counts;
  for (int i = 0; i < window.rank(); ++i) {
    const Dim padding = window.before[i] + window.after[i];
    counts.push_back(count_windows(b, sizes[i], padding, window.span(i), window.strides[i]));
  }
  return counts;
}

Shape spatial_sizes(const Expr& x) {
  if (x.rank() < 3) {
    throw error("the input needs a batch axis, a channel axis and at least one spatial axis, but is {}", x.type())
        .help("add the missing axes, with size 1");
  }
  return {x.shape().begin() + 2, x.shape().end()};
}

Expr with_two_spatial_axes(Builder& b, const Expr& x) { return x.rank() == 3 ? op::unsqueeze(b, x, 2) : x; }

// The unit axis comes and goes on the channels-last side, where it cancels between neighbouring layers.
Expr to_image(Builder& b, const Expr& x) {
  const Expr image = op::to_channels_last(b, x);
  return x.rank() == 3 ? op::unsqueeze(b, image, 1) : image;
}

Expr from_image(Builder& b, const Expr& image, int rank) {
  return op::to_channels_first(b, rank == 3 ? op::squeeze(b, image, 1) : image);
}

ConvAttrs conv_attrs(const Window& window, int64_t groups) {
  ConvAttrs attrs;
  attrs.strides = window.strides;
  attrs.dilations = window.dilations;
  attrs.before = window.before;
  attrs.after = window.after;
  attrs.groups = groups;
  return attrs;
}

Expr convolve_image(Builder& b, const Expr& image, const Expr& w, const Window& window, int64_t groups) {
  if (window.rank() == 3 && w.dtype() == DType::kF32 && is_static(w.shape()) && w.dim(2).value() <= kMostPlanes) {
    return PlanarConv(b, image, w, window, groups).build();
  }
  return b.call("conv", {image, w}, conv_attrs(window, groups));
}

}  // namespace kiln::compose
