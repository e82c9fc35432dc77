#include "ir/expr.h"

#include <algorithm>
#include <new>

#include "ir/elements.h"
#include "ir/op.h"

namespace kiln {

Bytes Bytes::make(size_t size, const std::function<void(std::byte*)>& fill) {
  constexpr std::align_val_t kAlignment{16};
  // Never empty, because a kernel may read one element of a tensor that has none.
  auto* data = static_cast<std::byte*>(::operator new(std::max(size, sizeof(int64_t)), kAlignment));
  std::shared_ptr<const void> owner(data, [](std::byte* dead) { ::operator delete(dead, kAlignment); });
  std::memset(data, 0, sizeof(int64_t));
  fill(data);
  return {{data, size}, std::move(owner)};
}

Bytes Bytes::copy_of(const void* data, size_t size) {
  return make(size, [&](std::byte* out) { std::copy_n(static_cast<const std::byte*>(data), size, out); });
}

struct Expr::Node {
  TensorType type;
  std::string name;
  std::optional<Bytes> bytes;
  std::optional<std::vector<Dim>> tracked;
  int file_bits = 0;
};

Expr Expr::variable(TensorType type, std::string name, std::optional<std::vector<Dim>> tracked) {
  Expr value;
  value.node_ = std::make_shared<const Node>(Node{std::move(type), std::move(name), {}, std::move(tracked)});
  return value;
}

Expr Expr::constant(TensorType type, Bytes bytes, std::string name, int file_bits) {
  if (!(volume(type.shape) * byte_size(type.dtype)).is(std::ssize(bytes.view))) {
    throw InternalError(fmt::format("a constant of type {} was given {} bytes", type, bytes.view.size()));
  }
  Expr value;
  value.node_ = std::make_shared<const Node>(Node{std::move(type), std::move(name), std::move(bytes), {}, file_bits});
  return value;
}

Expr Expr::scalar(DType dtype, double value) {
  ensure(!is_storage_only(dtype), "a scalar of a storage-only type has to be cast from another");
  if (dtype == DType::kBool) value = value != 0 ? 1 : 0;
  return with_element_type(dtype, [&]<typename T>(T element) {
    if constexpr (std::is_integral_v<T>) {
      constexpr T kLow = std::numeric_limits<T>::lowest();
      constexpr T kHigh = std::numeric_limits<T>::max();
      if (value >= static_cast<double>(kHigh)) {
        element = kHigh;
      } else {
        element = value > static_cast<double>(kLow) ? static_cast<T>(value) : kLow;
      }
    } else {
      element = static_cast<T>(value);
    }
    return constant({dtype, {}}, Bytes::copy_of(&element, sizeof(T)));
  });
}

const TensorType& Expr::type() const {
  ensure(node_ != nullptr, "an absent value has no type");
  return node_->type;
}

int Expr::file_bits() const { return node_->file_bits != 0 ? node_->file_bits : bit_width(dtype()); }

const std::string& Expr::name() const {
  ensure(node_ != nullptr, "an absent value has no name");
  return node_->name;
}

bool Expr::is_constant() const { return node_ && node_->bytes; }

const Bytes& Expr::bytes() const {
  if (!node_ || !node_->bytes) throw InternalError("only a constant has bytes");
  return *node_->bytes;
}

std::vector<double> Expr::to_doubles() const {
  ensure(!is_storage_only(dtype()), "a constant of a storage-only type has to be cast before it is read");
  return with_element_type(dtype(), [&]<typename T>(T) {
    const std::span<const T> values = elements<T>();
    return std::vector<double>(values.begin(), values.end());
  });
}

std::optional<std::vector<Dim>> Expr::tracked() const {
  if (!is_constant()) return node_ ? node_->tracked : std::nullopt;
  return element_count(*this) <= kMaxTracked ? constant_dims(*this) : std::nullopt;
}

Span merge(const Span& first, const Span& second) {
  // Without a limit, merging along a chain would take quadratic time.
  constexpr size_t kMaxNodes = 64;
  Span merged = first;
  for (const auto& node : second) {
    if (merged.size() >= kMaxNodes) break;
    if (std::ranges::find(merged, node) == merged.end()) merged.push_back(node);
  }
  return merged;
}

std::string describe(const Span& span) {
  constexpr size_t kMaxShown = 4;
  std::string text;
  for (size_t i = 0; i < std::min(span.size(), kMaxShown); ++i) {
    const SourceNode& node = *span[i];
    if (i > 0) text += ", ";
    text += node.name.empty() ? "an unnamed node" : "node " + quote(node.name);
    text +=
        node.opset == 0 ? fmt::format(" ({})", node.op_type) : fmt::format(" ({}, opset {})", node.op_type, node.opset);
  }
  if (span.size() > kMaxShown) text += fmt::format(" and {} more", span.size() - kMaxShown);
  return text;
}

bool Binding::is(std::string_view op_name) const { return op->name == op_name; }

}  // namespace kiln
