#pragma once
// What a schedule's `bind` steps mean.
//
// Each definition of a stage that is computed whole is one launch, and the stage lies in the GPU's main memory. Its
// loops may be bound to blocks and to threads. Several loops bound to one unit are numbered together, the innermost
// fastest.
//
// A stage that is computed inside a thread loop of another belongs to one thread. One that is computed outside them
// belongs to the block: it lies in shared memory, its own thread loops share its work among the block's threads, and
// barriers go wherever they are needed. A block has as many threads as its definition with the most. So a matrix
// product is:
//
//   block tile_m, tile_n                       out: bind ... to block
//     thread m, n: unrolled: sum = 0           sum: compute_tile_at out.tile_n, store_in registers
//     for k_outer
//       thread i: left = ...                   left: compute_tile_at sum.k_outer
//       thread m, n: for k: unrolled: sum += left * right
//     thread m, n: unrolled: out = f(sum)
//
// `store_in registers` keeps a block's stage out of shared memory. Each element must then be touched by one thread
// alone, at the thread's own offset plus a constant once loops are unrolled, which lowering proves.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "schedule/schedule.h"
#include "target/target.h"

namespace kiln {

/// What every GPU of either API offers a block, but for OpenCL devices that allow fewer threads.
inline constexpr int64_t kMostThreads = 1024;
inline constexpr int64_t kMostSharedBytes = 32 << 10;
/// What the stages of one thread may hold.
inline constexpr int64_t kMostLocalBytes = 4 << 10;
/// A loop that starts by filling shared memory makes those loads a trip early, if a thread has at most so many.
inline constexpr int64_t kMostLoadsAhead = 48;

/// The iteration of a bound loop that a block or a thread takes is its number / stride % extent. For a thread's, both
/// are constants.
struct BoundLoop {
  std::string name;
  Among among = Among::kBlocks;
  Value stride, extent;
};

/// A stage's initial value, or else its update. A map has only the former.
struct Definition {
  std::string stage;
  bool is_update = false;
  auto operator<=>(const Definition&) const = default;
};

struct PlannedLaunch {
  Definition root;
  Dim blocks;
  int64_t threads = 1;
};

struct LaunchPlan {
  /// In the order in which they run.
  std::vector<PlannedLaunch> launches;
  /// Outermost first.
  std::map<Definition, std::vector<BoundLoop>> bound;
  /// The stages that are computed whole, but are not outputs.
  std::vector<const StageDefinition*> temporaries;
};

/// Checks the steps as check_steps does, and throws an Error at the first that a GPU cannot take. May give the
/// pipeline more scalars.
LaunchPlan plan_launches(Pipeline& pipeline, std::vector<Step> steps);

/// Throws an Error at the first step that only a GPU can take.
void refuse_gpu_steps(const std::vector<Step>& steps, const Target& target);

}  // namespace kiln
