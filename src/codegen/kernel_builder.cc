#include "codegen/kernel_builder.h"

#include <algorithm>
#include <cstring>

#include "autoschedule/kernel.h"
#include "codegen/precomputed.h"
#include "ir/ops/custom.h"
#include "ir/ops/offload.h"
#include "topi/accel/offload.h"
#include "topi/compute.h"
#include "topi/custom.h"
#include "topi/denormals.h"
#include "topi/math.h"
#include "topi/quantized.h"

namespace kiln {
namespace {

bool is_elementwise(const Binding& call) { return call.op->fusion_class == Fusion::kElementwise; }

/// A constant of one element becomes part of the code.
std::optional<Value> as_immediate(const Expr& value) {
  if (!value.is_constant() || !volume(value.shape()).is(1)) return std::nullopt;
  if (value.dtype() == DType::kF32) return Value(value.elements<float>()[0]);
  if (value.dtype() == DType::kU8) return Value(value.elements<uint8_t>()[0]);
  if (value.dtype() == DType::kI8) return Value(value.elements<int8_t>()[0]);
  if (value.dtype() == DType::kI64) return Value(value.elements<int64_t>()[0]);
  return std::nullopt;
}

bool is_addition(const Binding& call) { return call.is("add") || call.is("sub"); }

/// Keeps a product from fusing with a later call's addition, by which a * a - a * a could come out negative.
Tensor rounding(const Tensor& x) {
  return {x.type(), [x](const Indices& at) { return topi::rounded(x(at)); }};
}

std::vector<Step> steps_of(const Binding& custom) {
  return parse_trace(custom.attrs.as<CustomAttrs>().schedule, "trace").steps.value_or(std::vector<Step>());
}

}  // namespace

KernelBuilder::KernelBuilder(const Binding& call, const std::unordered_map<Expr, Placement>& placements,
                             const Target& target, Pipeline& pipeline, Schedule& schedule)
    : call_(call),
      body_(*call.bodies.at(0)),
      placements_(placements),
      target_(target),
      pipeline_(pipeline),
      schedule_(schedule) {
  for (size_t i = 0; i < body_.params.size(); ++i) outer_[body_.params[i]] = call.args.at(i);
  for (size_t i = 0; i < body_.results.size(); ++i) outer_[body_.results[i]] = call.results.at(i);
  for (const Binding& inner : body_.bindings) {
    if (inner.op->fusion_class == Fusion::kAnchor) head_ = &inner;
  }
}

const Expr& KernelBuilder::outer(const Expr& value) const { return value.is_constant() ? value : outer_.at(value); }

Shape KernelBuilder::strides_of(const Expr& value) const {
  const auto placed = placements_.find(outer(value));
  Shape strides = placed == placements_.end() ? dense_strides(value.shape()) : placed->second.view.strides;
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (value.dim(axis).is(1)) strides[axis] = 0;
  }
  return strides;
}

Tensor KernelBuilder::input(const Expr& value) {
  if (const auto immediate = as_immediate(value)) {
    return {value.type(), [element = *immediate](const Indices&) { return element; }};
  }
  const auto [entry, is_new] = inputs_.try_emplace(value);
  if (is_new) {
    const Expr& whole = outer(value);
    entry->second =
        pipeline_.input(value.type(), strides_of(value), whole.is_constant() && !placements_.contains(whole));
    input_buffers_[pipeline_.inputs().back().name] = {.value = whole};
  }
  return entry->second;
}

Tensor KernelBuilder::packed_operand(int index, const std::string& format, const Ints& shape, Pack pack) {
  const Expr source = head_->args.at(index);
  const TensorType type{DType::kF32, to_shape(shape)};
  const auto write = [source, pack = std::move(pack)](std::byte* packed) {
    pack(source.elements<float>().data(), reinterpret_cast<float*>(packed));
  };
  return packed_bytes(index, format, type, write);
}

Tensor KernelBuilder::packed_bytes(int index, const std::string& format, const TensorType& type,
                                   std::function<void(std::byte*)> write) {
  const size_t size = volume(type.shape).value() * byte_size(type.dtype);
  return packed_input(type,
                      {head_->args.at(index), fmt::format("{} {}", format, type), size, std::move(write), type.dtype});
}

Tensor KernelBuilder::packed_panels(int index, const topi::PanelLayout& layout, const TensorType& type,
                                    std::function<void(std::byte*)> write) {
  const runtime::Panels& stored = layout.stored;
  const std::string format =
      fmt::format("{} in panels of {} x {} x {}", topi::order_of(layout.matrix, layout.weight_of_step), stored.vectors,
                  stored.lanes, stored.members);
  const size_t size = stored.size() * byte_size(layout.dtype);
  return packed_input(type, {head_->args.at(index), format, size, std::move(write), layout.dtype, layout});
}

Tensor KernelBuilder::packed_input(const TensorType& type, PackedWeights weights) {
  if (weights.dtype == DType::kF32) {
    weights.write = [write = std::move(weights.write), size = weights.size](std::byte* packed) {
      write(packed);
      topi::flush_denormals({reinterpret_cast<float*>(packed), size / sizeof(float)});
    };
  }
  Tensor packed = pipeline_.input(type, dense_strides(type.shape));
  input_buffers_[pipeline_.inputs().back().name] = {.packed = std::move(weights)};
  return packed;
}

std::vector<KernelBuffer> KernelBuilder::buffers() const {
  std::vector<KernelBuffer> all;
  for (const BufferDefinition& input : pipeline_.inputs()) {
    all.push_back(input.element.defined()
                      ? KernelBuffer{.packed = precomputed_weights(input, input_buffers_.at(source_of(input)).value)}
                      : input_buffers_.at(input.name));
  }
  for (const Expr& result : call_.results) all.push_back({.value = result});
  // A variant with several paths has an output stage for each, and all write its one result.
  all.resize(pipeline_.inputs().size() + pipeline_.outputs().size(), KernelBuffer(all.back()));
  return all;
}

std::vector<Expr> KernelBuilder::elementwise_inputs() const {
  std::vector<Expr> inputs;
  for (const Binding& call : body_.bindings) {
    if (!is_elementwise(call)) continue;
    for (const Expr& arg : call.args) {
      if (arg.rank() > 0 && (arg.is_constant() || outer_.contains(arg))) inputs.push_back(arg);
    }
  }
  return inputs;
}

bool KernelBuilder::axes_merge(int first, int last) const {
  std::vector<Expr> buffers = elementwise_inputs();
  buffers.push_back(body_.results.front());
  return std::ranges::all_of(buffers, [&](const Expr& buffer) {
    return topi::evenly_spaced(body_.results.front().shape(), strides_of(buffer), first, last);
  });
}

std::vector<Tensor> KernelBuilder::evaluate(Tensors known) {
  const auto tensors_of = [&](const std::vector<Expr>& values) {
    std::vector<Tensor> tensors;
    tensors.reserve(values.size());
    for (const Expr& value : values) tensors.push_back(known.contains(value) ? known.at(value) : input(value));
    return tensors;
  };
  const auto compute = [&](const Binding& call) -> std::vector<Tensor> {
    if (!call.is("quantize") || target_.isa != &kX86V4 || is_on_gpu())
      return topi::compute(pipeline_, call, tensors_of(call.args));
    return {topi::quantize_by_truncating({pipeline_, call, tensors_of(call.args)})};
  };
  // Between integer sums and their rounding to bytes, a scale and a bias are one multiply-add.
  const bool requantizes =
      head_ != nullptr && head_->op->name.starts_with("integer_") && body_.bindings.back().is("quantize");
  for (const Binding& call : body_.bindings) {
    const std::vector<Tensor> results =
        known.contains(call.result()) ? std::vector{known.at(call.result())} : compute(call);
    const bool is_added_to =
        !requantizes && std::any_of(&call + 1, body_.bindings.data() + body_.bindings.size(), is_addition);
    for (size_t i = 0; i < results.size(); ++i)
      known[call.results[i]] = is_added_to ? rounding(results[i]) : results[i];
  }
  return tensors_of(body_.results);
}

Value KernelBuilder::epilogue(const Value& head_value, const Indices& at) {
  const Tensor known(head_->result().type(), [head_value](const Indices&) { return head_value; });
  return evaluate({{head_->result(), known}}).front()(at);
}

void KernelBuilder::tiled_output(const Axes& domain, const std::function<Write(const Indices&)>& write) {
  const Expr& result = body_.results.front();
  pipeline_.tiled_output("out", result.type(), strides_of(result), domain, [&](const Indices& point) {
    Write finished = write(point);
    finished.value = epilogue(finished.value, finished.at);
    return finished;
  });
}

/// Runs of axes that every buffer stores evenly become one loop, so that a short last axis still fills the vectors.
void KernelBuilder::add_elementwise_output(const Tensor& result) {
  const Shape strides = strides_of(body_.results.front());
  std::vector<Shape> runs;
  Shape merged_shape, merged_strides;
  for (int first = 0, last = 0; first < result.rank(); first = ++last) {
    while (last + 1 < result.rank() && axes_merge(first, last + 1)) ++last;
    runs.emplace_back(result.shape().begin() + first, result.shape().begin() + last + 1);
    int innermost = last;
    while (innermost > first && result.dim(innermost).is(1)) --innermost;
    merged_shape.push_back(volume(runs.back()));
    merged_strides.push_back(strides[innermost]);
  }
  const Tensor merged({result.dtype(), merged_shape}, [&](const Indices& at) {
    Indices whole;
    for (size_t run = 0; run < runs.size(); ++run) {
      std::ranges::copy(topi::merged_position(pipeline_, runs[run], at[run], true), std::back_inserter(whole));
    }
    return result(whole);
  });
  pipeline_.output("out", merged, merged_strides, numbered_axes("axis", merged_shape));
}

void KernelBuilder::build_custom(const Binding& call) {
  std::vector<Tensor> inputs;
  for (const Expr& arg : call.args) inputs.push_back(input(arg));
  std::vector<Shape> strides;
  for (const Expr& result : call.results) strides.push_back(strides_of(result));
  topi::define_custom_kernel({pipeline_, call, std::move(inputs)}, strides);
  if (schedule_.wanted().steps) return;
  schedule_.replay(steps_of(call));
}

void KernelBuilder::build_reference() {
  // Plain loops would leave a GPU with one thread.
  if (const Binding& first = body_.bindings.front();
      first.is("custom_scheduled") && !(is_on_gpu() && steps_of(first).empty()))
    return build_custom(first);
  const std::vector<Tensor> results = evaluate({});
  if (std::ranges::all_of(body_.bindings, is_elementwise)) {
    add_elementwise_output(results.front());
  } else {
    for (size_t i = 0; i < results.size(); ++i) {
      pipeline_.output("out", results[i], strides_of(body_.results[i]), numbered_axes("axis", results[i].shape()));
    }
  }
  autoschedule::schedule_kernel(pipeline_, schedule_, is_on_gpu() ? target_ : target_.host());
}

std::string KernelBuilder::build() {
  if (const OffloadAttrs* offload = offload_of(call_); offload != nullptr && !is_on_gpu()) {
    head_ = &body_.bindings.at(offload->call);
    topi::build_offloaded(*this, offload->intrinsic);
    return topi::kAcceleratorAlgorithm;
  }
  const topi::Variant* variant = head_ != nullptr && target_.uses_templates ? topi::Variant::apply(*this) : nullptr;
  if (variant == nullptr) build_reference();
  return variant == nullptr ? "" : variant->name;
}

}  // namespace kiln
