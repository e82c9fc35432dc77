#pragma once

#include <cstdint>
#include <span>

#include "runtime/gpu/driver.h"
#include "runtime/memory.h"

namespace kiln::runtime {

/// The blocks of a GPU's memory that one context uses. OpenCL's have no addresses, so the host program is given
/// (number << 40) + offset. The first numbers are for whatever their user puts there, and the rest are a cache like
/// BlockCache. One queue orders all work, so a block may be reused while the kernels that read it are still to run.
class GpuBlocks {
 public:
  struct Block {
    GpuMemory memory = 0;
    /// 0 unless this context must free it.
    int64_t bytes = 0;
    uint64_t last_run = 0;
    bool is_in_use = false;
  };

  static constexpr int kOffsetBits = 40;
  /// Offsets are signed, since an empty view may start before its block.
  static constexpr int64_t kLargestBlock = (int64_t{1} << (kOffsetBits - 1)) - 1;

  static int64_t address_of(int64_t number) { return number << kOffsetBits; }

  /// Takes the table, whose first `fixed` blocks are not part of the cache.
  void lay_out(Layout& layout, int64_t fixed);

  Block& operator[](int64_t number) { return table_[number]; }
  [[nodiscard]] GpuPlace place_of(int64_t address) const {
    const int64_t number = (address + kLargestBlock) >> kOffsetBits;
    return {table_[number].memory, address - address_of(number)};
  }

  /// Replaces a block with uninitialised memory. If there is no room, leaves it empty and records no error.
  bool reset(GpuQueue& queue, int64_t number, int64_t bytes);

  /// The address of a block from the cache, or 0 after an error.
  int64_t allocate(GpuQueue& queue, int64_t bytes);
  void recycle(int64_t address);
  /// Takes back the blocks that are still out, and frees those that runs no longer ask for.
  void end_run(GpuQueue& queue);

  void free_all(GpuQueue& queue);
  void release_table(const KilnAllocator& allocator) { grown_.release(allocator); }

 private:
  std::span<Block> cache() { return table_.subspan(fixed_); }
  bool grow_table(Context& context);
  void free_idle_blocks(GpuQueue& queue, uint64_t idle_runs);

  std::span<Block> table_;
  int64_t fixed_ = 0;
  Region grown_;
  uint64_t run_ = 0;
  bool grew_ = false;
};

/// Records that the device has no room for `bytes`, of which `largest` are in one block, unless there is an error
/// already. `parts` is "" or says what they are for.
void fail_for_gpu_memory(GpuQueue& queue, int64_t bytes, int64_t largest, const char* parts = "");

}  // namespace kiln::runtime
