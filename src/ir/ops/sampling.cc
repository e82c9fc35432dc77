#include "ir/ops/sampling.h"

#include "ir/ops/checks.h"
#include "ir/ops/sizes.h"

namespace kiln {

DMLC_REGISTER_PARAMETER(SampleAttrs);
DMLC_REGISTER_PARAMETER(RoiAlignAttrs);
DMLC_REGISTER_PARAMETER(FoldPatchesAttrs);

namespace {

void require_pixels(Relation& rel, const TensorType& image, const Dim& reads) {
  const Dim pixels = volume(axes_between(image.shape, 1, image.rank() - 1));
  rel.require(either(less(0, pixels), equal(reads, 0)), "cannot sample an image of {} pixels", {pixels},
              "give an image that is not empty");
}

TensorType sample_relation(Relation& rel) {
  require_operands(rel, 2);
  const TensorType& x = rel.tensor(0);
  const TensorType& positions = rel.tensor(1);
  expect_rank_at_least(x, 3, "the image");
  if (rel.attrs<SampleAttrs>().method != Interpolation::kNearest) expect_float(x, "the image");
  expect_rank(positions, 3, "the positions");
  expect_float(positions, "the positions");
  rel.require(equal(positions[0], x[0]), "there are {} images, but positions for {}", {x[0], positions[0]},
              "give both the same batch size");
  rel.require(equal(positions[2], x.rank() - 2), "a position has {} coordinates for {} spatial axes",
              {positions[2], x.rank() - 2});
  require_pixels(rel, x, positions[0] * positions[1]);
  return {x.dtype, {x[0], positions[1], x[-1]}};
}

TensorType roi_align_relation(Relation& rel) {
  require_operands(rel, 5);
  const auto& attrs = rel.attrs<RoiAlignAttrs>();
  const TensorType& x = rel.tensor(0);
  const TensorType& images = rel.tensor(1);
  expect_rank(x, 4, "the image");
  expect_float(x, "the image");
  expect_rank(images, 1, "batch_indices");
  expect_dtype(images, DType::kI64, "batch_indices");
  for (int index = 2; index < 5; ++index) {
    const TensorType& pairs = rel.tensor(index);
    expect_rank(pairs, 2, "the regions");
    expect_dtype(pairs, x.dtype, "the regions");
    rel.require(equal(pairs[0], images[0]), "there are {} regions, but {} batch indices", {pairs[0], images[0]},
                "give one batch index for each region");
    rel.require(equal(pairs[1], 2), "a point has {} coordinates instead of 2", {pairs[1]});
  }
  require_pixels(rel, x, images[0]);
  return {x.dtype, {rel.tensor(2)[0], attrs.height, attrs.width, x[3]}};
}

TensorType roi_pool_relation(Relation& rel) {
  require_operands(rel, 4);
  const auto& attrs = rel.attrs<RoiAlignAttrs>();
  const TensorType& x = rel.tensor(0);
  const TensorType& images = rel.tensor(1);
  expect_rank(x, 4, "the image");
  expect_float(x, "the image");
  expect_rank(images, 1, "the batch indices");
  expect_dtype(images, DType::kI64, "the batch indices");
  for (const int index : {2, 3}) {
    const TensorType edges = {DType::kI32, {images[0], 2, index == 2 ? attrs.height : attrs.width}};
    if (rel.tensor(index) != edges) throw error("the bins' edges must be {}, and are {}", edges, rel.tensor(index));
  }
  require_pixels(rel, x, images[0]);
  return {x.dtype, {images[0], attrs.height, attrs.width, x[3]}};
}

TensorType fold_patches_relation(Relation& rel) {
  require_operands(rel, 1);
  const auto& attrs = rel.attrs<FoldPatchesAttrs>();
  const TensorType& x = rel.tensor(0);
  const size_t rank = attrs.sizes.size();
  expect_number(x, "the input");
  expect_rank(x, static_cast<int>(2 + 2 * rank), "the input");
  if (attrs.before.size() != rank || attrs.strides.size() != rank || attrs.dilations.size() != rank) {
    throw error("each attribute needs {} entries, one for each spatial axis", rank);
  }
  return {x.dtype, joined({x[0], x[1]}, attrs.sizes)};
}

KILN_OP("sample", sample_relation)
    .attrs<SampleAttrs>()
    .fusion(Fusion::kAnchor)
    .describe(
        "sample(x, positions): Interpolates x, [N, spatial..., C], at positions, [N, P, spatial rank], and gives [N, "
        "P, C]. Positions are in pixels and in the order of the axes, with the centre of the first pixel at 0.");
KILN_OP("roi_align", roi_align_relation)
    .attrs<RoiAlignAttrs>()
    .fusion(Fusion::kAnchor)
    .describe(
        "roi_align(x, images, corners, bins, counts): Pools regions of x, [N, H, W, C], into [R, height, width, C]. "
        "images is i64[R]. The others are [R, 2], with x before y: each region's first corner, the size of one of its "
        "bins, and how many samples a bin takes. The centre of the first pixel is at 0.");
KILN_OP("roi_pool", roi_pool_relation)
    .attrs<RoiAlignAttrs>()
    .fusion(Fusion::kAnchor)
    .describe(
        "roi_pool(x, images, rows, columns): As roi_align, but each bin is the maximum of whole pixels, or 0 if it has "
        "none. rows is i32[R, 2, height] and columns i32[R, 2, width]: where each bin starts, then where it ends.");
KILN_OP("fold_patches", fold_patches_relation)
    .attrs<FoldPatchesAttrs>()
    .fusion(Fusion::kAnchor)
    .describe(
        "fold_patches(x): Adds each window of x, [N, C, taps..., windows...], back where a convolution would read it, "
        "and gives [N, C, sizes...].");

}  // namespace
}  // namespace kiln
