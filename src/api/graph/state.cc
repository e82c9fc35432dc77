#include "api/graph/state.h"

namespace kiln {

dsl::Tensor GraphBuilder::State::expose(const Expr& value, std::string name) {
  if (const auto known = placeholders_.find(value); known != placeholders_.end()) return known->second;
  const dsl::Tensor tensor(std::make_shared<const dsl::Tensor::Node>(std::move(name), value.type()));
  placeholders_.emplace(value, tensor);
  remember(tensor, value);
  return tensor;
}

dsl::Tensors GraphBuilder::State::expose(const std::vector<Expr>& values, const std::string& name) {
  dsl::Tensors tensors;
  for (const Expr& value : values) tensors.push_back(expose(value, name));
  return tensors;
}

dsl::Value GraphBuilder::State::expose(const Dim& size) {
  for (const Dim& symbol : size.symbols()) symbols_.insert(symbol.name());
  return dsl::from_dim(size);
}

Expr GraphBuilder::State::stored(const dsl::Tensor& tensor) {
  if (const auto known = values_.find(&tensor.node()); known != values_.end()) return known->second.value;
  if (!tensor.node().element) {
    throw error("{} is not a tensor of this {}", quote(tensor.name()), owner_)
        .help(fmt::format("start from the {0}'s inputs, and keep no tensor from one {0} to the next", owner_));
  }
  dsl::Staging staging{.is_stored = [&](const dsl::Tensor& read) { return values_.contains(&read.node()); }};
  const dsl::FlatCompute flat = dsl::flatten({tensor}, staging);
  CustomAttrs attrs;
  attrs.compute = to_string(flat.program);
  Expr value = call_custom("custom", flat, attrs).front();
  remember(tensor, value);
  return value;
}

std::vector<Expr> GraphBuilder::State::stored(const dsl::Tensors& tensors) {
  std::vector<Expr> values;
  for (const dsl::Tensor& tensor : tensors) values.push_back(stored(tensor));
  return values;
}

std::vector<Expr> GraphBuilder::State::call_custom(std::string_view op, const dsl::FlatCompute& flat,
                                                   const CustomAttrs& attrs) {
  std::vector<Expr> operands = stored(flat.inputs);
  for (const Dim& symbol : dsl::symbols_of(flat.program)) require_defined(symbol);
  return builder().call_multi(op, std::move(operands), attrs);
}

void GraphBuilder::State::require_defined(const Dim& size) const {
  for (const Dim& symbol : size.symbols()) {
    if (symbols_.contains(symbol.name())) continue;
    throw error("the size {} is not one of this {}'s", symbol, owner_).help("take sizes from the shapes of its inputs");
  }
}

void GraphBuilder::State::forget_tensors() {
  values_.clear();
  placeholders_.clear();
}

void GraphBuilder::State::remember(const dsl::Tensor& tensor, const Expr& value) {
  for (const Dim& size : value.shape()) expose(size);
  values_.emplace(&tensor.node(), Entry{tensor, value});
}

}  // namespace kiln
