// A plugin with two operators of the domain com.example. docs/guide/adding-a-converter.md explains it.
//
//   Upsample(x) {scale, mode}   from operators that the IR has
//   BoxBlur(x) {radius}         with a compute and a schedule of its own

#include <kiln/plugin.h>

#include <string>

namespace {

using kiln::Error;
using namespace kiln::dsl;

/// The node's one input, which must be float32[N, C, H, W].
Tensor image_input(const kiln::Node& node) {
  if (node.input_count() != 1) {
    throw Error(node.op_type() + " takes 1 input, and has " + std::to_string(node.input_count()));
  }
  Tensor x = node.input(0);
  if (x.rank() != 4 || x.dtype() != "float32") throw Error(node.op_type() + " needs a float32 input [N, C, H, W]");
  return x;
}

Tensor convert_upsample(kiln::Node& node) {
  node.allow_attributes({"scale", "mode"});
  const Tensor x = image_input(node);
  const std::string mode = node.choice("mode", {"nearest", "linear"});
  const int64_t scale = node.integer("scale");
  if (scale < 1) throw Error("the scale is " + std::to_string(scale) + ", and must be at least 1");

  // The IR's images are channels-last. Transposes between neighbouring layers cancel.
  const Tensor pixels = node.call("transpose", {x}, {{"perm", {0, 2, 3, 1}}});
  const Tensor larger = node.call(
      "upsampling", {pixels},
      {{"scale", scale}, {"height", x.shape()[2] * scale}, {"width", x.shape()[3] * scale}, {"method", mode}});
  return node.call("transpose", {larger}, {{"perm", {0, 3, 1, 2}}});
}

/// The mean of each square window, with the border repeated: along the rows, and then down the columns.
Tensor convert_box_blur(kiln::Node& node) {
  node.allow_attributes({"radius"});
  const Tensor x = image_input(node);
  const int64_t radius = node.integer("radius", 1);
  if (radius < 0 || radius > 100) throw Error("the radius is " + std::to_string(radius) + ", and must be 0 to 100");

  const Values shape = x.shape();
  const Value n = axis("n", shape[0]), c = axis("c", shape[1]), h = axis("h", shape[2]), w = axis("w", shape[3]);
  const int64_t taps = 2 * radius + 1;
  const Value tap = axis("tap", taps);
  const Tensor rows = compute("rows", {n, c, h, w}, sum(x(n, c, h, clamp(w + tap - radius, 0, shape[3] - 1)), {tap}));
  const Tensor blur = compute("blur", {n, c, h, w},
                              sum(rows(n, c, clamp(h + tap - radius, 0, shape[2] - 1), w), {tap}) / (taps * taps));

  // A thread takes an image's channel at a time, and sums its columns eight at once.
  Schedule s({blur});
  Stage columns = s.cache_write(blur);
  const std::string plane = s[blur].fuse("n", "c");
  const auto [vector, lane] = s[blur].split("w", 8);
  s[blur].parallel(plane).vectorize(lane);
  s[rows].compute_at(s[blur], plane);
  columns.compute_at(s[blur], vector);
  const auto [whole, part] = columns.split("w", 8);
  columns.reorder({whole, "tap", part}).vectorize(part);
  return node.build(s).front();
}

}  // namespace

KILN_PLUGIN(converters) {
  converters.add("com.example::Upsample", convert_upsample);
  converters.add("com.example::BoxBlur", convert_box_blur);
}
