#pragma once
// Keeps each output of Winograd's method a function of its own window.
//
// The transforms mix all the inputs of a tile, so every output's rounding error follows the largest of them, and one
// NaN reaches them all. The guard therefore measures each tile's inputs. If the largest is not far above the largest of
// the weakest window, the error is what that window could have caused by itself. Any other tile is summed directly.

#include <functional>
#include <string>

#include "topi/cpu/panels.h"
#include "topi/cpu/window.h"

namespace kiln::topi {

/// How a convolution's outputs are dealt into tiles, and the tiles into blocks.
struct WinogradTiles {
  Axis blocks;
  /// A block has `groups` register tiles, each of `filters.tile.rows` tiles.
  int64_t groups;
  Columns filters;
  /// A tile's outputs along each axis.
  int64_t height, width;
  /// The image, and the first output row and column, of a block's tile.
  std::function<Indices(const Value& block, const Value& tile)> origin_of;
  /// Optional, and only with a stride of 1: a tile's inputs with their padding and without a dilation's gaps, at
  /// [block, tile, y, x, channel]. Without it they are read from the image.
  Tensor::Body inputs = {};
};

/// The weights as [vector, ky, kx, channel, lane], which is all of them that a library stores.
WeightLayout vectors_of_filters(const Conv2d& conv, int64_t lanes);

/// filters_are_mixed for the call's weights. If they are not, a stored trace that asks for Winograd is set aside, since
/// it is found by shape alone.
bool has_mixed_filters(FusedCall& call);

class WinogradGuard {
 public:
  WinogradGuard(FusedCall& call, const Conv2d& conv, WinogradTiles tiles);

  /// The weights as they are, in the order [panel, vector, ky, kx, channel, lane].
  [[nodiscard]] const Tensor& weights() const { return weights_; }
  /// `transformed`, or the direct sum in its place, at [block, panel, group, row, vector, y, x, lane].
  [[nodiscard]] Value checked(const Value& transformed, const Indices& at) const;
  /// Measures a block's tiles inside `block_loop` of the output, or if that is empty, all of them beforehand.
  void schedule(const std::string& block_loop);

 private:
  Tensor define_magnitudes();
  Tensor define_extremes(const Tensor& magnitudes);
  Tensor define_verdicts(const Tensor& extremes);
  Tensor pack_filters();
  Tensor define_direct_sums();
  [[nodiscard]] Value is_uneven(const Indices& at) const;

  FusedCall& call_;
  Pipeline& pipeline_;
  const Conv2d& conv_;
  WinogradTiles tiles_;
  int lanes_;
  Axis tile_;
  Tensor verdicts_, weights_, direct_sums_;
};

}  // namespace kiln::topi
