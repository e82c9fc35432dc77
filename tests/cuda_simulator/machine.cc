#include "machine.h"

#include <algorithm>

namespace simulator {
namespace {

/// Threads by the instruction at which they stand.
using Groups = std::map<size_t, Threads>;

void append(Threads& threads, Range range) {
  if (!threads.empty() && threads.back().end == range.begin) {
    threads.back().end = range.end;
  } else {
    threads.push_back(range);
  }
}

void join(Groups& groups, size_t position, Threads threads) {
  if (threads.empty()) return;
  Threads& group = groups[position];
  if (group.empty()) return group.swap(threads);
  Threads both(group.size() + threads.size());
  std::ranges::merge(group, threads, both.begin(), {}, &Range::begin, &Range::begin);
  group.clear();
  for (const Range range : both) append(group, range);
}

/// The threads whose predicate is false, and those whose predicate is true.
std::array<Threads, 2> split(const Threads& threads, const uint32_t* predicate) {
  std::array<Threads, 2> sides;
  for (auto [begin, end] : threads) {
    for (size_t stop = begin; begin < end; begin = stop) {
      while (stop < end && predicate[stop] == predicate[begin]) ++stop;
      append(sides[predicate[begin] != 0], {begin, stop});
    }
  }
  return sides;
}

/// Runs until every thread has left or stands at a barrier. Those furthest behind go first, so that paths rejoin.
Groups run_phase(Block& block, Groups ready, size_t& position) {
  const std::vector<Instruction>& code = block.kernel.code;
  Groups waiting;
  while (!ready.empty()) {
    position = ready.begin()->first;
    Threads threads = std::move(ready.extract(ready.begin()).mapped());
    const size_t next_group = ready.empty() ? code.size() : ready.begin()->first;
    for (; position < next_group && code[position].run; ++position) code[position].run(block, code[position], threads);

    const Instruction& instruction = code[position];
    switch (position == next_group ? Flow::kNext : instruction.flow) {
      case Flow::kNext:
        join(ready, position, std::move(threads));
        break;
      case Flow::kJump:
        join(ready, instruction.offset, std::move(threads));
        break;
      case Flow::kJumpIf:
      case Flow::kJumpUnless: {
        auto sides = split(threads, block[instruction.slots[0]].low);
        const bool taken = instruction.flow == Flow::kJumpIf;
        join(ready, instruction.offset, std::move(sides[taken]));
        join(ready, position + 1, std::move(sides[!taken]));
        break;
      }
      case Flow::kBarrier:
        join(waiting, position + 1, std::move(threads));
        break;
      case Flow::kExit:
        break;
      case Flow::kTrap:
        fail(kLaunchFailed, "thread ", threads[0].begin, " traps");
    }
  }
  return waiting;
}

void run_block(Block& block, size_t& position) {
  block.first_phase = block.phase + 1;
  for (Groups groups = {{0, {{0, block.thread_count}}}}; !groups.empty();) {
    size_t arrived = 0;
    for (const auto [begin, end] : groups.begin()->second) arrived += end - begin;
    if (arrived != block.thread_count) {
      position = groups.begin()->first - 1;
      fail(kLaunchFailed, "only ", arrived, " of ", block.thread_count, " threads reach this barrier");
    }
    ++block.phase;
    groups = run_phase(block, std::move(groups), position);
  }
}

std::array<uint32_t, 3> coordinates(uint64_t number, const std::array<uint32_t, 3>& extents) {
  return {static_cast<uint32_t>(number % extents[0]), static_cast<uint32_t>(number / extents[0] % extents[1]),
          static_cast<uint32_t>(number / extents[0] / extents[1])};
}

Block prepare(const Kernel& kernel, const Launch& launch, GlobalMemory& memory) {
  const size_t threads = size_t{launch.block[0]} * launch.block[1] * launch.block[2];
  Block block{kernel, memory, threads};
  block.low.assign(kernel.slot_count * threads, -1);
  block.high = block.low;
  for (size_t thread = 0; thread < threads; ++thread) {
    for (const auto& [bits, slot] : kernel.literals) block[slot].set(thread, bits);
    for (Slot axis = 0; axis < 3; ++axis) {
      block[axis].set(thread, coordinates(thread, launch.block)[axis]);
      block[3 + axis].set(thread, launch.block[axis]);
      block[9 + axis].set(thread, launch.grid[axis]);
    }
  }
  block.storage = launch.arguments;
  block.touches.resize(kernel.variables.size());
  for (size_t i = kernel.parameter_count; i < kernel.variables.size(); ++i) {
    const Variable& variable = kernel.variables[i];
    const bool is_shared = variable.space == Space::kShared, is_local = variable.space == Space::kLocal;
    block.storage.push_back(variable.initial);
    block.storage[i].resize(variable.bytes * (is_local ? threads : 1), is_shared || is_local ? kGarbage : 0);
    if (is_shared && launch.checks_races) block.touches[i].resize(variable.bytes / kernel.shared_grain + 1);
  }
  return block;
}

}  // namespace

void run_kernel(const Kernel& kernel, const Launch& launch, GlobalMemory& memory) {
  Block block = prepare(kernel, launch, memory);
  // Blocks have no order, so take the one that a kernel is least likely to rely on unnoticed.
  for (uint64_t number = uint64_t{launch.grid[0]} * launch.grid[1] * launch.grid[2]; number-- > 0;) {
    for (Slot axis = 0; axis < 3; ++axis)
      std::fill_n(block[6 + axis].low, block.thread_count, coordinates(number, launch.grid)[axis]);
    size_t position = 0;
    try {
      run_block(block, position);
    } catch (const Failure& failure) {
      fail(failure.status, "kernel ", kernel.name, ", line ", kernel.code[position].line, ", block ", number, ": ",
           failure.what());
    }
  }
}

}  // namespace simulator
