// Loads and stores, and the checks on them.

#include <algorithm>
#include <cstring>

#include "decoder.h"

namespace simulator {
namespace {

/// An allocation or a variable.
struct Region {
  uint64_t address = 0, bytes = 0;
  uint8_t* data = nullptr;
  /// From one thread's copy to the next.
  uint64_t stride = 0;
  Touch* touches = nullptr;
  const char* name = "an allocation";
};

[[gnu::noinline]] Region find_region(Block& block, Space space, uint64_t address, uint64_t bytes, bool is_store,
                                     size_t thread) {
  Region region;
  uint64_t alignment = bytes;
  uint64_t base = 0;
  if (space == Space::kGeneric) {
    space = address >> 56 ? static_cast<Space>(address >> 56) : Space::kGlobal;
    base = window(space);
  }
  const uint64_t index = ((address - base) >> kVariableShift) - 1;
  if (index < block.storage.size() && block.kernel.variables[index].space == space) {
    const Variable& variable = block.kernel.variables[index];
    if (is_store && space != Space::kShared && space != Space::kLocal)
      fail(kIllegalAddress, "thread ", thread, " writes to the constant ", variable.name.c_str());
    region = {base + variable_address(index),
              variable.bytes,
              block.storage[index].data(),
              space == Space::kLocal ? variable.bytes : 0,
              block.touches[index].empty() ? nullptr : block.touches[index].data(),
              variable.name.c_str()};
    alignment = variable.alignment;
  } else if (auto after = block.global.upper_bound(address); space == Space::kGlobal && after != block.global.begin()) {
    auto& [start, contents] = *--after;
    region = {start, contents.size(), contents.data()};
  }
  const char* verb = is_store ? " writes " : " reads ";
  const uint64_t offset = address - region.address;
  if (!region.data)
    fail(kIllegalAddress, "thread ", thread, verb, bytes, " bytes out of bounds, at 0x", std::hex, address);
  if (offset + bytes > region.bytes)
    fail(kIllegalAddress, "thread ", thread, verb, bytes, " bytes out of bounds, at byte ", offset, " of ", region.name,
         " of ", region.bytes);
  if (address % bytes || alignment < bytes)
    fail(kMisalignedAddress, "thread ", thread, verb, bytes, " misaligned bytes, at byte ", offset, " of ",
         region.name);
  return region;
}

[[noreturn]] void report_race(uint32_t thread, const char* verb, uint64_t offset, const char* name, const char* rest) {
  fail(kLaunchFailed, "thread ", thread, verb, "byte ", offset, " of ", name, ", which ", rest);
}

/// `stored` is null for a load. Threads may write the same value to one place, as tiles that overlap do.
[[gnu::always_inline]] inline void check_race(const Block& block, const Region& region, uint64_t offset, uint64_t bytes,
                                              const uint8_t* stored, uint32_t thread) {
  const uint64_t grain = block.kernel.shared_grain;
  const uint32_t phase = block.phase;
  Touch* touch = region.touches + (offset >> std::countr_zero(grain));
  for (uint64_t byte = 0; byte < bytes; byte += grain, ++touch) {
    const bool other_wrote = touch->write_phase == phase && touch->writer != thread;
    const bool other_read = touch->read_phase == phase && touch->reader != thread;
    if (stored) {
      if (other_read) report_race(thread, " writes ", offset, region.name, "another has read since the last barrier");
      if (other_wrote && std::memcmp(region.data + offset + byte, stored + byte, grain) != 0)
        report_race(thread, " writes ", offset, region.name, "another has written since the last barrier");
      touch->write_phase = phase;
      touch->writer = other_wrote ? Touch::kSeveral : thread;
    } else {
      if (touch->write_phase < block.first_phase)
        report_race(thread, " reads ", offset, region.name, "its block has not written");
      if (other_wrote)
        report_race(thread, " reads ", offset, region.name, "another has written since the last barrier");
      touch->read_phase = phase;
      touch->reader = other_read ? Touch::kSeveral : thread;
    }
  }
}

template <class T, int kCount, bool kIsStore>
void access(Block& block, const Instruction& instruction, const Threads& threads) {
  constexpr uint64_t kBytes = sizeof(T) * kCount;
  const Register base = block[instruction.slots[0]];
  const int64_t displacement = instruction.offset;
  Register elements[kCount];
  for (int i = 0; i < kCount; ++i) elements[i] = block[instruction.slots[i + 1]];
  Region region;
  uint64_t limit = 0;
  for (const auto [begin, end] : threads) {
    for (size_t thread = begin; thread < end; ++thread) {
      const uint64_t address = base.get<uint64_t>(thread) + displacement;
      if (address - region.address >= limit || address % kBytes) [[unlikely]] {
        region = find_region(block, instruction.space, address, kBytes, kIsStore, thread);
        limit = region.bytes - kBytes + 1;
      }
      const uint64_t offset = address - region.address;
      uint8_t* place = region.data + thread * region.stride + offset;
      T values[kCount];
      if constexpr (kIsStore) {
        for (int i = 0; i < kCount; ++i) values[i] = elements[i].template get<T>(thread);
        if (region.touches) check_race(block, region, offset, kBytes, reinterpret_cast<uint8_t*>(values), thread);
        std::memcpy(place, values, kBytes);
      } else {
        if (region.touches) check_race(block, region, offset, kBytes, nullptr, thread);
        std::memcpy(values, place, kBytes);
        for (int i = 0; i < kCount; ++i) elements[i].set(thread, values[i]);
      }
    }
  }
}

template <class T, bool kIsStore>
Handler access_of(int count) {
  return count == 1 ? access<T, 1, kIsStore> : count == 2 ? access<T, 2, kIsStore> : access<T, 4, kIsStore>;
}

void decode_address_conversion(Decoder& d, Type type) {
  const bool is_from_generic = d.take("to");
  const Space space = d.take_space();
  if (type.bits != 64 || space == Space::kGeneric) d.refuse();
  const uint64_t change = (is_from_generic ? -window(space) : window(space)) + d.operand(1).offset;
  d.compute(
      d.result(), [](uint64_t a, uint64_t b) { return a + b; }, d.slot(d.operand(1).words.at(0), type),
      d.literal(change));
}

}  // namespace

bool decode_access(Decoder& d, Type type) {
  if (d.name() == "cvta") return decode_address_conversion(d, type), true;
  const bool is_store = d.name() == "st";
  if (!is_store && d.name() != "ld") return false;
  const Operand &address = d.operand(!is_store), &elements = d.operand(is_store);
  const int count = d.take("v4") ? 4 : d.take("v2") ? 2 : 1;
  if (std::ssize(elements.words) != count || address.is_list || count * type.bits > 128) d.refuse();

  Instruction instruction{.space = d.take_space(), .offset = address.offset};
  if (instruction.space == Space::kParam && d.space_of(address.words[0]) == Space::kLocal)
    instruction.space = Space::kLocal;
  if (instruction.space == Space::kGlobal && !is_store) d.take("nc");
  if (instruction.space == Space::kShared || instruction.space == Space::kGeneric)
    d.kernel().shared_grain = std::min<uint64_t>(d.kernel().shared_grain, count * type.bits / 8);
  d.take("volatile");

  const bool is_short = d.register_bits(address.words[0]) == 32;
  instruction.slots[0] = d.slot(address.words[0], {'u', is_short ? 32 : 64});
  if (is_short) {
    d.compute(
        Decoder::scratch(1), [](uint32_t a, uint32_t b) -> uint64_t { return a + b; }, instruction.slots[0],
        d.literal(std::exchange(instruction.offset, 0)));
    instruction.slots[0] = Decoder::scratch(1);
  }
  for (int i = 0; i < count; ++i) instruction.slots[i + 1] = d.slot(elements.words[i], is_store ? type : Type());

  if (!is_store && type.kind == 's' && type.bits < 32) {
    with_type<int8_t, int16_t>(type, [&]<class T>(T) { instruction.run = access_of<T, false>(count); });
  } else if (!with_type<uint8_t, uint16_t, uint32_t, uint64_t>({'u', type.bits}, [&]<class T>(T) {
               instruction.run = is_store ? access_of<T, true>(count) : access_of<T, false>(count);
             })) {
    return false;
  }
  d.emit(instruction);
  for (int i = 0; i < count && !is_store; ++i) d.extend(elements.words[i], type);
  return true;
}

}  // namespace simulator
