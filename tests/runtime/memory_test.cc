#include "runtime/memory.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <random>
#include <vector>

namespace kiln::runtime {
namespace {

class Memory : public testing::Test {
 protected:
  ~Memory() override { EXPECT_TRUE(live.empty()); }

  static void* allocate(void* user, size_t size, size_t alignment) {
    auto& self = *static_cast<Memory*>(user);
    if (self.refuses) return nullptr;
    void* const memory = std::aligned_alloc(alignment, round_up(size, alignment));
    self.live[memory] = size;
    ++self.allocations;
    return memory;
  }
  static void release(void* user, void* memory, size_t size) {
    auto& live = static_cast<Memory*>(user)->live;
    EXPECT_EQ(live.at(memory), size);
    live.erase(memory);
    std::free(memory);
  }

  std::map<void*, size_t> live;
  int allocations = 0;
  bool refuses = false;
  KilnAllocator allocator = {allocate, release, this};
};

/// Takes and gives back blocks in a seeded order, and checks that each is aligned and keeps its contents.
template <typename Take, typename Give>
void churn(Take take, Give give) {
  std::mt19937 random(1);
  std::vector<std::vector<char>> contents;
  std::vector<void*> blocks;
  for (int step = 0; step < 400 || !blocks.empty(); ++step) {
    if (step < 400 && (blocks.empty() || random() % 2 == 0)) {
      const size_t size = 1 + random() % (size_t{1} << random() % 14);
      contents.emplace_back(size, static_cast<char>(step));
      blocks.push_back(std::memcpy(take(size), contents.back().data(), size));
      EXPECT_EQ(reinterpret_cast<uintptr_t>(blocks.back()) % kAlignment, 0);
      continue;
    }
    const auto i = static_cast<ptrdiff_t>(random() % blocks.size());
    EXPECT_EQ(std::memcmp(blocks[i], contents[i].data(), contents[i].size()), 0);
    give(blocks[i]);
    blocks.erase(blocks.begin() + i);
    contents.erase(contents.begin() + i);
  }
}

TEST_F(Memory, AScratchStackOfTheReservedSizeAllocatesNothing) {
  alignas(kAlignment) std::byte reserved[(128 + 64) + (64 + 64)];
  ScratchStack stack;
  stack.adopt(reserved, sizeof reserved);
  for (int round = 0; round < 2; ++round) {
    void* const first = stack.push(allocator, 100);
    void* const second = stack.push(allocator, 64);
    stack.pop(allocator, first);
    stack.pop(allocator, second);
  }
  EXPECT_EQ(allocations, 0);
}

TEST_F(Memory, AScratchStackGrowsToWhatItsKernelsNeed) {
  ScratchStack stack;
  const auto run = [&] {
    churn([&](size_t size) { return stack.push(allocator, size); }, [&](void* block) { stack.pop(allocator, block); });
  };
  run();
  run();
  allocations = 0;
  run();
  EXPECT_EQ(allocations, 0);
  stack.release(allocator);
}

TEST_F(Memory, ARepeatedRunReusesItsBlocks) {
  BlockCache cache;
  for (int run = 0; run < 2; ++run) {
    allocations = 0;
    churn([&](size_t size) { return cache.allocate(allocator, size); }, [&](void* block) { cache.recycle(block); });
    cache.end_run(allocator);
  }
  EXPECT_EQ(allocations, 0);
  cache.release(allocator);
}

TEST_F(Memory, TheEndOfARunTakesBackAllButKeptBlocks) {
  BlockCache cache;
  void* const abandoned = cache.allocate(allocator, 0);
  void* const kept = cache.allocate(allocator, 0);
  BlockCache::keep(kept);
  cache.end_run(allocator);
  EXPECT_EQ(cache.allocate(allocator, 0), abandoned);
  EXPECT_NE(cache.allocate(allocator, 0), kept);
  cache.recycle(kept);
  cache.release(allocator);
}

TEST_F(Memory, BlocksThatRunsNoLongerAskForAreFreed) {
  BlockCache cache;
  void* const large = static_cast<std::byte*>(cache.allocate(allocator, 1 << 20)) - kAlignment;
  for (int run = 0; run < 100; ++run) cache.end_run(allocator);
  EXPECT_TRUE(live.contains(large));
  cache.allocate(allocator, 100);
  cache.end_run(allocator);
  EXPECT_FALSE(live.contains(large));
  cache.release(allocator);
}

TEST_F(Memory, RefusedAndAbsurdRequestsGiveNull) {
  ScratchStack stack;
  BlockCache cache;
  EXPECT_EQ(stack.push(allocator, SIZE_MAX), nullptr);
  EXPECT_EQ(cache.allocate(allocator, SIZE_MAX), nullptr);
  refuses = true;
  EXPECT_EQ(stack.push(allocator, 10), nullptr);
  EXPECT_EQ(cache.allocate(allocator, 10), nullptr);
}

TEST_F(Memory, LargeRegionsStartOnAHugePage) {
  Region region;
  ASSERT_TRUE(region.reset(default_allocator(), 3 << 20));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(region.data) % (2 << 20), 0);
  std::memset(region.data, 1, region.size);
  region.release(default_allocator());
}

}  // namespace
}  // namespace kiln::runtime
