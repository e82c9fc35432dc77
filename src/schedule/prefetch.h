#pragma once

#include <Halide.h>

#include <cstdint>
#include <string>

namespace kiln {

/// `loop` in `stage` reads `buffer` in order, `advance` elements an iteration. It also asks for what lies `distance`
/// elements further on.
///
/// Where an outer loop (`turn_loop`) reads the same elements again and again, its first `turns` iterations each
/// ask for their share, in order. The next panel of weights then arrives at an even pace while this one is
/// reused, instead of in a burst that memory cannot deliver.
struct Prefetch {
  std::string stage, loop, buffer;
  int64_t advance = 0, distance = 0;
  std::string turn_loop;
  int64_t turns = 1;
};

Halide::Internal::Stmt insert_prefetch(const Halide::Internal::Stmt& lowered, const Prefetch& prefetch);

}  // namespace kiln
