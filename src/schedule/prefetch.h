#pragma once

#include <Halide.h>

#include <cstdint>
#include <string>

namespace kiln {

/// Each iteration of `loop` in `stage` asks for one cache line of `buffer`, `distance` elements past its first read.
///
/// Where an outer loop (`turn_loop`) reads the same elements again and again, its iterations take turns: iteration i
/// asks for the line i % turns further on. The next panel of weights then arrives at an even pace while this one is
/// reused, instead of in a burst that memory cannot deliver.
struct Prefetch {
  std::string stage, loop, buffer;
  int64_t distance = 0;
  std::string turn_loop;
  int64_t turns = 1;
};

Halide::Internal::Stmt insert_prefetch(const Halide::Internal::Stmt& lowered, const Prefetch& prefetch);

}  // namespace kiln
