#pragma once
// Addresses in an accelerator's memories, for the stages that a schedule stores there.

#include <map>
#include <string>
#include <vector>

#include "schedule/schedule.h"
#include "target/accel/device.h"

namespace kiln::accel {

/// Whether the step is a `store_in` of anything but the CPU's stack or heap.
bool stores_on_chip(const Step& step);

/// The stages that are on chip at one point of a walk through the loops. Each memory is a stack of them.
class OnChipStages {
 public:
  struct Stage {
    const Step* step;
    const Accelerator::Memory* memory;
    int64_t address, bytes;
  };

  OnChipStages(const Schedule& schedule, const Device& device);

  /// Gives false for an allocation in main memory. Throws Error if its size is not constant.
  bool enter(const Halide::Internal::Allocate* allocation);
  void leave() { live_.pop_back(); }

  /// Null for a buffer that is not on chip here.
  [[nodiscard]] const Stage* find(const std::string& buffer) const;
  [[nodiscard]] const std::vector<Stage>& live() const { return live_; }

 private:
  const Device& device_;
  std::map<std::string, const Step*> steps_;
  std::vector<Stage> live_;
};

/// The most bytes of each memory that are in use at once. Throws Error, with the bytes needed and available, if one
/// overflows.
std::map<std::string, int64_t> check_on_chip_memory(const Halide::Internal::Stmt& lowered, const Schedule& schedule,
                                                    const Device& device);

}  // namespace kiln::accel
