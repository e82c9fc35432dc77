#include "ir/ops/resize.h"

#include <cmath>

#include "ir/ops/checks.h"

namespace kiln {

DMLC_REGISTER_PARAMETER(UpsamplingAttrs);
DMLC_REGISTER_PARAMETER(ResizeAttrs);

namespace {

void require_source(Relation& rel, const Dim& from, const Dim& to) {
  if (to.substitute([&](const Dim& symbol) { return symbol == from ? std::optional<Dim>(0) : std::nullopt; }).is(0)) {
    return;
  }
  rel.require(either(less(0, from), equal(to, 0)), "cannot resize an empty axis to {} elements", {to},
              "give an input that is not empty");
}

TensorType upsampling_relation(Relation& rel) {
  require_operands(rel, 1);
  const auto& attrs = rel.attrs<UpsamplingAttrs>();
  const TensorType& x = rel.tensor(0);
  expect_rank(x, 4, "the input");
  if (!std::isfinite(attrs.scale) || attrs.scale <= 0) throw error("the scale must be positive, not {}", attrs.scale);
  if (attrs.method == Interpolation::kCubic || attrs.coordinates == Coordinates::kCrop) {
    throw error("upsampling is nearest or bilinear, and does not crop").help("use resize");
  }
  if (attrs.method == Interpolation::kLinear) expect_float(x, "the input");
  return {x.dtype, {x[0], attrs.height, attrs.width, x[3]}};
}

TensorType resize_relation(Relation& rel) {
  const auto& attrs = rel.attrs<ResizeAttrs>();
  require_operands(rel, attrs.coordinates == Coordinates::kCrop ? 4 : 2);
  TensorType type = rel.tensor(0);
  expect_rank_at_least(type, attrs.axis + 1, "the input");
  if (attrs.method != Interpolation::kNearest) expect_float(type, "the input");
  expect_float(rel.tensor(1), "the scale");
  for (int index = 1; index < rel.arg_count(); ++index) {
    expect_rank(rel.tensor(index), 0, "a scale or bound");
    expect_dtype(rel.tensor(index), rel.tensor(1).dtype, "a bound");
  }
  require_source(rel, type[attrs.axis], attrs.size);
  type.shape[attrs.axis] = attrs.size;
  return type;
}

std::optional<Attrs> permute_resize(const Binding& call, const Ints& perm) {
  ResizeAttrs attrs = call.attrs.as<ResizeAttrs>();
  attrs.axis = static_cast<int>(inverse_permutation(perm).at(attrs.axis));
  return Attrs(attrs);
}

KILN_OP("upsampling", upsampling_relation)
    .attrs<UpsamplingAttrs>()
    .fusion(Fusion::kInjective)
    .describe("upsampling(x): Scales the height and width of x, which is [N, H, W, C], by one constant factor.");
KILN_OP("resize", resize_relation)
    .attrs<ResizeAttrs>()
    .fusion(Fusion::kAnchor)
    .permute(permute_resize)
    .describe(
        "resize(x, scale[, start, end]): Resamples one axis; every method is separable. scale is a float of rank 0. "
        "start and end are for tf_crop_and_resize, and are the region's bounds as fractions of the axis.");

}  // namespace
}  // namespace kiln
