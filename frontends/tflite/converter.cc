#include "frontends/tflite/converter.h"

#include "ir/ops/checks.h"
#include "ir/ops/sizes.h"

namespace kiln::tflite_frontend {
namespace {

std::map<std::string, Converter>& converters() {
  static std::map<std::string, Converter> table;
  return table;
}

}  // namespace

const Converter* find_converter(const Operator& op) {
  const auto found = converters().find(op.is_custom ? "custom:" + op.type : op.type);
  return found == converters().end() ? nullptr : &found->second;
}

Converter& declare_converter(const std::string& name, Converter converter) {
  return converters()[name] = std::move(converter);
}

Converter& declare_converter(const std::string& name, std::function<Expr(const Node&)> converter) {
  return converters()[name] = [single = std::move(converter)](const Node& node) { return std::vector{single(node)}; };
}

int64_t Node::tensor(int index) const {
  if (!has_input(index))
    throw error("{} lacks its input {}", type(), index).help("download or convert the model again");
  return op_.inputs[index];
}

bool Node::computes_sizes() const {
  bool varies = false;
  for (int index = 0; index < input_count(); ++index) {
    if (!has_input(index)) continue;
    if (!stored(index).tracked()) return false;
    varies |= !stored(index).is_constant();
  }
  return varies;
}

Expr Node::input(int index) const {
  const Expr value = scope_.real(tensor(index));
  return value.dtype() == DType::kI32 && computes_sizes() ? cast_keeping_sizes(builder(), value, DType::kI64) : value;
}

std::vector<Expr> Node::inputs() const {
  std::vector<Expr> all = {input(0)};
  for (int index = 1; index < input_count(); ++index) all.push_back(input(index));
  return all;
}

Expr Node::floats(int index, int rank, std::string_view role) const {
  Expr value = input(index);
  expect_dtype(value.type(), DType::kF32, role);
  expect_rank(value.type(), rank, role);
  return value;
}

Shape Node::dims(int index, std::optional<int64_t> count) const {
  const Expr value = stored(index);
  const int64_t size = volume(value.shape()).value_or(Dim::kMaxExtent);
  if (!is_integer(value.dtype()) || size != count.value_or(size) ||
      (size > Expr::kMaxTracked && !value.is_constant())) {
    throw error("input {} of {} must hold {} integers, but is {}", index, type(),
                count ? fmt::to_string(*count) : "a few", value.type())
        .help("check the shapes of the inputs, or fix them with --shape");
  }
  Shape elements;
  if (value.is_constant()) {
    constexpr auto kLimit = static_cast<double>(Dim::kMaxExtent + 1);
    for (const double element : value.to_doubles())
      elements.emplace_back(static_cast<int64_t>(std::clamp(element, -kLimit, kLimit)));
  } else {
    for (const Dim& element : builder().to_dims(value)) elements.push_back(within_index_range(element));
  }
  return elements;
}

Ints Node::integers(int index, std::optional<int64_t> count) const {
  const Shape elements = dims(index, count);
  if (!is_static(elements)) {
    throw error("input {} of {} must be known when compiling", index, type())
        .help("make it a constant, or fix the shapes that it depends on with --shape");
  }
  return to_ints(elements);
}

std::vector<uint8_t> Node::custom_options() const {
  const auto* bytes = op_.stored->custom_options();
  return bytes == nullptr ? std::vector<uint8_t>() : std::vector(bytes->data(), bytes->data() + bytes->size());
}

const flatbuffers::Table* Node::empty_table() {
  static const flatbuffers::DetachedBuffer kBuffer = [] {
    flatbuffers::FlatBufferBuilder writer;
    writer.Finish(fb::CreateUnread(writer));
    return writer.Release();
  }();
  return flatbuffers::GetRoot<flatbuffers::Table>(kBuffer.data());
}

int checked_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    throw error("there is no axis {} in a tensor of rank {}", axis, rank).help("check the ranks of the inputs");
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Expr cast_keeping_sizes(Builder& b, const Expr& x, DType dtype) {
  const auto holds_sizes = [](DType type) { return type == DType::kI32 || type == DType::kI64; };
  const bool may_be_sizes = x.dtype() != dtype && holds_sizes(x.dtype()) && holds_sizes(dtype) && !x.is_constant();
  const std::optional<Shape> sizes = may_be_sizes ? x.tracked() : std::nullopt;
  return sizes ? b.from_dims(*sizes, to_ints(x.shape()), dtype) : op::cast(b, x, dtype);
}

Expr activate(const Node& node, const Expr& x, fb::Activation activation) {
  const Elementwise value(node.builder(), x);
  switch (activation) {
    case fb::Activation::NONE:
      return x;
    case fb::Activation::RELU:
      return value.apply("relu");
    case fb::Activation::RELU_N1_TO_1:
      return value.clamp(-1, 1);
    case fb::Activation::RELU6:
      return value.clamp(0, 6);
    default:
      // LiteRT's kernels ignore the other two, so no converter fuses them.
      throw error("the fused activation {} is not supported", static_cast<int>(activation))
          .help("make the activation an operator of its own");
  }
}

}  // namespace kiln::tflite_frontend
