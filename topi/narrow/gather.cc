// An embedding that is tied to a product reads its rows out of that product's panels, so the library has them once.
// That takes a cache line for each word, which is little beside the product's reading all of them.
#include "topi/cpu/threads.h"
#include "topi/narrow/compute.h"
#include "topi/narrow/panels.h"

namespace kiln::topi::narrow {
namespace {

Panels::Column find_column(const Columns& columns, const Value& column) {
  const auto lanes = static_cast<int>(columns.tile.lanes), vectors = static_cast<int>(columns.tile.vectors);
  const Value vector = column / lanes;
  const Value lane = column - columns.column(vector / vectors, vector % vectors, 0);
  return {vector / vectors, vector % vectors * lanes + lane};
}

bool tied_rows(FusedCall& call) {
  const NarrowWeights weights = NarrowWeights::of(call.head());
  if (!weights.attrs.is_tied || !weights.is_constant()) return false;
  const int64_t count = weights.codes().dim(0).value();
  const Columns columns{count, usual_tile(call.target(), count)};
  const Tensor indices = call.operand(0);
  const Panels panels(call, columns);
  const Axis picks{"index", volume(indices.shape())};
  call.tiled_output({picks, {"k", weights.attrs.depth}}, [&](const Indices& at) {
    Indices whole = merged_position(call.pipeline(), indices.shape(), at[0], false);
    const Value column = picked_row(indices(whole), static_cast<int>(count));
    whole.push_back(at[1]);
    return Write{.at = whole, .value = panels.weight_by_index(find_column(columns, column), at[1])};
  });
  Stage out = call.schedule().stage("out");
  constexpr int64_t kCyclesForEach = 20;
  parallelize(out, {picks}, picks.extent * weights.attrs.depth * kCyclesForEach);
  return true;
}

KILN_VARIANT("narrow_gather", "tied_rows", 10, tied_rows);

}  // namespace
}  // namespace kiln::topi::narrow
