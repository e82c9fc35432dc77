// Allocations and copies.

#include <sys/mman.h>

#include <cstring>

#include "driver.h"

namespace simulator {
namespace {

constexpr uint64_t kAlignment = 256;

uint64_t free_bytes(const Context& context) {
  uint64_t bytes = driver().memory_bytes;
  for (const auto& [address, contents] : context.memory) bytes -= contents.size();
  return bytes;
}

/// Null unless one allocation holds them all.
uint8_t* contents_at(Context& context, uint64_t address, uint64_t bytes) {
  auto after = context.memory.upper_bound(address);
  if (after == context.memory.begin()) return nullptr;
  auto& [start, contents] = *--after;
  const uint64_t offset = address - start;
  return offset < contents.size() && bytes <= contents.size() - offset ? &contents[offset] : nullptr;
}

/// Checks the range now, and again when the copy is done.
std::function<uint8_t*()> device_range(uint64_t address, uint64_t bytes) {
  const auto look = [=, &context = current()](Status status) {
    if (uint8_t* contents = contents_at(context, address, bytes)) return contents;
    fail(status, "no allocation of this device holds ", bytes, " bytes at 0x", std::hex, address);
  };
  look(kInvalidValue);
  return [=] { return look(kIllegalAddress); };
}

void count_copy(const std::string& direction, uint64_t bytes) {
  ++driver().totals[direction + "s"];
  driver().totals[direction + "ed_bytes"] += bytes;
}

}  // namespace

EXPORT Status cuMemGetInfo_v2(size_t* free, size_t* total) {
  return call([&] { *free = free_bytes(current()), *total = driver().memory_bytes; });
}

EXPORT Status cuMemAlloc_v2(uint64_t* address, size_t bytes) {
  return call([&] {
    Context& context = current();
    require(bytes > 0, "an allocation cannot be empty");
    if (bytes > free_bytes(context)) throw Answer{kOutOfMemory};
    // The host cannot read these addresses. They are never unmapped, so a use after free reaches nothing.
    void* addresses = mmap(nullptr, bytes + 2 * kAlignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (addresses == MAP_FAILED) throw Answer{kOutOfMemory};
    *address = reinterpret_cast<uint64_t>(addresses) + kAlignment;
    context.memory[*address].assign(bytes, kGarbage);
    ++driver().totals["allocations"];
  });
}

/// Does not wait for work that uses the memory.
EXPORT Status cuMemFree_v2(uint64_t address) {
  return call([&] { require(current().memory.erase(address), "no allocation of this device starts there"); });
}

EXPORT Status cuPointerGetAttribute(void* value, int attribute, uint64_t address) {
  return call([&] {
    constexpr int kContext = 1, kMemoryType = 2, kDevicePointer = 3, kDeviceOrdinal = 9, kDeviceMemory = 2;
    for (Context& context : driver().contexts) {
      if (!contents_at(context, address, 1)) continue;
      if (attribute == kDevicePointer && &context != &current()) break;
      if (attribute == kDevicePointer) return void(*static_cast<uint64_t*>(value) = address);
      if (attribute == kContext) return void(*static_cast<Context**>(value) = &context);
      require(attribute == kMemoryType || attribute == kDeviceOrdinal, "the simulator lacks that attribute");
      return void(*static_cast<int*>(value) = attribute == kMemoryType ? kDeviceMemory : context.device);
    }
    throw Answer{kInvalidValue};
  });
}

/// Reads the host's memory only when the copy is done, as from memory that is pinned.
EXPORT Status cuMemcpyHtoDAsync_v2(uint64_t to, const void* from, size_t bytes, void* stream) {
  return call([&] {
    current().enqueue(stream, [=, to = device_range(to, bytes)] { std::memcpy(to(), from, bytes); });
    count_copy("upload", bytes);
  });
}

EXPORT Status cuMemcpyDtoHAsync_v2(void* to, uint64_t from, size_t bytes, void* stream) {
  return call([&] {
    current().enqueue(stream, [=, from = device_range(from, bytes)] { std::memcpy(to, from(), bytes); });
    count_copy("download", bytes);
  });
}

EXPORT Status cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, void* stream) {
  return call([&] {
    require(to + bytes <= from || from + bytes <= to, "the ranges overlap");
    current().enqueue(stream, [=, to = device_range(to, bytes), from = device_range(from, bytes)] {
      std::memcpy(to(), from(), bytes);
    });
    ++driver().totals["copies"];
  });
}

EXPORT Status cuMemcpyHtoD_v2(uint64_t to, const void* from, size_t bytes) {
  const Status status = cuMemcpyHtoDAsync_v2(to, from, bytes, nullptr);
  return status ? status : call([] { current().synchronize(nullptr); });
}

EXPORT Status cuMemcpyDtoH_v2(void* to, uint64_t from, size_t bytes) {
  const Status status = cuMemcpyDtoHAsync_v2(to, from, bytes, nullptr);
  return status ? status : call([] { current().synchronize(nullptr); });
}

}  // namespace simulator
