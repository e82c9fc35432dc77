#include "frontends/onnx/window.h"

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
  if (auto_pad == AutoPad::kValid) window.before = window.after = Shape(window.rank(), 0);
  if (auto_pad == AutoPad::kSameUpper || auto_pad == AutoPad::kSameLower)
    window.pad_same(sizes, auto_pad == AutoPad::kSameLower);
  return window;
}

}  // namespace kiln::onnx_frontend
