// Operators that read or write where their index tensors say.
#include "ir/ops/indexing.h"

#include "frontends/onnx/axes.h"
#include "frontends/onnx/converter.h"
#include "ir/ops/checks.h"
#include "ir/ops/movement.h"

namespace kiln::onnx_frontend {
namespace {

int data_axis(Node& node, int64_t fallback = 0) {
  return node.axis(node.integer("axis", fallback), node.input(0).rank());
}

using Scatter = std::function<Expr(const Expr& data, const Expr& updates, Combiner combiner)>;

/// Each element's mean with the updates that address it. The sum is taken in 64 bits, where it does not overflow.
Expr scatter_mean(Builder& b, const Expr& data, const Expr& updates, const Scatter& scatter) {
  const DType dtype = data.dtype();
  expect_number(data.type(), "the data of a mean");
  const DType wide = is_float(dtype) ? DType::kF64 : is_signed_integer(dtype) ? DType::kI64 : DType::kU64;
  const auto ones = [&](const Expr& like) { return op::expand(b, Expr::scalar(wide, 1), like.shape()); };
  const Elementwise sum(b, scatter(op::cast(b, data, wide), op::cast(b, updates, wide), Combiner::kAdd));
  const Expr count = scatter(ones(data), ones(updates), Combiner::kAdd);
  // Integers round down.
  return ((is_float(dtype) ? sum : sum - sum.apply("mod", count)) / count).cast(dtype);
}

Expr scatter_with_reduction(Node& node, const Scatter& scatter) {
  const auto combiner = node.choice<std::optional<Combiner>>("reduction",
                                                             {{"none", Combiner::kReplace},
                                                              {"add", Combiner::kAdd},
                                                              {"mul", Combiner::kMul},
                                                              {"max", Combiner::kMax},
                                                              {"min", Combiner::kMin},
                                                              {"mean", std::nullopt}},
                                                             Combiner::kReplace);
  const Expr data = node.input(0);
  const Expr updates = node.input(2);
  return combiner ? scatter(data, updates, *combiner) : scatter_mean(node.builder(), data, updates, scatter);
}

Expr convert_gather(Node& node) { return op::gather(node.builder(), node.input(0), node.input(1), data_axis(node)); }
KILN_ONNX_CONVERTER("Gather", convert_gather).keeps_narrow_floats();

Expr convert_gather_elements(Node& node) {
  return op::gather_elements(node.builder(), node.input(0), node.input(1), data_axis(node));
}
KILN_ONNX_CONVERTER("GatherElements", convert_gather_elements).since(11).keeps_narrow_floats();

Expr convert_gather_nd(Node& node) {
  const int64_t batch_axes = node.integer("batch_dims", 0);
  if (batch_axes < 0 || batch_axes > kMaxRank)
    throw error("batch_dims is {}", batch_axes).help("give the number of leading axes that data and indices share");
  return op::gather_nd(node.builder(), node.input(0), node.input(1), static_cast<int>(batch_axes));
}
KILN_ONNX_CONVERTER("GatherND", convert_gather_nd)
    .since(11)
    .keeps_narrow_floats()
    .limits("The last axis of the indices must be static.");

Expr convert_scatter_elements(Node& node) {
  return scatter_with_reduction(node, [&](const Expr& data, const Expr& updates, Combiner combiner) {
    return op::scatter_elements(node.builder(), data, node.input(1), updates, data_axis(node), combiner);
  });
}
KILN_ONNX_CONVERTER("Scatter", convert_scatter_elements).since(9);
KILN_ONNX_CONVERTER("ScatterElements", convert_scatter_elements).since(11);

Expr convert_scatter_nd(Node& node) {
  return scatter_with_reduction(node, [&](const Expr& data, const Expr& updates, Combiner combiner) {
    return op::scatter_nd(node.builder(), data, node.input(1), updates, combiner);
  });
}
KILN_ONNX_CONVERTER("ScatterND", convert_scatter_nd).since(11).limits("The last axis of the indices must be static.");

/// An input with one integer for each item of the batch, shaped to broadcast over `x`.
Elementwise per_batch_item(Node& node, int input, std::string_view name, const Expr& x, int batch_axis) {
  Builder& b = node.builder();
  const Expr entries = node.input(input);
  const Dim count = volume(entries.shape());
  b.require(equal(count, x.dim(batch_axis)), fmt::format("{} has {{}} entries for a batch of {{}}", name),
            {count, x.dim(batch_axis)}, "give one for each item of the batch");
  return Elementwise(b, along_axis(b, op::reshape(b, entries, {x.dim(batch_axis)}), batch_axis, x.rank()))
      .cast(DType::kI64);
}

Expr convert_tensor_scatter(Node& node) {
  Builder& b = node.builder();
  const Expr cache = node.input(0);
  const Expr update = node.input(1);
  const int axis = data_axis(node, -2);
  if (axis == 0) throw error("axis is 0, which is the batch").help("name the sequence axis");
  if (update.rank() != cache.rank())
    throw error("the update {} and the cache {} differ in rank", update.type(), cache.type())
        .help("give both one rank");
  for (int k = 0; k < cache.rank(); ++k)
    b.require(k == axis ? less_equal(update.dim(k), cache.dim(k)) : equal(update.dim(k), cache.dim(k)),
              "on axis {} the update has size {} and the cache {}", {k, update.dim(k), cache.dim(k)},
              "the update may be shorter on the sequence axis, and must match on the others");

  Elementwise positions = positions_along(b, update, axis);
  if (node.has_input(2)) positions = positions + per_batch_item(node, 2, "write_indices", update, 0);
  if (node.choice<bool>("mode", {{"linear", false}, {"circular", true}}, false))
    positions = positions.apply("mod", b.from_dims({cache.dim(axis)}, {}));
  // The positions are checked before they are repeated for every element.
  op::check_indices(b, positions, {cache.dim(axis)}, axis);
  ScatterAttrs attrs;
  attrs.axis = axis;
  return b.call("scatter_elements", {cache, op::expand(b, positions, update.shape()), update}, attrs);
}
KILN_ONNX_CONVERTER("TensorScatter", convert_tensor_scatter).since(24).keeps_narrow_floats();

Expr convert_reverse_sequence(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  const int64_t batch_axis = node.integer("batch_axis", 1);
  const int64_t time_axis = node.integer("time_axis", 0);
  if (x.rank() < 2 || std::min(batch_axis, time_axis) != 0 || std::max(batch_axis, time_axis) != 1)
    throw error("batch_axis is {} and time_axis is {} for {}", batch_axis, time_axis, x.type())
        .help("one must be 0 and the other 1");
  AxisAttrs attrs;
  attrs.axis = static_cast<int>(time_axis);
  const Elementwise lengths = per_batch_item(node, 1, "sequence_lens", x, static_cast<int>(batch_axis));
  const Elementwise time = positions_along(b, x, attrs.axis);
  // A length that is too long or negative leads to a source that is out of range.
  const Elementwise sources = (lengths - time - 1).when((time < lengths).apply("or", lengths < 0), time);
  op::check_indices(b, sources, {x.dim(time_axis)}, attrs.axis);
  return b.call("gather_elements", {x, op::expand(b, sources, x.shape())}, attrs);
}
KILN_ONNX_CONVERTER("ReverseSequence", convert_reverse_sequence).since(10).keeps_narrow_floats();

}  // namespace
}  // namespace kiln::onnx_frontend
