#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace kiln::runtime::os {

/// Shares out plain memory, where there is no C library to do so. A context asks for few and large blocks, so the first
/// gap that fits will do. Any thread may call it.
class Heap {
 public:
  /// Takes the part of a range that is aligned to kAlignment.
  void add(void* memory, size_t bytes);
  void* allocate(size_t bytes);
  void release(void* memory, size_t bytes);
  /// Of the gap that ends at this address, if there is one. Memory that is added there joins it.
  size_t free_bytes_before(uintptr_t end);

 private:
  /// Lies at the start of the free memory that it describes.
  struct Gap {
    Gap* next;
    size_t bytes;
  };

  /// In order of address, and none touching another.
  Gap* gaps_ = nullptr;
  std::atomic<bool> is_locked_ = false;
};

}  // namespace kiln::runtime::os
