#include "remote/contest/tensors.h"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <new>
#include <span>

namespace kiln {
namespace {

constexpr size_t kHugePage = 2 << 20;
constexpr size_t kCacheLine = 64;
constexpr double kFarOff = 1e9;
/// Relative to a tensor's largest magnitude. Winograd's rounding stays some ten times below the first.
constexpr double kFloatTolerance = 2e-4, kHalfTolerance = 1e-2;

size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

size_t count_of(const DLTensor& tensor) {
  size_t count = 1;
  for (const int64_t size : std::span(tensor.shape, tensor.ndim)) count *= std::max<int64_t>(size, 0);
  return count;
}

size_t item_size(const DLTensor& tensor) { return (tensor.dtype.bits + 7) / 8; }
size_t bytes_of(const DLTensor& tensor) { return count_of(tensor) * item_size(tensor); }
bool is(const DLTensor& tensor, int code, int bits) { return tensor.dtype.code == code && tensor.dtype.bits == bits; }

template <typename T>
std::span<T> elements(const DLTensor& tensor) {
  return {static_cast<T*>(tensor.data), count_of(tensor)};
}

template <typename T>
double float_error(const DLTensor& actual, const DLTensor& expected, double tolerance) {
  const std::span<T> got = elements<T>(actual), wanted = elements<T>(expected);
  double largest = 1e-30, difference = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    const double a = got[i], b = wanted[i];
    if (std::isfinite(a) && std::isfinite(b)) {
      largest = std::max(largest, std::abs(b));
      difference = std::max(difference, std::abs(a - b));
    } else if (a != b && !(std::isnan(a) && std::isnan(b))) {
      return kFarOff;
    }
  }
  return std::min(difference / largest / tolerance, kFarOff);
}

/// A float sum that is then quantized may round the other way now and then.
template <typename T>
double quantized_error(const DLTensor& actual, const DLTensor& expected) {
  const std::span<T> got = elements<T>(actual), wanted = elements<T>(expected);
  size_t off_by_one = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::abs(got[i] - wanted[i]) > 1) return kFarOff;
    off_by_one += got[i] != wanted[i] ? 1 : 0;
  }
  return static_cast<double>(off_by_one) / (1 + 1e-3 * static_cast<double>(got.size()));
}

double error_of(const DLTensor& actual, const DLTensor& expected) {
  if (actual.data == nullptr || std::memcmp(actual.data, expected.data, bytes_of(actual)) == 0) return 0;
  if (is(actual, KILN_FLOAT, 16)) return float_error<_Float16>(actual, expected, kHalfTolerance);
  if (is(actual, KILN_FLOAT, 32)) return float_error<float>(actual, expected, kFloatTolerance);
  if (is(actual, KILN_FLOAT, 64)) return float_error<double>(actual, expected, kFloatTolerance);
  if (is(actual, KILN_UINT, 8)) return quantized_error<uint8_t>(actual, expected);
  if (is(actual, KILN_INT, 8)) return quantized_error<int8_t>(actual, expected);
  return kFarOff;
}

}  // namespace

ContestTensors::ContestTensors(const KilnSignature& signature, Shapes shapes) : shapes_(std::move(shapes)) {
  for (const KilnTensorInfo& info : std::span(signature.tensors, signature.tensor_count)) {
    tensors_.push_back(kiln_tensor(&info, nullptr, shapes_.empty() ? nullptr : shapes_.at(tensors_.size()).data()));
    size_ += round_up(bytes_of(tensors_.back()) + 1, kCacheLine);
  }
  const size_t reserved = round_up(size_ + 1, kHugePage);
  memory_.reset(std::aligned_alloc(kHugePage, reserved));
  if (!memory_) throw std::bad_alloc();
  madvise(memory_.get(), reserved, MADV_HUGEPAGE);
  auto* next = static_cast<std::byte*>(memory_.get());
  for (DLTensor& tensor : tensors_) {
    if (std::all_of(tensor.shape, tensor.shape + tensor.ndim, [](int64_t size) { return size >= 0; }))
      tensor.data = next;
    next += round_up(bytes_of(tensor) + 1, kCacheLine);
  }
}

void ContestTensors::make_up(bool varied) {
  uint64_t state = 1;
  const auto bits = [&] { return static_cast<uint32_t>((state = state * 6364136223846793005U + 1) >> 40); };
  const auto real = [&] { return static_cast<float>(bits()) * (varied ? 0x1p-23F : 0x1p-24F) - (varied ? 1.F : 0.F); };
  for (const DLTensor& tensor : tensors_) {
    if (tensor.data == nullptr) continue;
    if (is(tensor, KILN_FLOAT, 32)) {
      std::ranges::generate(elements<float>(tensor), real);
      continue;
    }
    std::memset(tensor.data, 0, bytes_of(tensor));
    if (is(tensor, KILN_FLOAT, 64)) std::ranges::generate(elements<double>(tensor), real);
    if (is(tensor, KILN_FLOAT, 16))
      std::ranges::generate(elements<_Float16>(tensor), [&] { return static_cast<_Float16>(real()); });
    const int code = tensor.dtype.code;
    if (code != KILN_INT && code != KILN_UINT && code != KILN_BOOL) continue;
    const uint32_t mask = code != KILN_BOOL && tensor.dtype.bits == 8 ? 0xFF : 1;
    for (size_t at = 0, end = bytes_of(tensor); at < end; at += item_size(tensor))
      static_cast<uint8_t*>(tensor.data)[at] = varied ? bits() & mask : 1;
  }
}

void ContestTensors::poison() { std::memset(memory_.get(), 0xFF, size_); }

double ContestTensors::error_from(const ContestTensors& expected) const {
  double error = 0;
  for (size_t i = 0; i < tensors_.size(); ++i) error = std::max(error, error_of(tensors_[i], expected.tensors_.at(i)));
  return error;
}

}  // namespace kiln
