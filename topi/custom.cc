// Turns a user's compute (ir/custom/program.h) into stages. Its scalar operations are the reference computes of the
// elementwise operators, so they treat NaN, overflow and division by zero as those do.

#include "topi/custom.h"

#include <algorithm>

#include "ir/custom/bounds.h"
#include "ir/custom/scan.h"
#include "ir/ops/custom.h"
#include "ir/ops/elementwise.h"
#include "topi/reducer.h"

namespace kiln::topi {
namespace {

using custom::ScalarOp;

Value index_operation(const std::string& name, const Value& a, const Value& b) {
  if (name == "add") return a + b;
  if (name == "sub") return a - b;
  if (name == "mul") return a * b;
  if (name == "div") return a / b;
  if (name == "mod") return a % b;
  return name == "min" ? Halide::min(a, b) : Halide::max(a, b);
}

bool has_negative_factor(const Value& index) {
  namespace hi = Halide::Internal;
  if (const auto* sum = index.as<hi::Add>()) return has_negative_factor(sum->a) || has_negative_factor(sum->b);
  const auto* product = index.as<hi::Mul>();
  return product != nullptr && (hi::is_negative_const(product->b) || has_negative_factor(product->a));
}

/// One stage's scalars, as a function of its axes and its domain.
class Element {
 public:
  /// `tensors` are the `inputs` inputs, and then the earlier stages.
  Element(Pipeline& pipeline, custom::Stage stage, std::vector<Tensor> tensors, size_t inputs,
          std::set<int> guarded_reads)
      : pipeline_(&pipeline),
        stage_(std::move(stage)),
        tensors_(std::move(tensors)),
        inputs_(static_cast<int>(inputs)),
        guarded_reads_(std::move(guarded_reads)) {}

  /// `previous` is for a scan.
  Value operator()(const Indices& position, const Value& previous = {}) const {
    std::vector<Value> values;
    for (const ScalarOp& scalar : stage_.scalars) {
      std::vector<Value> operands;
      for (const int operand : scalar.operands) operands.push_back(values[operand]);
      const bool is_guarded = guarded_reads_.contains(static_cast<int>(values.size()));
      values.push_back(custom::is_previous(scalar) ? previous
                       : is_guarded                ? guarded_read(scalar, operands)
                                                   : evaluate(scalar, operands, position));
    }
    return values.back();
  }

 private:
  [[nodiscard]] Value evaluate(const ScalarOp& scalar, const std::vector<Value>& operands,
                               const Indices& position) const {
    const Halide::Type type = halide_type(scalar.dtype);
    switch (scalar.kind) {
      case ScalarOp::Kind::kAxis:
        return position.at(scalar.number);
      case ScalarOp::Kind::kSize:
        if (scalar.size.is_static()) return Halide::Internal::make_const(type, scalar.size.value());
        return type.is_bool() ? pipeline_->integer(scalar.size) != 0
                              : Halide::cast(type, pipeline_->integer(scalar.size));
      case ScalarOp::Kind::kReal:
        return Halide::Internal::make_const(type, scalar.real);
      case ScalarOp::Kind::kRead:
        return read(scalar, operands);
      case ScalarOp::Kind::kIndex:
        return index_operation(scalar.function, operands[0], operands[1]);
      default:
        return call(scalar, operands);
    }
  }

  [[nodiscard]] Value call(const ScalarOp& scalar, const std::vector<Value>& operands) const {
    if (scalar.function.starts_with("rank_"))
      return ranked(operands[0], operands[1], scalar.function == "rank_greatest");
    Binding operation{.op = &Op::get(scalar.function), .results = {Expr::variable({scalar.dtype, {}})}};
    if (scalar.function == "cast") {
      CastAttrs attrs;
      attrs.to = scalar.dtype;
      operation.attrs = attrs;
    }
    std::vector<Tensor> inputs;
    for (size_t k = 0; k < operands.size(); ++k) {
      operation.args.push_back(Expr::variable({stage_.scalars[scalar.operands[k]].dtype, {}}));
      inputs.emplace_back(operation.args.back().type(), [value = operands[k]](const Indices&) { return value; });
    }
    return compute(*pipeline_, operation, std::move(inputs)).front()({});
  }

  [[nodiscard]] Value read(const ScalarOp& scalar, Indices at) const {
    const Tensor& tensor = tensors_.at(scalar.number);
    for (int axis = 0; scalar.number >= inputs_ && axis < tensor.rank(); ++axis) {
      // Halide bounds each use of an axis by itself, so for `3 * i + -2 * i` it would compute past the stage's shape.
      if (!has_negative_factor(at[axis])) continue;
      at[axis] = Halide::unsafe_promise_clamped(at[axis], 0, pipeline_->index(tensor.dim(axis)) - 1);
    }
    return tensor(at);
  }

  [[nodiscard]] Value guarded_read(const ScalarOp& scalar, const Indices& at) const {
    namespace hi = Halide::Internal;
    const Tensor& tensor = tensors_.at(scalar.number);
    // An empty input can be read at index 0. An empty stage has no storage, and its own reads were never bounded.
    const Dim has_elements = scalar.number < inputs_ ? Dim(1) : less(0, volume(tensor.shape()));
    const Value nothing = hi::make_zero(halide_type(scalar.dtype));
    if (has_elements.is(0)) return nothing;
    const Value element = tensor(clamped(at, tensor));
    if (has_elements.is(1)) return element;
    return hi::Call::make(element.type(), hi::Call::if_then_else,
                          {pipeline_->integer(has_elements) != 0, element, nothing}, hi::Call::PureIntrinsic);
  }

  [[nodiscard]] Indices clamped(Indices at, const Tensor& tensor) const {
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      const Halide::Type type = at[axis].type();
      const Halide::Type wide = type == Halide::Int(32) || type.bits() == 64 ? type : Halide::Int(64);
      const Value last = Halide::cast(wide, pipeline_->index(max(tensor.dim(axis) - 1, 0)));
      at[axis] = Halide::clamp(Halide::cast(wide, at[axis]), Halide::Internal::make_zero(wide), last);
    }
    return at;
  }

  Pipeline* pipeline_;
  custom::Stage stage_;
  std::vector<Tensor> tensors_;
  int inputs_;
  std::set<int> guarded_reads_;
};

/// The default schedule makes up names for loops, which could clash with the user's.
enum class Naming : uint8_t { kUsers, kNumbered };

Axes axes_of(const std::vector<custom::Axis>& own, Naming naming, const std::string& prefix) {
  Axes axes;
  for (const custom::Axis& axis : own) {
    axes.push_back({naming == Naming::kUsers ? axis.name : prefix + std::to_string(axes.size()), axis.extent});
  }
  return axes;
}

Tensor define_scan(Pipeline& pipeline, const custom::Stage& stage, int along, const Element& element, Naming naming) {
  Axes domain = axes_of(stage.axes, naming, "r");
  domain[along].is_ordered = true;
  const Value zero = Halide::Internal::make_zero(halide_type(stage.type().dtype));
  const auto step = [&](const Tensor& self, const Indices& at) -> Write {
    Indices before = at;
    before[along] = Halide::max(at[along] - 1, 0);
    return {at, element(at, self(before))};
  };
  return pipeline.scatter(stage.name, {stage.type(), [zero](const Indices&) { return zero; }}, domain, step);
}

Tensor define_stage(Pipeline& pipeline, const custom::Stage& stage, const Element& element, Naming naming) {
  if (const auto along = custom::scan_axis(stage)) return define_scan(pipeline, stage, *along, element, naming);
  const DType dtype = stage.type().dtype;
  const Axes axes = axes_of(stage.axes, naming, "i");
  if (!stage.reducer) return pipeline.map(stage.name, dtype, axes, element);
  return pipeline.reduce(stage.name, dtype, axes, axes_of(stage.domain, naming, "r"),
                         identity(*stage.reducer, halide_type(dtype)),
                         [&](const Value& so_far, Indices at, const Indices& step) {
                           at.insert(at.end(), step.begin(), step.end());
                           return combine(*stage.reducer, so_far, element(at));
                         });
}

/// Defines every stage but the outputs, and gives those by their elements.
std::vector<Tensor> define_stages(const Compute& call, const custom::Program& program, Naming naming) {
  std::vector<Tensor> tensors = call.inputs();
  std::vector<TensorType> types;
  for (const Tensor& input : tensors) types.push_back(input.type());
  types = custom::check_types(program, std::move(types));

  for (int number = 0; number < std::ssize(program.stages); ++number) {
    const custom::Stage& stage = program.stages[number];
    const Element element(call.pipeline(), stage, tensors, program.inputs.size(),
                          custom::find_bounds(program, stage, types).guarded_reads);
    const bool is_output = std::ranges::count(program.outputs, number) > 0;
    tensors.push_back(is_output ? Tensor(stage.type(), element)
                                : define_stage(call.pipeline(), stage, element, naming));
  }
  std::vector<Tensor> outputs;
  for (const int output : program.outputs) outputs.push_back(tensors[program.inputs.size() + output]);
  return outputs;
}

std::vector<Tensor> reference(const Compute& call) {
  return define_stages(call, custom::parse_program(call.attrs<CustomAttrs>().compute), Naming::kNumbered);
}
KILN_COMPUTE("custom", reference);
KILN_COMPUTE("custom_scheduled", reference);

}  // namespace

Value ranked(const Value& x, const Value& position, bool greatest) {
  Value order =
      x.type() == Halide::UInt(32) ? Halide::reinterpret<int32_t>(x ^ Value(0x80000000U)) : Halide::cast<int32_t>(x);
  Value is_nan;
  if (x.type().is_float()) {
    const Value bits = Halide::reinterpret<int32_t>(x), magnitude = bits & INT32_MAX;
    order = Halide::select(bits < 0, -magnitude, magnitude);  // The two zeros are equal.
    is_nan = magnitude > 0x7f800000;
  }
  if (!greatest) order = ~order;
  if (is_nan.defined()) order = Halide::select(is_nan, INT32_MAX, order);
  const auto half = [](const Value& bits) { return Halide::cast<uint64_t>(Halide::reinterpret<uint32_t>(bits)); };
  return Halide::reinterpret<int64_t>((half(order) << 32) | half(~position));
}

void define_custom_kernel(const Compute& call, const std::vector<Shape>& strides) {
  const custom::Program program = custom::parse_program(call.attrs<CustomAttrs>().compute);
  const std::vector<Tensor> outputs = define_stages(call, program, Naming::kUsers);
  for (size_t k = 0; k < outputs.size(); ++k) {
    const custom::Stage& stage = program.stages[program.outputs[k]];
    call.pipeline().output(stage.name, outputs[k], strides.at(k), axes_of(stage.axes, Naming::kUsers, ""));
  }
}

}  // namespace kiln::topi
