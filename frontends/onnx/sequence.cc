#include <algorithm>

#include "frontends/onnx/concat.h"
#include "frontends/onnx/graph/importer.h"
#include "ir/compose/packing.h"
#include "ir/ops/movement.h"
#include "ir/ops/reduce.h"
#include "ir/ops/sizes.h"

namespace kiln::onnx_frontend {
namespace {

/// A split into more parts than this is packed, though its length is known.
constexpr int64_t kLongestList = 4096;

constexpr const char* kRankLimit = "The items' rank must be declared or follow from the graph.";

/// Input `index` as a position from the start. `last` is the highest that is allowed.
Dim read_position(const Node& node, int index, const Dim& length, const Dim& last) {
  Builder& b = node.builder();
  if (!node.has_input(index)) {
    b.require(less_equal(0, last), "the sequence is empty");
    return last;
  }
  const std::vector<Dim> given = node.input_dims(index);
  if (given.size() != 1) throw error("the position must have one element, and has {}", given.size());
  b.require(both(less_equal(-length, given[0]), less_equal(given[0], last)),
            "position {} is out of range for a sequence of {} items", {given[0], length},
            "check the position against SequenceLength");
  const Dim position = clamp(given[0], -Dim::kMaxExtent, Dim::kMaxExtent);
  return select(less(position, 0), position + length, position);
}

/// Gives a sequence whose items have one known rank, taking it from the declared output if need be.
Sequence with_one_rank(const Node& node, const Sequence& sequence, int added_axes) {
  const Outline::Kind kind = sequence.outline().kind;
  if (kind == Outline::Kind::kRanked) return sequence;
  if (kind == Outline::Kind::kNothing) throw error("the sequence is empty");
  const std::optional<int> rank = node.state().declared_rank(0);
  if (!rank || *rank < added_axes || *rank > kMaxRank) {
    throw error("the rank of the sequence's items is not known, or is not the same for all")
        .help("declare the shape of this node's output, or of the items of the model's input");
  }
  return assume_rank(node.builder(), sequence, *rank - added_axes);
}

std::vector<Value> convert_sequence_empty(Node& node) { return {Sequence{node.dtype("dtype", DType::kF32)}}; }
KILN_ONNX_STRUCTURED_CONVERTER("SequenceEmpty", convert_sequence_empty);

std::vector<Value> convert_sequence_construct(Node& node) { return {Sequence{node.input(0).dtype(), node.inputs()}}; }
KILN_ONNX_STRUCTURED_CONVERTER("SequenceConstruct", convert_sequence_construct);

std::vector<Value> convert_sequence_length(Node& node) {
  return {node.builder().from_dims({node.state().sequence(0).length()}, {})};
}
KILN_ONNX_STRUCTURED_CONVERTER("SequenceLength", convert_sequence_length);

std::vector<Value> convert_sequence_at(Node& node) {
  Sequence sequence = node.state().sequence(0);
  const Dim position = read_position(node, 1, sequence.length(), sequence.length() - 1);
  if (sequence.is_packed() || !position.is_static()) sequence = with_one_rank(node, sequence, 0);
  return {item_at(node.builder(), sequence, position)};
}
KILN_ONNX_STRUCTURED_CONVERTER("SequenceAt", convert_sequence_at).limits(kRankLimit);

std::vector<Value> convert_sequence_insert(Node& node) {
  const Sequence sequence = node.state().sequence(0);
  const Expr item = node.input(1);
  if (item.dtype() != sequence.dtype) {
    throw error("a tensor of {} cannot go into a sequence of {}", item.dtype(), sequence.dtype)
        .help("cast the tensor, or set the dtype of the SequenceEmpty");
  }
  return {insert_item(node.builder(), sequence, read_position(node, 2, sequence.length(), sequence.length()), item)};
}
KILN_ONNX_STRUCTURED_CONVERTER("SequenceInsert", convert_sequence_insert);

std::vector<Value> convert_sequence_erase(Node& node) {
  const Sequence sequence = node.state().sequence(0);
  return {erase_item(node.builder(), sequence, read_position(node, 1, sequence.length(), sequence.length() - 1))};
}
KILN_ONNX_STRUCTURED_CONVERTER("SequenceErase", convert_sequence_erase);

/// Moves the first axis to `axis`.
Ints first_axis_to(int axis, int rank) {
  Ints perm = identity_permutation(rank);
  std::rotate(perm.begin(), perm.begin() + 1, perm.begin() + 1 + axis);
  return perm;
}

/// Joins items whose sizes on `axis` may differ.
Expr concat_packed(Builder& b, const Sequence& sequence, int axis) {
  Outline across = sequence.packed_outline;
  across.axes[axis] = 1;
  if (std::optional<Shape> shape = across.shape(); shape && volume(axes_between(*shape, 0, axis)).is(1)) {
    // The items lie end to end already.
    const Expr sizes = op::slice_axis(b, sequence.shapes, 1, axis, 1);
    (*shape)[axis] = read_sizes(b, op::reduce(b, sizes, Reducer::kSum, {0})).at(0);
    return op::reshape(b, sequence.data, std::move(*shape));
  }
  const LoopValues loop = build_counted_loop(
      b, sequence.length() - 1, {item_at(b, sequence, 0)}, [&](Closure& closure, const Expr& trip, const auto& so_far) {
        Builder& inner = closure.builder();
        const Expr item = item_at(inner, *closure.capture(sequence).sequence, read_sizes(inner, trip).at(0) + 1);
        return LoopValues{{concat_skipping_empty(inner, {so_far[0].tensor, item}, axis)}};
      });
  return loop.carried[0].tensor;
}

std::vector<Value> convert_concat_from_sequence(Node& node) {
  Builder& b = node.builder();
  const bool new_axis = node.flag("new_axis");
  const Sequence sequence = with_one_rank(node, node.state().sequence(0), new_axis ? 1 : 0);
  const Outline outline = sequence.outline();
  const int item_rank = static_cast<int>(outline.axes.size());
  const int axis = node.axis(node.integer("axis"), item_rank + (new_axis ? 1 : 0));
  if (!sequence.is_packed()) {
    std::vector<Expr> parts = sequence.items;
    for (Expr& part : parts) part = new_axis ? op::unsqueeze(b, part, axis) : part;
    return {concatenate(node, std::move(parts), axis)};
  }
  b.require(less(0, sequence.length()), "the sequence is empty");
  if (!new_axis && !outline.axes[axis]) return {concat_packed(b, sequence, axis)};

  const Expr stack = op::transpose(b, stack_items(b, sequence), first_axis_to(axis, item_rank + 1));
  if (new_axis) return {stack};
  Shape shape = stack.shape();
  shape[axis + 1] = shape[axis] * shape[axis + 1];
  shape.erase(shape.begin() + axis);
  return {op::reshape(b, stack, std::move(shape))};
}
KILN_ONNX_STRUCTURED_CONVERTER("ConcatFromSequence", convert_concat_from_sequence).limits(kRankLimit);

Sequence split_into_list(Builder& b, const Expr& x, int axis, const Shape& sizes) {
  Sequence list{x.dtype()};
  Dim start = 0;
  for (const Dim& size : sizes) {
    list.items.push_back(op::slice_axis(b, x, axis, start, size));
    start = start + size;
  }
  return list;
}

void require_whole_axis(Builder& b, const Dim& total, const Dim& size) {
  b.require(equal(total, size), "the parts add up to {}, and the axis has size {}", {total, size});
}

/// Splits into `count` parts in a loop. `size_of` gives the size of a part from its trip and its start.
Sequence split_in_loop(Builder& b, const Expr& x, int axis, const Dim& count,
                       const std::function<Dim(Closure&, const Expr& trip, const Dim& start)>& size_of) {
  const std::vector<Value> initial = {b.from_dims({0}, {}), Sequence{x.dtype()}};
  const LoopValues loop =
      build_counted_loop(b, count, initial, [&](Closure& closure, const Expr& trip, const auto& so_far) {
        Builder& inner = closure.builder();
        const Dim start = read_sizes(inner, so_far[0].tensor).at(0);
        const Dim size = size_of(closure, trip, start);
        inner.require(less_equal(start + size, x.dim(axis)), "the parts reach {}, and the axis has size {}",
                      {start + size, x.dim(axis)});
        const Sequence& parts = *so_far[1].sequence;
        const Expr part = op::slice_axis(inner, closure.capture(x), axis, start, size);
        return LoopValues{{inner.from_dims({start + size}, {}), insert_item(inner, parts, parts.length(), part)}};
      });
  require_whole_axis(b, b.to_dims(loop.carried[0].tensor).at(0), x.dim(axis));
  return *loop.carried[1].sequence;
}

bool fits_a_list(const Dim& count) { return count.is_static() && count.value() <= kLongestList; }

/// `count` parts of one `size`, packed. Unlike those that a loop makes, their shape stays known.
Sequence split_evenly(Builder& b, const Expr& x, int axis, const Dim& count, const Dim& size, bool keep_axis = true) {
  Shape shape = x.shape();
  shape[axis] = size;
  const Shape grid = {volume(axes_between(shape, 0, axis)), count, volume(axes_between(shape, axis, x.rank()))};
  const Expr parts = op::transpose(b, op::reshape(b, x, grid), {1, 0, 2});
  if (!keep_axis) shape.erase(shape.begin() + axis);
  return {.dtype = x.dtype(),
          .data = op::reshape(b, parts, {volume(x.shape())}),
          .shapes = op::expand(b, b.from_dims(shape, {1, std::ssize(shape)}), {count, std::ssize(shape)}),
          .packed_outline = Outline::of(shape)};
}

Sequence split_into_slices(Builder& b, const Expr& x, int axis, bool keep_axis) {
  const Dim count = x.dim(axis);
  if (!fits_a_list(count)) return split_evenly(b, x, axis, count, 1, keep_axis);
  Sequence list = split_into_list(b, x, axis, Shape(count.value(), 1));
  for (Expr& item : list.items) item = keep_axis ? item : op::squeeze(b, item, axis);
  return list;
}

/// The one size that a list repeats, if it was made so. PyTorch's repeat_interleave splits by a ConstantOfShape of 1.
std::optional<Dim> repeated_size(Builder& b, const Expr& sizes) {
  const Binding* producer = b.producer(sizes);
  if (producer == nullptr || !producer->is("expand") || !volume(producer->args[0].shape()).is(1)) return std::nullopt;
  return read_sizes(b, producer->args[0]).at(0);
}

Sequence split_into_chunks(Builder& b, const Expr& x, int axis, const Dim& chunk) {
  b.require(less(0, chunk), "the size of a part must be positive, and is {}", {chunk});
  if (chunk.is(1)) return split_into_slices(b, x, axis, true);
  const Dim count = ceil_div(x.dim(axis), chunk);
  const auto size_from = [&](const Dim& start) { return clamp(x.dim(axis) - start, 0, chunk); };
  if (!fits_a_list(count)) {
    return split_in_loop(b, x, axis, count, [&](Closure&, const Expr&, const Dim& start) { return size_from(start); });
  }
  Shape sizes;
  for (int64_t i = 0; i < count.value(); ++i) sizes.push_back(size_from(chunk * i));
  return split_into_list(b, x, axis, sizes);
}

std::vector<Value> convert_split_to_sequence(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  const int axis = node.axis(node.integer("axis", 0), x.rank());
  if (!node.has_input(1)) return {split_into_slices(b, x, axis, node.flag("keepdims", true))};
  const Expr split = node.input(1);
  if (split.rank() == 0)
    return {split_into_chunks(b, x, axis, clamp(node.input_dims(1).at(0), Dim::kLowest, Dim::kMaxExtent))};
  if (split.rank() != 1) throw error("split must have rank 0 or 1, and has rank {}", split.rank());
  if (!fits_a_list(split.dim(0))) {
    if (const std::optional<Dim> size = repeated_size(b, split)) {
      require_whole_axis(b, split.dim(0) * *size, x.dim(axis));
      return {split_evenly(b, x, axis, split.dim(0), *size)};
    }
    return {split_in_loop(b, x, axis, split.dim(0), [&](Closure& closure, const Expr& trip, const Dim&) {
      return read_sizes(closure.builder(), op::gather(closure.builder(), closure.capture(split), trip, 0)).at(0);
    })};
  }
  const Shape sizes = read_sizes(b, split);
  Dim total = 0;
  for (const Dim& size : sizes) total = total + size;
  require_whole_axis(b, total, x.dim(axis));
  return {split_into_list(b, x, axis, sizes)};
}
KILN_ONNX_STRUCTURED_CONVERTER("SplitToSequence", convert_split_to_sequence);

}  // namespace
}  // namespace kiln::onnx_frontend
