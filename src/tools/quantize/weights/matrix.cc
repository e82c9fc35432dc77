#include "tools/quantize/weights/matrix.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <string_view>

namespace kiln::quantize {
namespace {

/// Baseline x86-64 has no instruction for the conversion.
const std::vector<float>& float16_values() {
  static const std::vector<float> values = [] {
    std::vector<float> all;
    for (int bits = 0; bits <= UINT16_MAX; ++bits)
      all.push_back(static_cast<float>(std::bit_cast<_Float16>(static_cast<uint16_t>(bits))));
    return all;
  }();
  return values;
}

/// Calls `visit` with a function from an element's position to its value.
template <typename Visit>
auto with_reader(const Expr& constant, const Visit& visit) {
  if (constant.dtype() == DType::kF32) return visit([all = constant.elements<float>()](int64_t at) { return all[at]; });
  const std::span<const uint16_t> bits = constant.elements<uint16_t>();
  if (constant.dtype() == DType::kBF16)
    return visit([bits](int64_t at) { return std::bit_cast<float>(uint32_t{bits[at]} << 16); });
  return visit([bits, values = float16_values().data()](int64_t at) { return values[bits[at]]; });
}

}  // namespace

std::vector<float> Matrix::strip(int64_t index, int64_t stride) const {
  const int64_t height = rows(), width = depth();
  const int64_t first = index * kStripRows, count = std::min(kStripRows, height - first);
  std::vector<float> values(count * stride);
  with_reader(constant_, [&](const auto& read) {
    if (is_transposed_) {
      for (int64_t k = 0; k < width; ++k) {
        for (int64_t row = 0; row < count; ++row) values[row * stride + k] = read(k * height + first + row);
      }
      return;
    }
    for (int64_t row = 0; row < count; ++row) {
      for (int64_t k = 0; k < width; ++k) values[row * stride + k] = read((first + row) * width + k);
    }
  });
  return values;
}

float Matrix::peak() const {
  return with_reader(constant_, [count = rows() * depth()](const auto& read) {
    // Magnitudes order as their bits do, with NaN past infinity.
    int32_t most = 0;
    for (int64_t at = 0; at < count; ++at) most = std::max(most, std::bit_cast<int32_t>(std::abs(read(at))));
    return std::bit_cast<float>(std::min(most, std::bit_cast<int32_t>(std::numeric_limits<float>::infinity())));
  });
}

size_t Matrix::fingerprint() const {
  const std::vector<float> middle = strip(strips() / 2, depth());
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(middle.data()), middle.size() * sizeof(float)});
}

bool Matrix::equals(const Matrix& other) const {
  if (rows() != other.rows() || depth() != other.depth()) return false;
  for (int64_t index = 0; index < strips(); ++index) {
    if (strip(index, depth()) != other.strip(index, depth())) return false;
  }
  return true;
}

}  // namespace kiln::quantize
