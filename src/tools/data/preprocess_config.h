#pragma once
// The YAML or JSON file that says how a picture becomes a model's input. docs/reference/preprocessing.md has its keys.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/frame/windows.h"
#include "tools/data/image.h"

namespace kiln {

enum class Color : uint8_t { kRgb, kBgr, kGrey };
enum class ImageLayout : uint8_t { kChannelsFirst, kChannelsLast };
enum class Preset : uint8_t { kImagenet, kYolo, kUnit };

/// What a library with the config built in takes and gives.
struct FrameOptions {
  runtime::FrameFormat format;
  /// A pitch implies a region, which alone can tell the width.
  bool has_pitch = false, has_region = false, has_batch = false, gives_mapping = false;
};

/// Whatever is unset is taken from the model's input.
struct PreprocessConfig {
  /// The file that it came from, or the preset's name, for messages.
  std::string source;
  /// Stands for all the rest, which depends on the input.
  std::optional<Preset> preset;
  /// The name of the model's input that takes the picture; empty for the only one that can.
  std::string input;

  /// At most one of this, `shorter_side` and `letterbox` is set. This one stretches the picture.
  std::optional<ImageSize> resize;
  /// Scales the picture so that its shorter side has this length.
  std::optional<int64_t> shorter_side;
  /// Beside that, scales it less if its longer side would pass this length.
  std::optional<int64_t> longer_side;
  /// Scales the picture to fit, and pads the rest. Sizes of 0 stand for the model's.
  std::optional<ImageSize> letterbox;
  /// Cut from the centre after resizing. Sizes of 0 stand for the model's.
  std::optional<ImageSize> crop;
  /// Each side is padded only to the next multiple of this.
  std::optional<int64_t> multiple;
  runtime::Filter filter = runtime::Filter::kBilinear;
  std::optional<Color> color;
  std::optional<ImageLayout> layout;

  /// Each has one value or three, in the order of the model's channels. The model gets (level - mean) * scale; the
  /// file's `rescale` and `std` are folded into those two.
  std::vector<double> pad_value{114}, mean{0}, scale{1};

  FrameOptions frame;

  /// Things that are allowed but look like slips, for the caller to print.
  std::vector<std::string> warnings;
};

/// Throws an Error that gives `source` and the line.
PreprocessConfig parse_preprocess_config(std::string_view text, const std::string& source);
/// A preset's name will do for the path, unless a file has that name.
PreprocessConfig read_preprocess_config(const std::filesystem::path& path);

}  // namespace kiln
