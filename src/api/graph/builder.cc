// kiln::GraphBuilder: the calls by which a Graph and a converter add to the IR.
#include <algorithm>
#include <cmath>
#include <regex>
#include <set>
#include <sstream>

#include "api/dsl/schedule.h"
#include "api/graph/state.h"
#include "ir/compose/conv.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/movement.h"
#include "ir/reference.h"

namespace kiln {
namespace {

const Op& find_op(const std::string& name) {
  if (const Op* op = Op::find(name); op != nullptr && is_for_converters(*op)) return *op;
  std::set<std::string> names;
  for (const Op* op : dmlc::Registry<Op>::List()) {
    if (is_for_converters(*op)) names.insert(op->name);
  }
  throw error("the IR has no operator {}", quote(name)).help(fmt::format("choose from {}", fmt::join(names, ", ")));
}

Attrs parse_attributes(const Op& op, const Attributes& attributes) {
  AttrFields fields;
  for (const auto& [name, attribute] : attributes) fields[name] = attribute.text();
  // An element type may have the name that it has everywhere else, or the IR's short one.
  if (const auto type = fields.find("to");
      type != fields.end() && !std::regex_match(type->second, std::regex(R"(b?[fiu]\d.*)")))
    type->second = to_string(dsl::parse_dtype(type->second));
  if (!op.parse_attrs) {
    if (fields.empty()) return {};
    throw error("{} takes no attributes, and is given {}", op.name, quote(fields.begin()->first));
  }
  try {
    return op.parse_attrs(fields);
  } catch (const dmlc::ParamError& failure) {
    // dmlc leaves gaps in these two where it would name a C++ type.
    std::string reason =
        std::regex_replace(failure.what(), std::regex(R"(Required parameter (\w+) of.*)"), "$1 is required");
    reason = std::regex_replace(reason, std::regex(R"(Invalid Parameter format for (\w+) expect.* but value=)"),
                                "$1 cannot be ");
    Error fault = error("the attributes of {} are wrong: {}", op.name,
                        reason.substr(0, std::min(reason.find('\n'), reason.find(", Possible"))));
    for (const dmlc::ParamFieldInfo& field : op.arguments) {
      fault = std::move(fault).note(fmt::format("{}: {}", field.name, describe_attribute(field)));
    }
    throw std::move(fault).help("correct the call");
  }
}

/// The IR leaves this to the caller, since a frontend usually clamps the bounds.
void require_slice_inside(Builder& b, const Expr& x, const SliceAttrs& attrs) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim &first = attrs.starts[axis], &size = attrs.sizes[axis];
    const Dim last = first + (size - 1) * attrs.steps[axis];
    b.require(either(less(size, 1), both(less_equal(0, min(first, last)), less(max(first, last), x.dim(axis)))),
              "cannot take indices {} to {} from axis {}, of size {}", {first, last, axis, x.dim(axis)},
              "correct the call, or give inputs of sizes that fit it");
  }
}

void require_count(const std::vector<int64_t>& shape, int64_t count) {
  const bool is_negative = std::ranges::any_of(shape, [](int64_t size) { return size < 0; });
  if (is_negative || !volume(to_shape(shape)).is(count))
    throw error("a constant of shape [{}] cannot hold {} elements", fmt::join(shape, ", "), count);
}

/// By the lowerings that bring transposed and 3D convolutions to the fast kernels.
Expr convolve(Builder& b, const std::string& op, std::vector<Expr> args, const Attrs& given) {
  Expr bias;
  if (args.size() == 3) {
    bias = args.back();
    args.pop_back();
  }
  // The lowerings trust their operands, which the plain call checks.
  const Dim filters = b.nested().call(op, args, given).dim(-1);
  if (bias && bias.type() != TensorType{args[0].dtype(), {filters}})
    throw error("the bias of {} must be {}, but is {}", op, TensorType{args[0].dtype(), {filters}}, bias.type());
  const auto& attrs = given.as<ConvAttrs>();
  const compose::Window window{compose::spatial_sizes(args[1]), attrs.strides, attrs.dilations, attrs.before,
                               attrs.after};
  if (op == "conv_transpose")
    return compose::convolve_image_transposed(b, args[0], args[1], bias, window, attrs.groups);
  const Expr y = compose::convolve_image(b, args[0], args[1], window, attrs.groups);
  return bias ? op::add(b, y, bias) : y;
}

}  // namespace

Attribute::Attribute(const dsl::Value& number) : values_({number}) {
  std::ostringstream text;
  if (number.node().is(custom::ScalarOp::Kind::kReal)) {
    text << fmt::to_string(number.node().scalar.real);
  } else {
    text << dsl::to_dim(number, "an attribute");
  }
  text_ = text.str();
}

Attribute::Attribute(const dsl::Values& list) : values_(list) {
  std::vector<std::string> items;
  for (const dsl::Value& item : list) items.push_back(Attribute(item).text());
  text_ = fmt::format("[{}]", fmt::join(items, ", "));
}

std::optional<std::vector<double>> GraphBuilder::values(const dsl::Tensor& tensor) const {
  Expr value = state_->stored(tensor);
  if (value.is_constant() && is_storage_only(value.dtype())) value = op::cast(state_->builder(), value, DType::kF32);
  return value.is_constant() ? std::optional(value.to_doubles()) : std::nullopt;
}

dsl::Values GraphBuilder::sizes(const dsl::Tensor& tensor) const try {
  dsl::Values result;
  for (const Dim& size : state_->builder().to_dims(state_->stored(tensor))) result.push_back(state_->expose(size));
  return result;
} catch (Error& fault) {
  throw state_->locate(std::move(fault));
}

void GraphBuilder::require(const dsl::Value& condition, const std::string& message) const try {
  const Dim holds = dsl::to_dim(condition, "what is required");
  state_->require_defined(holds);
  // A guard would take "{}" for the place of a number.
  std::string text = message;
  for (size_t hole = 0; (hole = text.find("{}", hole)) != std::string::npos;) text.insert(++hole, " ");
  state_->builder().require(negation(negation(holds)), std::move(text));
} catch (Error& fault) {
  throw state_->locate(std::move(fault));
}

dsl::Tensor GraphBuilder::constant(const std::vector<double>& elements, const std::vector<int64_t>& shape,
                                   const std::string& dtype) const {
  require_count(shape, std::ssize(elements));
  const DType type = dsl::parse_dtype(dtype);
  for (const double element : is_integer(type) ? std::span(elements) : std::span<const double>()) {
    const double end = std::ldexp(1.0, bit_width(type) - (is_signed_integer(type) ? 1 : 0));
    if (std::trunc(element) >= (is_signed_integer(type) ? -end : 0) && element < end) continue;
    throw error("{} does not fit {}", element, dtype).help("use a wider type");
  }
  const Expr value = type == DType::kF32
                         ? Expr::constant(type, shape, std::vector<float>(elements.begin(), elements.end()))
                         : Expr::constant(DType::kF64, shape, elements);
  return state_->expose(op::cast(state_->builder(), value, type), "constant");
}

dsl::Tensor GraphBuilder::constant_from_bytes(std::span<const std::byte> bytes, const std::vector<int64_t>& shape,
                                              const std::string& dtype) const {
  const DType type = dsl::parse_dtype(dtype);
  if (bytes.size() % byte_size(type) != 0) throw error("{} bytes are no whole number of {}", bytes.size(), dtype);
  require_count(shape, std::ssize(bytes) / byte_size(type));
  return state_->expose(Expr::constant({type, to_shape(shape)}, Bytes::copy_of(bytes.data(), bytes.size())),
                        "constant");
}

dsl::Tensor GraphBuilder::from_sizes(const dsl::Values& sizes) const {
  std::vector<Dim> elements;
  for (const dsl::Value& size : sizes) state_->require_defined(elements.emplace_back(dsl::to_dim(size, "a size")));
  return state_->expose(state_->builder().from_dims(std::move(elements), {std::ssize(sizes)}), "sizes");
}

dsl::Tensors GraphBuilder::call_multi(const std::string& op, const dsl::Tensors& operands,
                                      const Attributes& attributes) const try {
  const Op& found = find_op(op);
  Attrs attrs = parse_attributes(found, attributes);
  std::vector<Expr> args = state_->stored(operands);
  for (const auto& [name, attribute] : attributes) {
    for (const dsl::Value& value : attribute.values()) state_->require_defined(value.node().scalar.size);
  }
  Builder& builder = state_->builder();
  if (op == "conv" || op == "conv_transpose") return {state_->expose(convolve(builder, op, args, attrs), op)};
  if (found.fusion_class != Fusion::kElementwise || args.empty()) {
    const std::vector<Expr> results = builder.call_multi(op, args, attrs);
    if (op == "slice") require_slice_inside(builder, args[0], attrs.as<SliceAttrs>());
    return state_->expose(results, op);
  }
  return {state_->expose(op::elementwise(builder, op, std::move(args), std::move(attrs)), op)};
} catch (Error& fault) {
  throw state_->locate(std::move(fault));
}

dsl::Tensor GraphBuilder::call(const std::string& op, const dsl::Tensors& operands,
                               const Attributes& attributes) const {
  const dsl::Tensors results = call_multi(op, operands, attributes);
  if (results.size() != 1) throw error("{} has {} results", op, results.size()).help("use call_multi");
  return results.front();
}

dsl::Tensors GraphBuilder::build(const dsl::Schedule& schedule) const try {
  return state_->expose(state_->call_custom("custom_scheduled", schedule.state().flat, attributes_of(schedule)),
                        "scheduled");
} catch (Error& fault) {
  throw state_->locate(std::move(fault));
}

}  // namespace kiln
