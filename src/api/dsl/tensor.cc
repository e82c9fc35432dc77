// Axes, placeholders, computes and reductions.

#include <algorithm>

#include "api/dsl/nodes.h"

namespace kiln::dsl {
namespace {

using Kind = custom::ScalarOp::Kind;

Dim to_extent(const Value& size, const std::string& what) {
  Dim extent = to_dim(size, what);
  if (extent.upper_bound() < 0 || extent.lower_bound() > Dim::kMaxExtent) {
    throw error("{} is {}, and must be from 0 to {}", what, extent, with_separators(Dim::kMaxExtent));
  }
  return extent;
}

void check_axes(const Values& axes, const std::string& owner) {
  if (axes.size() > kMaxRank) throw error("{} has {} axes, and the limit is {}", owner, axes.size(), kMaxRank);
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    if (!axis->node().is(Kind::kAxis)) {
      throw error("axis {} of {} is some other value", axis - axes.begin(), owner)
          .help("make it with axis(name, extent)");
    }
    const std::string& name = axis->node().name;
    if (std::any_of(axes.begin(), axis, [&](const Value& earlier) { return earlier.node().name == name; })) {
      throw error("{} has two axes named {}", owner, quote(name));
    }
  }
}

Value reduce(Reducer reducer, const Value& scalar, const Values& axes) {
  check_axes(axes, "a " + to_string(reducer));
  const Value typed = settled(scalar);
  const DType dtype = typed.node().scalar.dtype;
  if (is_storage_only(dtype) || (dtype == DType::kBool && reducer == Reducer::kSum)) {
    throw error("cannot take the {} of elements of {}", to_string(reducer), typed.dtype()).help("cast them first");
  }
  if (axes.empty()) return typed;
  return make_value({.scalar = {.dtype = dtype}, .operands = {typed}, .reducer = reducer, .domain = axes});
}

Value intrinsic(const char* function, DType dtype, Values operands) {
  return make_value(
      {.scalar = {.kind = Kind::kCall, .dtype = dtype, .function = function}, .operands = std::move(operands)});
}

/// A term and its position are one int64 (see topi::ranked), so this is a plain maximum and takes any schedule.
Value position_of(Reducer extreme, const Value& term, const Value& axis) {
  const char* name = extreme == Reducer::kMax ? "argmax" : "argmin";
  check_axes({axis}, fmt::format("an {}", name));
  const Dim& extent = axis.node().scalar.size;
  if (extent.is(0)) throw error("cannot take the {} over {}, which is empty", name, quote(axis.node().name));
  Value key = settled(term);
  const DType dtype = key.node().scalar.dtype;
  if (is_storage_only(dtype))
    throw error("cannot take the {} of elements of {}", name, key.dtype()).help("cast them first");
  if (dtype == DType::kBool) key = cast(key, "uint8");
  if (bit_width(dtype) == 64) {
    // There is no room beside 64 bits, so the extreme is found first. A float term that is evaluated again may round
    // otherwise, as a multiply and an add may fuse, and then the nearest one counts.
    const Value best = reduce(extreme, key, {axis});
    const Value &low = extreme == Reducer::kMax ? key : best, &high = extreme == Reducer::kMax ? best : key;
    const Value is_nan = is_float(dtype) ? call("is_nan", {key}) : Value(0);
    key = is_float(dtype)
              ? where(is_nan || high <= low, 1.0, where(call("is_nan", {best}), 0.0, cast(low - high, "float32")))
              : cast(key == best, "uint8");
    extreme = Reducer::kMax;
  }
  const Value rank = intrinsic(extreme == Reducer::kMax ? "rank_greatest" : "rank_least", DType::kI64, {key, axis});
  const Value position = cast(call("and", {call("not", {max_over(rank, {axis})}), INT32_MAX}), "int32");
  // This tells the analysis of bounds that the position may index a tensor.
  return maximum(minimum(position, from_dim(extent - 1)), 0);
}

}  // namespace

std::string Tensor::name() const { return node_->name; }
std::string Tensor::dtype() const { return dtype_name(node_->type.dtype); }
int Tensor::rank() const { return node_->type.rank(); }

Values Tensor::shape() const {
  Values sizes;
  for (const Dim& size : node_->type.shape) sizes.push_back(from_dim(size));
  return sizes;
}

Value Tensor::at(const Values& indices) const {
  if (std::ssize(indices) != rank()) {
    throw error("{} is {}, so it takes {} indices, not {}", quote(name()), node_->type, rank(), indices.size());
  }
  Values typed;
  for (const Value& index : indices) {
    const DType dtype = index.node().scalar.dtype;
    if (!is_integer(dtype) || is_storage_only(dtype)) {
      throw error("index {} of {} is a {}, and must be an integer", typed.size(), quote(name()), index.dtype())
          .help("divide with // in Python, or cast the index to int32 and clamp it");
    }
    typed.push_back(settled(index));
  }
  return make_value({.scalar = {.kind = Kind::kRead, .dtype = node_->type.dtype}, .operands = typed, .tensor = *this});
}

Value size(const std::string& name) {
  custom::check_name(name, "a size");
  return from_dim(Dim::symbol(name));
}

Value axis(const std::string& name, const Value& extent) {
  custom::check_name(name, "an axis");
  return make_value({.scalar = {.kind = Kind::kAxis, .size = to_extent(extent, "the extent of " + quote(name))},
                     .name = name,
                     .is_index = true});
}

Tensor placeholder(const std::string& name, const Values& shape, const std::string& dtype) {
  custom::check_name(name, "a placeholder");
  if (shape.size() > kMaxRank) throw error("{} has {} axes, and the limit is {}", quote(name), shape.size(), kMaxRank);
  Tensor::Node node{.name = name, .type = {parse_dtype(dtype), {}}};
  for (const Value& size : shape) {
    node.type.shape.push_back(to_extent(size, fmt::format("size {} of {}", node.type.rank(), quote(name))));
  }
  return Tensor(std::make_shared<const Tensor::Node>(std::move(node)));
}

Tensor compute(const std::string& name, const Values& axes, const Value& element) {
  custom::check_name(name, "a compute");
  check_axes(axes, quote(name));
  for (const Value::Node* used : element.node().free_axes) {
    if (std::ranges::any_of(axes, [&](const Value& own) { return &own.node() == used; })) continue;
    throw error("{} depends on the axis {}, which is not one of its own", quote(name), quote(used->name))
        .help(fmt::format("reduce over {}, as sum does", used->name));
  }
  Tensor::Node node{.name = name, .type = {element.node().scalar.dtype, {}}, .axes = axes, .element = settled(element)};
  for (const Value& own : axes) node.type.shape.push_back(own.node().scalar.size);
  return Tensor(std::make_shared<const Tensor::Node>(std::move(node)));
}

Value sum(const Value& scalar, const Values& axes) { return reduce(Reducer::kSum, scalar, axes); }
Value product(const Value& scalar, const Values& axes) { return reduce(Reducer::kProduct, scalar, axes); }
Value max_over(const Value& scalar, const Values& axes) { return reduce(Reducer::kMax, scalar, axes); }
Value min_over(const Value& scalar, const Values& axes) { return reduce(Reducer::kMin, scalar, axes); }

Value argmax(const Value& term, const Value& axis) { return position_of(Reducer::kMax, term, axis); }
Value argmin(const Value& term, const Value& axis) { return position_of(Reducer::kMin, term, axis); }

Value previous(const Value& axis, const Value& first) {
  check_axes({axis}, "a scan");
  const Value typed = settled(first);
  // Not an index, even if `first` is one: it may wrap, and nothing bounds it.
  return where(axis == 0, typed, intrinsic("previous", typed.node().scalar.dtype, {axis}));
}

}  // namespace kiln::dsl
