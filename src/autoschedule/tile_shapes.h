#pragma once

#include "autoschedule/register_tile.h"

namespace kiln::autoschedule {

/// The likeliest tiles of `nests[number]`, fastest first, and then a few small ones for small regions.
std::vector<RegisterTile> register_tiles(const std::vector<Nest>& nests, size_t number, const Target& target);

}  // namespace kiln::autoschedule
