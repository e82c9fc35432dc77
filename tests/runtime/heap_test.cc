#include "runtime/os/heap.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <random>
#include <span>
#include <vector>

namespace kiln::runtime::os {
namespace {

constexpr size_t kBytes = 1 << 16;

TEST(Heap, BlocksStayApartAndAllComeBack) {
  alignas(64) static uint8_t memory[kBytes + 64];
  Heap heap;
  heap.add(memory + 1, sizeof memory - 1);
  std::mt19937 random(0);
  std::vector<std::span<uint8_t>> blocks;
  const auto release = [&](size_t index) {
    const std::span<uint8_t> block = blocks[index];
    EXPECT_EQ(std::ranges::count(block, static_cast<uint8_t>(block.size())), std::ssize(block));
    heap.release(block.data(), block.size());
    blocks.erase(blocks.begin() + static_cast<ptrdiff_t>(index));
  };
  for (int turn = 0; turn < 5000; ++turn) {
    const size_t bytes = random() % 3000;
    if (void* block = random() % 2 == 0 ? heap.allocate(bytes) : nullptr) {
      ASSERT_EQ(reinterpret_cast<uintptr_t>(block) % 64, 0U);
      std::ranges::fill(blocks.emplace_back(static_cast<uint8_t*>(block), bytes), static_cast<uint8_t>(bytes));
    } else if (!blocks.empty()) {
      release(random() % blocks.size());
    }
  }
  while (!blocks.empty()) release(0);
  EXPECT_EQ(heap.allocate(kBytes + 1), nullptr);
  EXPECT_EQ(heap.allocate(kBytes), memory + 64);
}

}  // namespace
}  // namespace kiln::runtime::os
