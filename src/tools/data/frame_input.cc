#include "tools/data/frame_input.h"

#include <algorithm>

#include "ir/ops/elementwise.h"
#include "ir/ops/frame.h"
#include "ir/ops/movement.h"

namespace kiln {
namespace {

using Resize = Preprocessing::Resize;

NpyType element_type(DType dtype) {
  const bool is_ieee = dtype == DType::kF16 || dtype == DType::kF32 || dtype == DType::kF64;
  const char kind = is_ieee                                                               ? 'f'
                    : dtype == DType::kU8                                                 ? 'u'
                    : dtype == DType::kI8 || dtype == DType::kI32 || dtype == DType::kI64 ? 'i'
                                                                                          : 'V';
  return {kind, static_cast<int>(byte_size(dtype))};
}

/// The position among the parameters of a port's first tensor.
size_t first_param(const Module& module, size_t port) {
  size_t position = 0;
  for (size_t i = 0; i < port; ++i) position += module.inputs[i].tensor_count();
  return position;
}

std::vector<InputSpec> input_specs(const Module& module) {
  std::vector<InputSpec> specs;
  for (size_t i = 0; i < module.inputs.size(); ++i) {
    const Expr& param = module.main.params[first_param(module, i)];
    InputSpec& spec = specs.emplace_back(module.inputs[i].name, element_type(param.dtype()));
    for (const Dim& size : param.shape()) spec.shape.push_back(size.value_or(-1));
  }
  return specs;
}

/// Preprocessing::place, for sizes that are known only at run time.
Shape resized_size(const Preprocessing& fit, const Dim& height, const Dim& width) {
  const auto [to_height, to_width] = fit.size;
  if (fit.resize == Resize::kNone) return {height, width};
  if (fit.resize == Resize::kStretch) return {to_height, to_width};
  if (fit.resize == Resize::kShorterSide) {
    return {floor_div(height * to_height, min(height, width)), floor_div(width * to_height, min(height, width))};
  }
  const auto scaled = [](const Dim& side, int64_t to, const Dim& from) {
    return max(floor_div(2 * side * to + from, 2 * from), 1);
  };
  return {min(scaled(height, to_width, width), to_height), min(scaled(width, to_height, height), to_width)};
}

/// The sizes that the frame decides must be nobody else's to decide.
void check_open_sizes(const Function& main, const Expr& picture, const std::string& source) {
  for (const Dim& size : picture.shape()) {
    int64_t axes = 0;
    for (const Expr& param : main.params) axes += std::ranges::count(param.shape(), size);
    if (size.is_static() || (axes == 1 && size.kind() == Dim::Kind::kSymbol)) continue;
    throw error("the config lets the picture's size follow the frame's, but the model ties {} to another axis", size)
        .at(source)
        .help("fix the size with `resize`, `crop` or `letterbox`");
  }
}

FrameAttrs frame_attrs(const Preprocessing& fit, const Expr& frame, const Expr& picture) {
  const int height_axis = fit.layout == ImageLayout::kChannelsFirst ? -2 : -3;
  FrameAttrs attrs;
  attrs.resized = resized_size(fit, frame.dim(0), frame.dim(1));
  attrs.canvas = fit.canvas ? List<Dim>{fit.canvas->height, fit.canvas->width} : attrs.resized;
  attrs.shape = {picture.dim(height_axis), picture.dim(height_axis + 1), fit.channels()};
  attrs.filter = static_cast<int64_t>(fit.interpolation);
  attrs.bgr = fit.color == Color::kBgr;
  attrs.rounds = fit.input.type.kind != 'f';
  attrs.padding.assign(fit.pad_value.begin(), fit.pad_value.end());
  attrs.mean.assign(fit.mean.begin(), fit.mean.end());
  attrs.scale.assign(fit.scale.begin(), fit.scale.end());
  return attrs;
}

/// A function from a frame to `picture` itself, so that its bindings can go in front of the model's.
Function prepare_picture(const Preprocessing& fit, const Expr& picture) {
  Builder builder;
  builder.set_span({std::make_shared<const SourceNode>("preprocessing", "Preprocess")});
  const Shape frame_shape{Dim::symbol("frame_height", 1), Dim::symbol("frame_width", 1), Image::kChannels};
  const Expr frame = builder.parameter({DType::kU8, frame_shape}, picture.name());
  Expr value = builder.call("prepare_frame", {frame}, frame_attrs(fit, frame, picture));
  if (fit.input.type.kind != 'f') {
    const double lowest = fit.input.type.kind == 'u' ? 0 : -128;
    value = builder.call("max", {value, Expr::scalar(DType::kF32, lowest)});
    value = builder.call("min", {value, Expr::scalar(DType::kF32, lowest + 255)});
  }
  value = op::cast(builder, value, picture.dtype());
  const bool has_batch = picture.rank() == 4;
  if (has_batch) value = op::reshape(builder, value, {1, value.dim(0), value.dim(1), value.dim(2)});
  if (fit.layout == ImageLayout::kChannelsFirst) {
    value = op::transpose(builder, value, has_batch ? Ints{0, 3, 1, 2} : Ints{2, 0, 1});
  }
  Function function = builder.finish({value});
  ensure(function.bindings.back().result() == value && value.type() == picture.type(), "the picture is made wrongly");
  function.results = function.bindings.back().results = {picture};
  return function;
}

}  // namespace

FrameInput::FrameInput(const Module& module, const PreprocessConfig& config)
    : source_(config.source),
      port_(find_image_input(config, input_specs(module))),
      fit_(fit_preprocessing(config, input_specs(module)[port_])) {
  if (fit_.input.shape.size() == 4 && fit_.input.shape[0] != 1 && fit_.input.shape[0] != -1) {
    throw error("built-in preprocessing takes one frame at a time, but the input {} is {}", quote(name()),
                to_string(fit_.input))
        .help("export the model with a batch size of 1 or an open one");
  }
}

Ints FrameInput::prepared_shape() const {
  const ImageSize size = fit_.canvas.value_or(fit_.resize == Resize::kStretch ? fit_.size : ImageSize{-1, -1});
  Ints shape{size.height, size.width};
  shape.insert(fit_.layout == ImageLayout::kChannelsFirst ? shape.begin() : shape.end(), fit_.channels());
  if (fit_.input.shape.size() == 4) shape.insert(shape.begin(), 1);
  return shape;
}

void FrameInput::build_into(Module& module) const {
  Expr& picture = module.main.params[first_param(module, port_)];
  check_open_sizes(module.main, picture, source_);
  const Function preparation = prepare_picture(fit_, picture);
  picture = preparation.params.front();
  module.main.bindings.insert(module.main.bindings.begin(), preparation.bindings.begin(), preparation.bindings.end());
}

}  // namespace kiln
