#include "runtime/gpu/blocks.h"

#include <algorithm>
#include <bit>
#include <memory>

namespace kiln::runtime {
namespace {

constexpr int64_t kFirstCacheSize = 4;
constexpr int64_t kSmallestBlock = 256;

/// Rounds up to 5, 6, 7 or 8 times a power of two.
int64_t size_class(int64_t bytes) {
  const uint64_t last_byte = std::max(bytes, kSmallestBlock) - 1;
  const int shift = static_cast<int>(std::bit_width(last_byte)) - 3;
  return static_cast<int64_t>(((last_byte >> shift) + 1) << shift);
}

void free_block(GpuQueue& queue, GpuBlocks::Block& block) {
  if (block.bytes != 0) {
    driver().finish(queue);
    driver().free(block.memory);
  }
  block = {};
}

}  // namespace

void GpuBlocks::lay_out(Layout& layout, int64_t fixed) {
  fixed_ = fixed;
  const size_t count = fixed + kFirstCacheSize;
  auto* const blocks = layout.take<Block>(count);
  if (blocks == nullptr) return;
  std::uninitialized_value_construct_n(blocks, count);
  table_ = {blocks, count};
}

bool GpuBlocks::reset(GpuQueue& queue, int64_t number, int64_t bytes) {
  Block& block = table_[number];
  free_block(queue, block);
  if (bytes > kLargestBlock) return false;
  bytes = round_up(bytes, kGpuAlignment);
  GpuMemory memory = driver().allocate(queue, bytes);
  if (memory == 0 && !queue.has_failed()) {
    free_idle_blocks(queue, 0);
    memory = driver().allocate(queue, bytes);
  }
  if (memory != 0) block = {.memory = memory, .bytes = bytes};
  return memory != 0;
}

int64_t GpuBlocks::allocate(GpuQueue& queue, int64_t bytes) {
  const int64_t size = size_class(std::min(bytes, kLargestBlock));
  const auto find_idle = [&](int64_t wanted) {
    const auto suits = [&](const Block& block) { return !block.is_in_use && block.bytes == wanted; };
    return fixed_ + (std::ranges::find_if(cache(), suits) - cache().begin());
  };
  int64_t number = find_idle(size);
  if (number == std::ssize(table_)) {
    number = find_idle(0);
    if (number == std::ssize(table_) && !grow_table(*queue.context)) return 0;
    if (!reset(queue, number, size)) {
      fail_for_gpu_memory(queue, std::max(size, bytes), std::max(size, bytes));
      return 0;
    }
    grew_ = true;
  }
  table_[number].is_in_use = true;
  return address_of(number);
}

void GpuBlocks::recycle(int64_t address) {
  Block& block = table_[address >> kOffsetBits];
  block.is_in_use = false;
  block.last_run = run_;
}

void GpuBlocks::end_run(GpuQueue& queue) {
  constexpr uint64_t kRunsBeforeFreeing = 16;
  for (int64_t number = fixed_; number < std::ssize(table_); ++number)
    if (table_[number].is_in_use) recycle(address_of(number));
  if (grew_) free_idle_blocks(queue, kRunsBeforeFreeing);
  grew_ = false;
  ++run_;
}

void GpuBlocks::free_all(GpuQueue& queue) {
  for (Block& block : table_) free_block(queue, block);
}

bool GpuBlocks::grow_table(Context& context) {
  const size_t count = 2 * table_.size();
  Region larger;
  if (!larger.reset(context.options.allocator, count * sizeof(Block))) {
    context.fail_for_memory(count * sizeof(Block));
    return false;
  }
  auto* const blocks = reinterpret_cast<Block*>(larger.data);
  std::uninitialized_value_construct_n(blocks, count);
  std::ranges::copy(table_, blocks);
  grown_.release(context.options.allocator);
  grown_ = larger;
  table_ = {blocks, count};
  return true;
}

void GpuBlocks::free_idle_blocks(GpuQueue& queue, uint64_t idle_runs) {
  for (Block& block : cache())
    if (!block.is_in_use && run_ - block.last_run >= idle_runs) free_block(queue, block);
}

void fail_for_gpu_memory(GpuQueue& queue, int64_t bytes, int64_t largest, const char* parts) {
  if (queue.has_failed()) return;
  const GpuCapacity capacity = driver().capacity(queue);
  Message& message = queue.fail(/*is_out_of_memory=*/true);
  message << "out of GPU memory: the model needs " << bytes << (queue.context->is_usable ? " more" : "")
          << " bytes, and " << queue.device_name << " has " << capacity.total;
  if (capacity.free >= 0) message << ", of which " << capacity.free << " are free";
  if (*parts != '\0') message << "\n  note: " << parts;
  if (largest > capacity.largest_block)
    message << "\n  note: " << largest << " must be one block, and the device allows " << capacity.largest_block;
  message
      << "\n  help: use smaller inputs or fewer contexts, stop other programs that use the GPU, or choose another GPU";
}

}  // namespace kiln::runtime
