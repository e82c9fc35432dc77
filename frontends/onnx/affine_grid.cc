// ONNX defines AffineGrid as a function, but that body changes rank with the sizes: it squeezes away a batch of 1, and
// its branches on a depth of 1 disagree.
#include "frontends/onnx/converter.h"
#include "ir/compose/packing.h"
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"

namespace kiln::onnx_frontend {
namespace {

/// The positions in [-1, 1] of `count` pixels.
Expr pixel_centres(Builder& b, const Dim& count, bool align_corners, DType dtype) {
  const Expr span = op::cast(b, b.from_dims({align_corners ? max(count - 1, 1) : count}, {}), dtype);
  const Elementwise doubled = Elementwise(b, op::iota(b, count)).cast(dtype) * 2;
  return (align_corners ? doubled : doubled + 1) / span - 1;
}

Expr convert_affine_grid(Node& node) {
  Builder& b = node.builder();
  const Expr theta = node.input(0);
  const Shape size = read_sizes(b, node.input(1));
  if (size.size() != 4 && size.size() != 5) throw error("size must have 4 or 5 entries, and has {}", size.size());
  const Shape image(size.begin() + 2, size.end());
  const int axes = static_cast<int>(image.size());
  if (theta.rank() != 3) throw error("theta must have shape [batch, {}, {}], and is {}", axes, axes + 1, theta.type());
  b.require(both(equal(theta.dim(0), size[0]), both(equal(theta.dim(1), axes), equal(theta.dim(2), axes + 1))),
            "theta must have shape [{}, {}, {}], and has [{}, {}, {}]",
            {size[0], axes, axes + 1, theta.dim(0), theta.dim(1), theta.dim(2)});

  // One row for each pixel: x, y, z if there is one, and 1.
  std::vector<Expr> columns;
  for (int axis = axes - 1; axis >= 0; --axis) {
    Shape along(axes, 1);
    along[axis] = image[axis];
    const Expr centres = pixel_centres(b, image[axis], node.flag("align_corners"), theta.dtype());
    columns.push_back(op::reshape(b, op::expand(b, op::reshape(b, centres, along), image), {volume(image), 1}));
  }
  columns.push_back(op::expand(b, Expr::scalar(theta.dtype(), 1), {volume(image), 1}));
  const Expr grid = op::matmul(b, op::concat(b, std::move(columns), 1), op::transpose(b, theta, {0, 2, 1}));

  Shape shape = image;
  shape.insert(shape.begin(), theta.dim(0));
  shape.emplace_back(axes);
  return op::reshape(b, grid, std::move(shape));
}
KILN_ONNX_CONVERTER("AffineGrid", convert_affine_grid);

}  // namespace
}  // namespace kiln::onnx_frontend
