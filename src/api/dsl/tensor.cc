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

}  // namespace kiln::dsl
