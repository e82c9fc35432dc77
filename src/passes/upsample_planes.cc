// Transposes an image before it is enlarged, where the result is wanted channels-first, as a segmentation's is:
//
//   transpose(upsampling(x))  =>  upsampling(each plane of transpose(x), as an image of one channel)
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"
#include "ir/ops/resize.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace kiln {
namespace {

std::optional<std::vector<Expr>> enlarge_planes(const Binding& call, Rewriter& b) {
  if (!call.is("transpose") || call.attrs.as<TransposeAttrs>().perm != Ints{0, 3, 1, 2}) return std::nullopt;
  const Binding* upsampling = b.producer_if(call.args[0], "upsampling");
  if (upsampling == nullptr || b.uses(call.args[0]) > 1) return std::nullopt;
  const auto& attrs = upsampling->attrs.as<UpsamplingAttrs>();
  const Expr& x = upsampling->args[0];
  if (attrs.method != Interpolation::kLinear || attrs.scale < 2 || x.dim(3).is(1)) return std::nullopt;
  b.set_span(upsampling->span);
  const Expr planes = op::reshape(b, op::to_channels_first(b, x), {x.dim(0) * x.dim(3), x.dim(1), x.dim(2), 1});
  return std::vector{op::reshape(b, b.call("upsampling", {planes}, attrs), call.result().shape())};
}

}  // namespace

Function upsample_planes(const Function& function, const Target& target) {
  return target.has_gpu() ? function : rewrite(function, enlarge_planes);
}

}  // namespace kiln
