#pragma once
// From a picture to a model's input, on the host.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/data/frame_port.h"
#include "tools/data/image.h"
#include "tools/data/npy.h"
#include "tools/data/preprocess_config.h"

namespace kiln {

/// What a model's input takes.
struct InputSpec {
  std::string name;
  NpyType type;
  /// -1 for a size that is not fixed.
  std::vector<int64_t> shape;
  /// Set if it is the frame that a library with built-in preprocessing takes.
  std::optional<FramePort> frame;

  /// For an input that takes pictures.
  [[nodiscard]] bool has_batch() const { return frame ? frame->has_batch : shape.size() == 4; }
};

/// "float32[?, 3, 224, 224]".
std::string to_string(const InputSpec& input);

using runtime::Framing;

/// A config that has been checked against one input, with nothing left open.
struct Preprocessing {
  InputSpec input;
  runtime::Geometry geometry;
  runtime::Filter filter = runtime::Filter::kBilinear;
  /// If frames are YUV, `apply` takes a picture through that, so that the model gets what it will from the camera.
  FrameOptions frame;
  /// Grey is round(0.299 R + 0.587 G + 0.114 B), taken after resizing.
  Color color = Color::kRgb;
  /// The input has a batch axis in front if its rank is 4.
  ImageLayout layout = ImageLayout::kChannelsFirst;
  /// For each of the model's channels. It gets (level - mean) * scale, where the level of padding is `pad_value`. An
  /// input of integers gets that rounded and clamped.
  std::array<float, 3> pad_value{}, mean{}, scale{};

  [[nodiscard]] int channels() const { return color == Color::kGrey ? 1 : 3; }
  [[nodiscard]] Framing place(ImageSize original) const;
  /// The picture as the input's type and layout, with a batch axis of 1 if the input has one.
  [[nodiscard]] NpyArray apply(const Image& image) const;
};

/// Only an input of bytes can do without a config: the picture is stretched to its size, if it has one. Throws an Error
/// if the input cannot take a picture, or contradicts the config.
Preprocessing fit_preprocessing(const std::optional<PreprocessConfig>& config, const InputSpec& input);

/// The index of the input that the config names, or else of the only one that is shaped like a picture.
size_t find_image_input(const std::optional<PreprocessConfig>& config, const std::vector<InputSpec>& inputs);

/// "stretched to 224x224, RGB, NCHW, (level - 0) * 0.00392157", for reports.
std::string to_string(const Preprocessing& preprocessing);

}  // namespace kiln
