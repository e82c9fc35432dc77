#pragma once
// The payloads of frames.

#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "kiln/abi.h"

namespace kiln::remote {

template <typename T>
concept Plain = std::is_arithmetic_v<T> || std::is_same_v<T, DLDataType>;

class Writer {
 public:
  template <Plain T>
  Writer& put(T value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    return *this;
  }
  template <Plain T>
  Writer& list(std::span<const T> values) {
    return text({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
  }
  Writer& text(std::string_view text);
  /// They must be dense. One whose `data` is null is sent without.
  Writer& tensors(std::span<const DLTensor> tensors, bool with_data);
  Writer& description(const KilnModelInfo& info);
  Writer& generation(const KilnGeneration& wanted);
  Writer& kernels(std::span<const KilnKernelProfile> kernels);

  [[nodiscard]] const std::string& bytes() const { return bytes_; }

 private:
  void signature(const KilnSignature& side);

  std::string bytes_;
};

/// Takes back what a Writer put, and throws Error if the payload does not hold it. The ABI's structs that it gives
/// point into the reader, and stay valid when that is moved.
class Reader {
 public:
  explicit Reader(std::string payload = {}) : payload_(std::move(payload)) {}

  template <Plain T>
  T get() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }
  template <Plain T>
  std::span<T> list() {
    const std::string_view bytes = text();
    return {reinterpret_cast<T*>(keep(bytes)), bytes.size() / sizeof(T)};
  }
  /// Lasts until the reader is moved.
  std::string_view text();
  std::span<DLTensor> tensors();
  const KilnModelInfo& description();
  KilnGeneration generation();
  std::span<const KilnKernelProfile> kernels();

 private:
  std::string_view take(uint64_t count);
  /// A number of items, of which each takes at least a byte.
  int32_t count();
  /// A copy, aligned for any vector and followed by a null character.
  char* keep(std::string_view bytes);
  template <typename Item, typename Read>
  std::span<Item> items(Read read);
  KilnSignature signature();

  std::string payload_;
  size_t position_ = 0;
  std::vector<std::shared_ptr<void>> kept_;
};

/// The elements of a dense tensor.
std::string_view bytes_of(const DLTensor& tensor);

}  // namespace kiln::remote
