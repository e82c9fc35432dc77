#include "runtime/memory.h"

#include <algorithm>
#include <bit>
#include <new>

#include "runtime/os/os.h"

namespace kiln::runtime {
namespace {

/// More than any machine has, and far from overflowing.
constexpr uint64_t kLargestRequest = std::min<uint64_t>(uint64_t{1} << 46, SIZE_MAX / 2);

}  // namespace

KilnAllocator default_allocator() {
  return {[](void* /*user*/, size_t size, size_t /*alignment*/) { return os::allocate(size); },
          [](void* /*user*/, void* memory, size_t size) { os::release(memory, size); }, nullptr};
}

bool Region::reset(const KilnAllocator& allocator, uint64_t bytes) {
  release(allocator);
  if (bytes <= kLargestRequest) data = static_cast<std::byte*>(allocator.allocate(allocator.user, bytes, kAlignment));
  if (data != nullptr) size = bytes;
  return data != nullptr;
}

void Region::release(const KilnAllocator& allocator) {
  const Region old = *this;  // It may lie in the memory that it describes.
  *this = {};
  if (old.data != nullptr) allocator.release(allocator.user, old.data, old.size);
}

struct alignas(kAlignment) ScratchStack::Header {
  Header* below;
  /// Where the next block starts, or would if all had fitted.
  size_t end;
  /// The block's own memory, if it did not fit.
  Region spill;
  bool is_free;
};

void ScratchStack::reserve(const KilnAllocator& allocator, size_t bytes) {
  if (bytes <= capacity_) return;
  grown_.reset(allocator, bytes);
  adopt(grown_.data, grown_.size);
}

void* ScratchStack::push(const KilnAllocator& allocator, size_t bytes) {
  if (bytes > kLargestRequest) return nullptr;
  const size_t size = sizeof(Header) + round_up(bytes);
  const size_t start = top_ == nullptr ? 0 : top_->end;
  wanted_ = std::max(wanted_, start + size);
  if (top_ == nullptr && wanted_ > capacity_) reserve(allocator, std::max(wanted_, capacity_ + capacity_ / 4));
  Region spill;
  if (start + size > capacity_ && !spill.reset(allocator, size)) {
    wanted_ = 0;
    return nullptr;
  }
  top_ = new (spill.data != nullptr ? spill.data : base_ + start) Header{top_, start + size, spill, false};
  return top_ + 1;
}

void ScratchStack::pop(const KilnAllocator& allocator, void* block) {
  (static_cast<Header*>(block) - 1)->is_free = true;
  while (top_ != nullptr && top_->is_free) {
    Header* const header = top_;
    top_ = header->below;
    header->spill.release(allocator);
  }
}

void ScratchStack::clear(const KilnAllocator& allocator) {
  while (top_ != nullptr) pop(allocator, top_ + 1);
}

struct alignas(kAlignment) BlockCache::Header {
  Header* next;
  /// What points at it while it is in use; null if it is idle or kept.
  Header** link;
  Region memory;
  uint64_t last_run;
  int size_class;

  void unlink() {
    if (link == nullptr) return;
    *link = next;
    if (next != nullptr) next->link = link;
    link = nullptr;
  }
};

void* BlockCache::allocate(const KilnAllocator& allocator, uint64_t bytes) {
  if (bytes > kLargestRequest) return nullptr;
  // The size is rounded up to 5, 6, 7 or 8 times a power of two.
  const size_t last_byte = std::max<size_t>(bytes, kAlignment) - 1;
  const int shift = static_cast<int>(std::bit_width(last_byte)) - 3;
  const size_t steps = (last_byte >> shift) + 1;
  const int size_class = 4 * shift + static_cast<int>(steps - 5);

  Header* header = idle_[size_class];
  if (header != nullptr) {
    idle_[size_class] = header->next;
  } else {
    const size_t size = sizeof(Header) + round_up(steps << shift);
    // With 32-bit addresses, the idle blocks of earlier shapes would soon leave no room for anything else.
    if (size > kLargestRequest / 64) free_idle_blocks(allocator, 0);
    Region memory;
    if (!memory.reset(allocator, size)) {
      free_idle_blocks(allocator, 0);
      if (!memory.reset(allocator, size)) return nullptr;
    }
    header = new (memory.data) Header{.memory = memory, .size_class = size_class};
    grew_ = true;
  }
  header->next = in_use_;
  header->link = &in_use_;
  if (in_use_ != nullptr) in_use_->link = &header->next;
  in_use_ = header;
  return header + 1;
}

size_t BlockCache::capacity(const void* block) {
  return (static_cast<const Header*>(block) - 1)->memory.size - sizeof(Header);
}

void BlockCache::keep(void* block) { (static_cast<Header*>(block) - 1)->unlink(); }

void BlockCache::recycle(void* block) {
  if (block == nullptr) return;
  Header* const header = static_cast<Header*>(block) - 1;
  header->unlink();
  header->last_run = run_;
  header->next = idle_[header->size_class];
  idle_[header->size_class] = header;
}

void BlockCache::end_run(const KilnAllocator& allocator) {
  constexpr uint64_t kRunsBeforeFreeing = 16;
  while (in_use_ != nullptr) recycle(in_use_ + 1);
  if (grew_) free_idle_blocks(allocator, kRunsBeforeFreeing);
  grew_ = false;
  ++run_;
}

void BlockCache::release(const KilnAllocator& allocator) {
  end_run(allocator);
  free_idle_blocks(allocator, 0);
}

void BlockCache::free_idle_blocks(const KilnAllocator& allocator, uint64_t idle_runs) {
  for (Header*& first : idle_) {
    for (Header** link = &first; *link != nullptr;) {
      Header* const header = *link;
      if (run_ - header->last_run < idle_runs) {
        link = &header->next;
        continue;
      }
      *link = header->next;
      header->memory.release(allocator);
    }
  }
}

}  // namespace kiln::runtime
