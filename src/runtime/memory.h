#pragma once

#include <cstddef>
#include <cstdint>

#include "kiln/abi.h"
#include "runtime/host_interface.h"

namespace kiln::runtime {

constexpr size_t round_up(size_t size, size_t step = kAlignment) { return (size + step - 1) / step * step; }

/// The system's.
KilnAllocator default_allocator();

/// Memory from an allocator, aligned to kAlignment. Requests have 64 bits, so that one that is too large for 32 fails.
struct Region {
  std::byte* data = nullptr;
  size_t size = 0;

  /// Replaces it with uninitialised memory, or leaves it empty and gives false.
  bool reset(const KilnAllocator& allocator, uint64_t bytes);
  void release(const KilnAllocator& allocator);
};

/// Lays arrays end to end, each aligned to kAlignment. With no base it only adds up their sizes.
class Layout {
 public:
  explicit Layout(void* base = nullptr) : base_(static_cast<std::byte*>(base)) {}

  template <typename T>
  T* take(uint64_t count) {
    const uint64_t offset = size_;
    size_ += (count * sizeof(T) + kAlignment - 1) / kAlignment * kAlignment;
    return base_ == nullptr ? nullptr : reinterpret_cast<T*>(base_ + offset);
  }
  [[nodiscard]] uint64_t size() const { return size_; }

 private:
  std::byte* base_;
  uint64_t size_ = 0;
};

/// One thread's memory for the temporaries of kernels. Blocks may be freed in any order, and their room comes back
/// when everything above them is free. Once it has been too small, it grows the next time that it is empty.
class ScratchStack {
 public:
  /// Starts in memory that it does not own.
  void adopt(std::byte* memory, size_t size) { base_ = memory, capacity_ = size; }
  /// Grows to at least `bytes`, if there is memory. It must be empty.
  void reserve(const KilnAllocator& allocator, size_t bytes);
  void* push(const KilnAllocator& allocator, size_t bytes);
  void pop(const KilnAllocator& allocator, void* block);
  /// Frees every block.
  void clear(const KilnAllocator& allocator);
  void release(const KilnAllocator& allocator) { grown_.release(allocator); }

 private:
  struct Header;

  std::byte* base_ = nullptr;
  size_t capacity_ = 0;
  size_t wanted_ = 0;
  Header* top_ = nullptr;
  Region grown_;
};

/// The blocks of tensors whose sizes or lifetimes are known only during a run. Released blocks are kept by size class,
/// so that a run like the one before it does not reach the allocator.
class BlockCache {
 public:
  void* allocate(const KilnAllocator& allocator, uint64_t bytes);
  void recycle(void* block);
  static size_t capacity(const void* block);
  /// Exempts a block from the next `end_run`s. It must still be recycled.
  static void keep(void* block);
  /// Takes back the blocks that are still out, and frees those that runs no longer ask for.
  void end_run(const KilnAllocator& allocator);
  /// Frees every block that is not kept.
  void release(const KilnAllocator& allocator);

 private:
  struct Header;
  /// Four for each power of two.
  static constexpr int kClasses = 4 * 48;

  void free_idle_blocks(const KilnAllocator& allocator, uint64_t idle_runs);

  Header* in_use_ = nullptr;
  Header* idle_[kClasses] = {};
  uint64_t run_ = 0;
  bool grew_ = false;
};

}  // namespace kiln::runtime
