#include "runtime/os/heap.h"

#include <algorithm>
#include <new>

#include "runtime/cpu.h"
#include "runtime/memory.h"

namespace kiln::runtime::os {
namespace {

class SpinLock {
 public:
  explicit SpinLock(std::atomic<bool>& is_locked) : is_locked_(is_locked) {
    while (is_locked_.exchange(true, std::memory_order_acquire)) spin_briefly();
  }
  SpinLock(const SpinLock&) = delete;
  SpinLock& operator=(const SpinLock&) = delete;
  ~SpinLock() { is_locked_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool>& is_locked_;
};

size_t block_bytes(size_t bytes) { return round_up(std::max<size_t>(bytes, 1)); }

void* after(void* memory, size_t bytes) { return static_cast<std::byte*>(memory) + bytes; }

}  // namespace

void Heap::add(void* memory, size_t bytes) {
  const size_t lead = -reinterpret_cast<uintptr_t>(memory) % size_t{kAlignment};
  if (bytes >= lead + kAlignment) release(after(memory, lead), (bytes - lead) / kAlignment * kAlignment);
}

void* Heap::allocate(size_t bytes) {
  bytes = block_bytes(bytes);
  const SpinLock lock(is_locked_);
  for (Gap** link = &gaps_; *link != nullptr; link = &(*link)->next) {
    Gap* const gap = *link;
    if (gap->bytes < bytes) continue;
    *link = gap->bytes == bytes ? gap->next : new (after(gap, bytes)) Gap{gap->next, gap->bytes - bytes};
    return gap;
  }
  return nullptr;
}

size_t Heap::free_bytes_before(uintptr_t end) {
  const SpinLock lock(is_locked_);
  for (const Gap* gap = gaps_; gap != nullptr; gap = gap->next)
    if (reinterpret_cast<uintptr_t>(gap) + gap->bytes == end) return gap->bytes;
  return 0;
}

void Heap::release(void* memory, size_t bytes) {
  const SpinLock lock(is_locked_);
  Gap *below = nullptr, **link = &gaps_;
  for (; *link != nullptr && *link < memory; link = &below->next) below = *link;
  *link = new (memory) Gap{*link, block_bytes(bytes)};
  for (Gap* gap : {*link, below}) {
    if (gap != nullptr && after(gap, gap->bytes) == gap->next) *gap = {gap->next->next, gap->bytes + gap->next->bytes};
  }
}

}  // namespace kiln::runtime::os
