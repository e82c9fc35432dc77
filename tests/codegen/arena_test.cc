#include "codegen/host/arena.h"

#include <gmock/gmock.h>

#include <map>
#include <random>

namespace kiln::host {
namespace {

TEST(StaticArena, LiveBlocksNeverOverlap) {
  std::mt19937 random(1);
  StaticArena arena;
  std::map<int64_t, int64_t> live;
  int64_t live_bytes = 0;
  int64_t peak = 0;
  for (int i = 0; i < 20'000; ++i) {
    if (live.size() > random() % 40) {
      const auto block = std::next(live.begin(), static_cast<int64_t>(random() % live.size()));
      arena.release(block->first, block->second);
      live_bytes -= block->second;
      live.erase(block);
      continue;
    }
    const auto bytes = static_cast<int64_t>(random() % (1U << (random() % 20)));
    const int64_t offset = arena.allocate(bytes);
    ASSERT_EQ(offset % 64, 0);
    ASSERT_LE(offset + std::max<int64_t>(bytes, 8), arena.size());
    const auto [block, is_new] = live.emplace(offset, bytes);
    ASSERT_TRUE(is_new);
    if (block != live.begin()) ASSERT_LE(std::prev(block)->first + std::prev(block)->second, offset);
    if (std::next(block) != live.end()) ASSERT_LE(offset + bytes, std::next(block)->first);
    peak = std::max(peak, live_bytes += bytes);
  }
  EXPECT_LT(arena.size(), 2 * peak);
}

TEST(StaticArena, AChainNeedsTwoBlocks) {
  constexpr int64_t kBytes = 1 << 20;
  StaticArena arena;
  int64_t previous = arena.allocate(kBytes);
  for (int i = 0; i < 100; ++i) arena.release(std::exchange(previous, arena.allocate(kBytes)), kBytes);
  EXPECT_EQ(arena.size(), 2 * kBytes);
}

TEST(StaticArena, PrefersTheLatestReleased) {
  constexpr int64_t kBytes = 1 << 16;
  StaticArena arena;
  const int64_t cold = arena.allocate(kBytes);
  arena.allocate(64);
  const int64_t warm = arena.allocate(kBytes);
  arena.release(cold, kBytes);
  arena.release(warm, kBytes);
  EXPECT_EQ(arena.allocate(kBytes), warm);
  EXPECT_EQ(arena.allocate(kBytes), cold);
}

TEST(DynamicArena, GivesABlockTheRegionThatFitsIt) {
  const Dim n = Dim::symbol("n");
  DynamicArena arena;
  const int64_t large = arena.allocate(n * n * 4);
  const int64_t small = arena.allocate(n * 4);
  arena.release(small);
  arena.release(large);
  EXPECT_EQ(arena.allocate(n * 2), small);
  EXPECT_EQ(arena.allocate(n * n * 8), large);
  EXPECT_EQ(arena.regions().at(large), (std::vector<Dim>{n * n * 4, n * n * 8}));
  EXPECT_EQ(arena.allocate(n), 2);
}

}  // namespace
}  // namespace kiln::host
