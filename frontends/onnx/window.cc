#include "frontends/onnx/window.h"

#include "ir/ops/checks.h"
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"

namespace kiln::onnx_frontend {
namespace {

/// Keeps a window's index arithmetic within the 32 bits that kernels use.
constexpr int64_t kLargestWindowValue = 1 << 24;

}  // namespace

AutoPad read_auto_pad(const Node& node) {
  // Some converters from TensorFlow write an empty string for the default.
  if (node.text("auto_pad", "").empty()) return AutoPad::kNotSet;
  return node.choice<AutoPad>("auto_pad",
                              {{"NOTSET", AutoPad::kNotSet},
                               {"VALID", AutoPad::kValid},
                               {"SAME_UPPER", AutoPad::kSameUpper},
                               {"SAME_LOWER", AutoPad::kSameLower}},
                              AutoPad::kNotSet);
}

Window Window::for_image() const {
  if (rank() != 1) return *this;
  return {{1, taps[0]}, {1, strides[0]}, {1, dilations[0]}, {0, before[0]}, {0, after[0]}};
}

Ints read_window_list(const Node& node, std::string_view attribute, size_t count, int64_t lowest) {
  Ints values = node.integers(attribute);
  if (values.empty()) values.assign(count, lowest);
  if (values.size() != count) {
    throw error("{} has {} values, {}, but the input's spatial axes need {}", attribute, values.size(), values, count)
        .help(fmt::format("give {} values, or an input of the rank that they are for", count));
  }
  for (const int64_t value : values) {
    if (value < lowest || value > kLargestWindowValue) {
      throw error("{} is {}, but each value must be from {} to {}", attribute, values, lowest,
                  with_separators(kLargestWindowValue))
          .help(fmt::format("correct {} and export the model again", attribute));
    }
  }
  return values;
}

Window read_explicit_window(const Node& node, Shape taps) {
  const size_t rank = taps.size();
  for (const Dim& size : taps) {
    node.builder().require(less(0, size), "the kernel has size {} on an axis", {size}, "give it at least one tap");
  }
  const Ints pads = read_window_list(node, "pads", 2 * rank, 0);
  const auto middle = pads.begin() + static_cast<std::ptrdiff_t>(rank);
  Window window = {std::move(taps), read_window_list(node, "strides", rank, 1),
                   read_window_list(node, "dilations", rank, 1), Shape(pads.begin(), middle),
                   Shape(middle, pads.end())};
  for (int i = 0; i < window.rank(); ++i) {
    if (window.span(i).value_or(1) > Dim::kMaxExtent / 2) {
      throw error("the dilated kernel spans {} elements", window.span(i)).help("use smaller dilations");
    }
  }
  return window;
}

Window read_window(const Node& node, Shape taps, const Shape& sizes) {
  Window window = read_explicit_window(node, std::move(taps));
  const AutoPad auto_pad = read_auto_pad(node);
  if (auto_pad == AutoPad::kNotSet) return window;
  for (int i = 0; i < window.rank(); ++i) {
    const Dim last_start = floor_div(sizes[i] - 1, window.strides[i]) * window.strides[i];
    const Dim total = auto_pad == AutoPad::kValid ? 0 : max(last_start + window.span(i) - sizes[i], 0);
    window.before[i] = floor_div(auto_pad == AutoPad::kSameLower ? total + 1 : total, 2);
    // A total of span - 1 gives as many windows as the exact one, and leaves their number a simple expression.
    window.after[i] = (total.is_static() ? total : window.span(i) - 1) - window.before[i];
  }
  return window;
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

}  // namespace kiln::onnx_frontend
