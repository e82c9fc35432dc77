#include "tools/data/frame_input.h"

#include <algorithm>
#include <ranges>

#include "ir/ops/elementwise.h"
#include "ir/ops/frame.h"
#include "ir/ops/movement.h"
#include "tools/data/frame_port.h"

namespace kiln {
namespace {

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

/// The sizes that the frame decides must be nobody else's to decide.
void check_open_sizes(const Function& main, const Expr& picture, const std::string& source) {
  for (const Dim& size : picture.shape() | std::views::drop(picture.rank() - 3)) {
    int64_t axes = 0;
    for (const Expr& param : main.params) axes += std::ranges::count(param.shape(), size);
    if (size.is_static() || (axes == 1 && size.kind() == Dim::Kind::kSymbol)) continue;
    throw error("the config lets the picture's size follow the frame's, but the model ties {} to another axis", size)
        .at(source)
        .help("fix the size with `resize`, `crop` or `letterbox`");
  }
}

void check_name_is_free(const Module& module, const char* name, const std::string& source) {
  if (std::ranges::count(module.inputs, name, &Port::name) + std::ranges::count(module.outputs, name, &Port::name) > 0)
    throw error("the config adds {}, but the model has that name", quote(name)).at(source).help("rename the model's");
}

Shape frame_shape(const FrameOptions& frame, const Expr& picture) {
  Shape shape{Dim::symbol(rows_axis(frame.format), 1), Dim::symbol(frame.has_pitch ? kPitchAxis : kWidthAxis, 1)};
  if (!frame.has_pitch && !frame.format.has_planes()) shape.emplace_back(frame.format.pixel_bytes());
  // One frame may serve all the regions.
  if (frame.has_batch) shape.insert(shape.begin(), frame.has_region ? Dim::symbol("frame_count", 1) : picture.dim(0));
  return shape;
}

FrameAttrs frame_attrs(const Preprocessing& fit, const Expr& picture, bool is_planar) {
  FrameAttrs attrs;
  attrs.pixels = static_cast<int64_t>(fit.frame.format.pixels);
  attrs.bt709 = fit.frame.format.is_bt709;
  attrs.full_range = fit.frame.format.is_full_range;
  attrs.batch = fit.frame.has_batch;
  attrs.resize = static_cast<int64_t>(fit.geometry.resize);
  attrs.size = {fit.geometry.size.height, fit.geometry.size.width};
  attrs.canvas = {fit.geometry.canvas.height, fit.geometry.canvas.width};
  attrs.multiple = fit.geometry.multiple;
  attrs.filter = static_cast<int64_t>(fit.filter);
  attrs.shape = picture.shape();
  if (fit.layout == ImageLayout::kChannelsFirst && !is_planar)
    std::rotate(attrs.shape.end() - 3, attrs.shape.end() - 2, attrs.shape.end());
  attrs.dtype = fit.input.type.kind == 'f' ? DType::kF32 : picture.dtype();
  attrs.planar = is_planar;
  attrs.bgr = fit.color == Color::kBgr;
  attrs.padding.assign(fit.pad_value.begin(), fit.pad_value.end());
  attrs.mean.assign(fit.mean.begin(), fit.mean.end());
  attrs.scale.assign(fit.scale.begin(), fit.scale.end());
  return attrs;
}

/// As a convolution does. The picture is then best made channels-last, with a transpose that cancels the model's.
bool starts_by_transposing(const Function& main, const Expr& picture) {
  return std::ranges::any_of(main.bindings,
                             [&](const Binding& call) { return call.is("transpose") && call.args[0] == picture; });
}

/// A function from a frame, and perhaps a region, to `picture` itself and the mapping, so that its bindings can go in
/// front of the model's.
Function prepare_picture(const Preprocessing& fit, const Expr& picture, bool is_planar) {
  Builder builder;
  builder.set_span({std::make_shared<const SourceNode>("preprocessing", "Preprocess")});
  std::vector<Expr> operands{builder.parameter({DType::kU8, frame_shape(fit.frame, picture)}, picture.name())};
  if (fit.frame.has_region) {
    const Shape shape = fit.frame.has_batch ? Shape{picture.dim(0), 4} : Shape{4};
    operands.push_back(builder.parameter({DType::kI32, shape}, kRegionInput));
  }
  const std::vector<Expr> made = builder.call_multi("prepare_frame", operands, frame_attrs(fit, picture, is_planar));
  Expr value = op::cast(builder, made[0], picture.dtype());
  if (fit.layout == ImageLayout::kChannelsFirst && !is_planar)
    value = op::transpose(builder, value, picture.rank() == 4 ? Ints{0, 3, 1, 2} : Ints{2, 0, 1});
  Function function = builder.finish({value, made[1]});
  Expr& last = function.bindings.back().results.front();
  ensure(last == value && value.type() == picture.type(), "the picture is made wrongly");
  function.results.front() = last = picture;
  return function;
}

}  // namespace

FrameInput::FrameInput(const Module& module, const PreprocessConfig& config)
    : source_(config.source),
      port_(find_image_input(config, input_specs(module))),
      fit_(fit_preprocessing(config, input_specs(module)[port_])) {
  const bool has_batch_axis = fit_.input.shape.size() == 4;
  if (fit_.frame.has_batch && !has_batch_axis) {
    throw error("the config asks for a batch, but the input {} is {}", quote(name()), to_string(fit_.input))
        .at(source_)
        .help("leave `batch` out, or export the model with a batch axis");
  }
  if (!fit_.frame.has_batch && has_batch_axis && fit_.input.shape[0] != 1 && fit_.input.shape[0] != -1) {
    throw error("the config takes one frame at a time, but the input {} is {}", quote(name()), to_string(fit_.input))
        .at(source_)
        .help("write batch: true in a config file, or export the model with a batch size of 1 or an open one");
  }
}

Ints FrameInput::prepared_shape() const {
  const ImageSize size = fit_.geometry.fixed_size();
  Ints shape{size.height, size.width};
  shape.insert(fit_.layout == ImageLayout::kChannelsFirst ? shape.begin() : shape.end(), fit_.channels());
  if (fit_.input.shape.size() == 4) shape.insert(shape.begin(), fit_.frame.has_batch ? fit_.input.shape[0] : 1);
  return shape;
}

void FrameInput::build_into(Module& module) const {
  Expr& picture = module.main.params[first_param(module, port_)];
  check_open_sizes(module.main, picture, source_);
  const bool is_planar = fit_.layout == ImageLayout::kChannelsFirst && !starts_by_transposing(module.main, picture);
  const Function preparation = prepare_picture(fit_, picture, is_planar);
  picture = preparation.params.front();
  if (fit_.frame.has_region) {
    check_name_is_free(module, kRegionInput, source_);
    module.inputs.push_back({kRegionInput});
    module.main.params.push_back(preparation.params.back());
  }
  if (fit_.frame.gives_mapping) {
    check_name_is_free(module, kMappingOutput, source_);
    module.outputs.push_back({kMappingOutput});
    module.main.results.push_back(preparation.results.back());
  }
  module.main.bindings.insert(module.main.bindings.begin(), preparation.bindings.begin(), preparation.bindings.end());
}

}  // namespace kiln
