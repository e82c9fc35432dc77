#include "codegen/host/arena.h"

#include <algorithm>
#include <iterator>

#include "runtime/host_interface.h"

namespace kiln::host {
namespace {

constexpr size_t kWarmBlocks = 8;
/// Only blocks this large seek memory that is still in cache. A smaller one gains little, and splits a large hole.
constexpr int64_t kSmallestWarmBlock = 8192;

/// Even an empty tensor has one readable element.
int64_t padded(int64_t bytes) {
  return std::max<int64_t>(1, (bytes + runtime::kAlignment - 1) / runtime::kAlignment) * runtime::kAlignment;
}

/// A dynamic size as a number. It is only compared with other such numbers, so any plausible value of the symbols does.
int64_t typical_value(const Dim& bytes) {
  try {
    const auto typical = [](const Dim& symbol) {
      return Dim(std::clamp<int64_t>(128, symbol.lower_bound(), symbol.upper_bound()));
    };
    return bytes.substitute(typical).value();
  } catch (const Error&) {
    return Dim::kHighest;  // It overflowed.
  }
}

}  // namespace

int64_t StaticArena::allocate(int64_t bytes) {
  bytes = padded(bytes);
  if (bytes >= kSmallestWarmBlock) {
    for (const Range& warm : released_) {
      const auto after = hole_ends_.lower_bound(warm.end);
      if (after == hole_ends_.begin()) continue;
      const Range hole{std::prev(after)->first, std::prev(after)->second};
      if (hole.end <= warm.begin || hole.end - hole.begin < bytes) continue;
      // Taking an end of the hole keeps the rest of it in one piece.
      const bool warm_at_start = warm.begin - hole.begin <= hole.end - warm.end;
      return take(hole, warm_at_start ? hole.begin : hole.end - bytes, bytes);
    }
  }
  if (const auto best = holes_by_size_.lower_bound({bytes, 0}); best != holes_by_size_.end()) {
    return take({best->second, best->second + best->first}, best->second, bytes);
  }
  int64_t offset = size_;
  if (!hole_ends_.empty() && hole_ends_.rbegin()->second == size_) {
    offset = hole_ends_.rbegin()->first;
    remove_hole({offset, size_});
  }
  size_ = offset + bytes;
  return offset;
}

void StaticArena::release(int64_t offset, int64_t bytes) {
  Range hole{offset, offset + padded(bytes)};
  if (bytes >= kSmallestWarmBlock) {
    released_.push_front(hole);
    if (released_.size() > kWarmBlocks) released_.pop_back();
  }
  if (const auto next = hole_ends_.find(hole.end); next != hole_ends_.end()) {
    hole.end = next->second;
    remove_hole({next->first, next->second});
  }
  if (const auto after = hole_ends_.lower_bound(offset); after != hole_ends_.begin()) {
    if (const auto [begin, end] = *std::prev(after); end == offset) {
      hole.begin = begin;
      remove_hole({begin, end});
    }
  }
  add_hole(hole);
}

void StaticArena::add_hole(Range hole) {
  if (hole.begin == hole.end) return;
  hole_ends_.emplace(hole.begin, hole.end);
  holes_by_size_.emplace(hole.end - hole.begin, hole.begin);
}

void StaticArena::remove_hole(Range hole) {
  hole_ends_.erase(hole.begin);
  holes_by_size_.erase({hole.end - hole.begin, hole.begin});
}

int64_t StaticArena::take(Range hole, int64_t offset, int64_t bytes) {
  remove_hole(hole);
  add_hole({hole.begin, offset});
  add_hole({offset + bytes, hole.end});
  return offset;
}

int64_t DynamicArena::allocate(const Dim& bytes) {
  const int64_t typical = typical_value(bytes);
  auto index = static_cast<int64_t>(regions_.size());
  if (free_.empty()) {
    regions_.emplace_back();
  } else {
    auto chosen = free_.lower_bound(typical);
    if (chosen == free_.end()) --chosen;  // The largest grows least.
    index = chosen->second;
    free_.erase(chosen);
  }
  Region& region = regions_[index];
  if (region.blocks.empty() || region.blocks.back() != bytes) region.blocks.push_back(bytes);
  region.typical_bytes = std::max(region.typical_bytes, typical);
  return index;
}

void DynamicArena::release(int64_t region) {
  const int64_t typical = regions_[region].typical_bytes;
  free_.emplace_hint(free_.lower_bound(typical), typical, region);
}

std::vector<std::vector<Dim>> DynamicArena::regions() const {
  std::vector<std::vector<Dim>> sizes;
  sizes.reserve(regions_.size());
  for (const Region& region : regions_) sizes.push_back(region.blocks);
  return sizes;
}

}  // namespace kiln::host
