#include "tools/data/preprocess.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "runtime/frame/canvas.h"
#include "support/diagnostic.h"
#include "support/suggest.h"
#include "tools/data/presets.h"
#include "tools/data/resample.h"

namespace kiln {
namespace {

using runtime::Resize;
constexpr auto kFirst = ImageLayout::kChannelsFirst;
constexpr auto kLast = ImageLayout::kChannelsLast;

bool holds_levels(NpyType type) {
  return type.kind == 'f' ? type.item_size >= 2 : (type.kind == 'u' || type.kind == 'i') && type.item_size == 1;
}

int64_t channel_count(const InputSpec& input, ImageLayout layout) {
  return input.shape.end()[layout == kFirst ? -3 : -1];
}

ImageSize declared_size(const InputSpec& input, ImageLayout layout) {
  const auto end = input.shape.end() - (layout == kFirst ? 0 : 1);
  return {end[-2], end[-1]};
}

std::optional<ImageLayout> guess_layout(const InputSpec& input) {
  if (!holds_levels(input.type) || input.shape.size() < 3 || input.shape.size() > 4) return std::nullopt;
  for (const int64_t channels : {3, 1, -1}) {
    for (const ImageLayout layout : {kFirst, kLast}) {
      if (channel_count(input, layout) == channels) return layout;
    }
  }
  return std::nullopt;
}

std::string size_text(ImageSize size) { return fmt::format("{}x{}", size.height, size.width); }

Error contradiction(const PreprocessConfig& config, const InputSpec& input, const std::string& claim) {
  return error("{}, but the input {} is {}", claim, quote(input.name), to_string(input)).at(config.source);
}

void fit_channels(const PreprocessConfig& config, Preprocessing& fit) {
  const InputSpec& input = fit.input;
  const int64_t channels = channel_count(input, fit.layout);
  if (channels != 1 && channels != 3 && channels != -1) {
    throw contradiction(config, input, fmt::format("the layout is {}", fit.layout == kFirst ? "NCHW" : "NHWC"))
        .help("leave `layout` out: it is the model's, not the picture's");
  }
  // The open first axis of an input of rank 3 is a batch of grey pictures.
  const bool is_grey = channels == 1 || (channels == -1 && input.shape.size() == 3 && fit.layout == kFirst);
  fit.color = config.color.value_or(is_grey ? Color::kGrey : Color::kRgb);
  if (channels != -1 && channels != fit.channels()) {
    throw contradiction(config, input, channels == 1 ? "`color` gives 3 channels" : "`color` gives 1 channel")
        .help(channels == 1 ? "write color: grey" : "write color: rgb or color: bgr");
  }
  const auto for_each_channel = [&](const std::vector<double>& values, std::string_view key) {
    if (fit.channels() == 1 && std::ranges::count(values, values.front()) != std::ssize(values)) {
      throw contradiction(config, input, fmt::format("{} has three different values", key)).help("give one value");
    }
    std::array<float, 3> result{};
    for (size_t c = 0; c < result.size(); ++c) result[c] = static_cast<float>(values[c % values.size()]);
    return result;
  };
  fit.pad_value = for_each_channel(config.pad_value, "`pad_value`");
  fit.mean = for_each_channel(config.mean, "`mean`");
  fit.scale = for_each_channel(config.scale, "`scale`, `rescale` or `std`");
}

void fit_geometry(const PreprocessConfig& config, Preprocessing& fit) {
  const ImageSize declared = declared_size(fit.input, fit.layout);
  const auto or_declared = [&](ImageSize size, std::string_view key) {
    if (size.height > 0) return size;
    if (declared.height > 0 && declared.width > 0) return declared;
    throw contradiction(config, fit.input, fmt::format("no size is given for `{}`", key))
        .help(fmt::format("write {}: [HEIGHT, WIDTH] in the preprocessing config", key));
  };
  runtime::Geometry& geometry = fit.geometry;
  geometry.multiple = config.multiple.value_or(1);
  if (config.crop) geometry.canvas = or_declared(*config.crop, "crop");
  if (config.letterbox) {
    geometry.resize = Resize::kLetterbox;
    geometry.size = or_declared(*config.letterbox, "letterbox");
    if (!config.multiple) geometry.canvas = geometry.size;
  } else if (config.shorter_side) {
    geometry.resize = config.longer_side ? Resize::kBothSides : Resize::kShorterSide;
    geometry.size = {*config.shorter_side, config.longer_side.value_or(*config.shorter_side)};
  } else if (config.resize || (!config.crop && (declared.height > 0 || declared.width > 0))) {
    geometry.resize = Resize::kStretch;
    geometry.size = or_declared(config.resize.value_or(ImageSize{}), "resize");
  }

  const ImageSize made = geometry.fixed_size();
  if ((declared.height < 0 || made.height == declared.height) && (declared.width < 0 || made.width == declared.width))
    return;
  if (made.height < 0) {
    throw contradiction(config, fit.input, "the config makes pictures whose size follows the frame's")
        .help(config.multiple ? "leave `multiple` out, or export the model with an open height and width"
                              : "export the model with an open height and width, or give `size` its height and width");
  }
  throw contradiction(config, fit.input, fmt::format("the config makes pictures of {}", size_text(made)))
      .help("sizes are height, then width; to cut a larger picture to the model's size, add crop: true");
}

template <typename T>
T to_element(float value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(
        std::clamp<float>(std::nearbyint(value), std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
  }
  return static_cast<T>(value);
}

uint8_t grey_level(const uint8_t* rgb) {
  return static_cast<uint8_t>(runtime::grey_level<int>(rgb[0], rgb[1], rgb[2]));
}
float grey_level(const float* rgb) { return static_cast<float>(0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2]); }

/// Lays the visible part of the picture, which has that `size` and those `levels`, on the canvas.
template <typename T, typename Level>
void paint(const Preprocessing& fit, const Framing& placement, ImageSize size, const Level* levels, NpyArray& array) {
  const auto [height, width] = placement.canvas;
  const int64_t top = std::max<int64_t>(placement.top, 0), left = std::max<int64_t>(placement.left, 0);
  const int channels = fit.channels();
  const auto level = [&](int64_t y, int64_t x, int channel) -> float {
    if (y < 0 || y >= size.height || x < 0 || x >= size.width) return fit.pad_value[channel];
    const Level* rgb = &levels[(y * size.width + x) * Image::kChannels];
    if (fit.color == Color::kGrey) return grey_level(rgb);
    return rgb[fit.color == Color::kBgr ? 2 - channel : channel];
  };
  array.data.resize(height * width * channels * sizeof(T));
  for (int c = 0; c < channels; ++c) {
    for (int64_t y = 0; y < height; ++y) {
      for (int64_t x = 0; x < width; ++x) {
        const T element = to_element<T>((level(y - top, x - left, c) - fit.mean[c]) * fit.scale[c]);
        const int64_t at = fit.layout == kFirst ? (c * height + y) * width + x : (y * width + x) * channels + c;
        std::memcpy(&array.data[at * sizeof(T)], &element, sizeof(T));
      }
    }
  }
}

/// The size that a library sees in the frame that is made of a picture.
ImageSize framed_size(const FrameOptions& frame, ImageSize size) {
  return {size.height, frame.has_region ? size.width : frame.format.width_of(frame.format.pitch_for(size.width))};
}

Image resample_as_yuv(const Image& image, const Preprocessing& fit) {
  const NpyArray bytes = encode_frame(image, fit.frame.format);
  const runtime::Frame frame{fit.frame.format,
                             reinterpret_cast<const uint8_t*>(bytes.data.data()),
                             image.size.height,
                             bytes.shape[1],
                             {0, 0, framed_size(fit.frame, image.size)}};
  return resample(frame, fit.geometry.place(frame.region.size), fit.filter);
}

NpyArray to_frame(const Image& image, const FramePort& port, size_t rank) {
  NpyArray array = encode_frame(image, port.format);
  if (port.has_batch) array.shape.insert(array.shape.begin(), 1);
  if (array.shape.size() < rank) {
    array.shape.back() /= port.format.pixel_bytes();
    array.shape.push_back(port.format.pixel_bytes());
  }
  return array;
}

std::vector<std::string> geometry_steps(const runtime::Geometry& geometry) {
  const auto [resize, size, canvas, multiple] = geometry;
  std::vector<std::string> steps;
  if (resize == Resize::kStretch) steps.push_back("stretched to " + size_text(size));
  if (resize == Resize::kShorterSide || resize == Resize::kBothSides)
    steps.push_back(fmt::format("shorter side {}", size.height));
  if (resize == Resize::kBothSides) steps.push_back(fmt::format("longer side at most {}", size.width));
  if (resize == Resize::kLetterbox) {
    steps.push_back((geometry.has_canvas() ? "letterboxed to " : "fitted within ") + size_text(size));
  } else if (geometry.has_canvas()) {
    steps.push_back("cropped to " + size_text(canvas));
  }
  if (multiple > 1) steps.push_back(fmt::format("padded to multiples of {}", multiple));
  return steps;
}

}  // namespace

std::string to_string(const InputSpec& input) {
  std::vector<std::string> sizes;
  for (const int64_t size : input.shape) sizes.push_back(size < 0 ? "?" : std::to_string(size));
  return fmt::format("{}[{}]", to_string(input.type), fmt::join(sizes, ", "));
}

Framing Preprocessing::place(ImageSize original) const {
  Framing placement = geometry.place(framed_size(frame, original));
  placement.original = original;
  return placement;
}

NpyArray Preprocessing::apply(const Image& image) const {
  if (input.frame) return to_frame(image, *input.frame, input.shape.size());
  const Framing placement = place(image.size);
  const Image visible = frame.format.is_yuv() ? resample_as_yuv(image, *this) : resample(image, placement, filter);
  NpyArray array{input.type, {placement.canvas.height, placement.canvas.width}};
  array.shape.insert(layout == kFirst ? array.shape.begin() : array.shape.end(), channels());
  if (input.shape.size() == 4) array.shape.insert(array.shape.begin(), 1);

  std::visit(
      [&](const auto& levels) {
        if (input.type == NpyType{'u', 1}) paint<uint8_t>(*this, placement, visible.size, levels.data(), array);
        if (input.type == NpyType{'i', 1}) paint<int8_t>(*this, placement, visible.size, levels.data(), array);
        if (input.type == NpyType{'f', 2}) paint<_Float16>(*this, placement, visible.size, levels.data(), array);
        if (input.type == NpyType{'f', 4}) paint<float>(*this, placement, visible.size, levels.data(), array);
        if (input.type == NpyType{'f', 8}) paint<double>(*this, placement, visible.size, levels.data(), array);
      },
      visible.levels);
  return array;
}

Preprocessing fit_preprocessing(const std::optional<PreprocessConfig>& config, const InputSpec& input) {
  if (input.frame) return {.input = input};
  const std::optional<ImageLayout> layout = guess_layout(input);
  if (!layout) {
    throw error("the input {} is {}, which cannot take a picture", quote(input.name), to_string(input))
        .note("a picture is floats or bytes, with 3 or 4 axes and 1 or 3 channels")
        .help("give arrays in .npy files instead");
  }
  const bool takes_floats = input.type.kind == 'f';
  if (!config && takes_floats) {
    throw error("the input {} takes floats, and nothing says how a picture's levels become those", quote(input.name))
        .note("a model gives wrong answers unless its pictures are prepared as they were in training")
        .help(kPresetsRemedy);
  }
  PreprocessConfig settings = config.value_or(PreprocessConfig{.preset = Preset::kUnit});
  if (const std::optional<Preset> preset = settings.preset) {
    settings = expand_preset(*preset, declared_size(input, *layout), takes_floats);
    if (config) settings.source = config->source;
    if (input.type.kind == 'i') settings.mean = {128};
  }
  Preprocessing fit{
      .input = input, .filter = settings.filter, .frame = settings.frame, .layout = settings.layout.value_or(*layout)};
  fit_channels(settings, fit);
  fit_geometry(settings, fit);
  return fit;
}

size_t find_image_input(const std::optional<PreprocessConfig>& config, const std::vector<InputSpec>& inputs) {
  const std::string wanted = config ? config->input : "";
  std::vector<std::string_view> names;
  std::vector<size_t> found;
  for (size_t i = 0; i < inputs.size(); ++i) {
    names.push_back(inputs[i].name);
    if (wanted.empty() ? inputs.size() == 1 || guess_layout(inputs[i]) : inputs[i].name == wanted) found.push_back(i);
  }
  if (found.size() == 1) return found.front();
  if (!wanted.empty()) {
    throw error("the model has no input {}", quote(wanted)).at(config->source).help(suggest(wanted, names));
  }
  throw error("{} of the model's {} inputs could take a picture", found.size(), inputs.size())
      .help(found.empty() ? "give arrays instead" : "name one with `input` in the preprocessing config");
}

std::string to_string(const Preprocessing& fit) {
  std::vector<std::string> steps = geometry_steps(fit.geometry);
  if (fit.frame.format.is_yuv()) steps.insert(steps.begin(), "through " + to_string(fit.frame.format));
  if (fit.filter >= runtime::Filter::kOpenCvNearest) steps.emplace_back("OpenCV's resizing");
  steps.emplace_back(fit.color == Color::kGrey ? "grey" : fit.color == Color::kBgr ? "BGR" : "RGB");
  steps.emplace_back(fit.layout == kFirst ? "NCHW" : "NHWC");
  const auto values = [](const std::array<float, 3>& each) {
    return std::ranges::count(each, each[0]) == 3 ? fmt::format("{:.6g}", each[0])
                                                  : fmt::format("[{:.6g}]", fmt::join(each, ", "));
  };
  steps.push_back(fmt::format("(level - {}) * {}", values(fit.mean), values(fit.scale)));
  return fmt::format("{}", fmt::join(steps, ", "));
}

}  // namespace kiln
