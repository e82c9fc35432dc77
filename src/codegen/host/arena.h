#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "ir/dim.h"

namespace kiln::host {

/// Gives offsets to blocks of known size, as they come and go in the order of a run. Each call takes logarithmic time.
class StaticArena {
 public:
  /// Prefers memory that was released lately, because it is still in cache. Offsets are multiples of 64.
  int64_t allocate(int64_t bytes);
  void release(int64_t offset, int64_t bytes);
  [[nodiscard]] int64_t size() const { return size_; }

 private:
  struct Range {
    int64_t begin, end;
  };

  void add_hole(Range hole);
  void remove_hole(Range hole);
  int64_t take(Range hole, int64_t offset, int64_t bytes);

  std::map<int64_t, int64_t> hole_ends_;
  std::set<std::pair<int64_t, int64_t>> holes_by_size_;
  /// The latest first.
  std::deque<Range> released_;
  int64_t size_ = 0;
};

/// Shares regions among blocks whose sizes are known only once the input shapes are. A run sizes each region for the
/// largest of its blocks.
class DynamicArena {
 public:
  /// Gives the region's index.
  int64_t allocate(const Dim& bytes);
  void release(int64_t region);
  /// The sizes of each region's blocks.
  [[nodiscard]] std::vector<std::vector<Dim>> regions() const;

 private:
  struct Region {
    std::vector<Dim> blocks;
    int64_t typical_bytes = 0;
  };

  std::vector<Region> regions_;
  /// By typical size, and among equals the latest released first.
  std::multimap<int64_t, int64_t> free_;
};

}  // namespace kiln::host
