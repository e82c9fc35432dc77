// Attention and QAttention, which project their input themselves, and MultiHeadAttention, which is given projections.
#include "frontends/onnx/microsoft/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "frontends/onnx/operands.h"
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"

namespace kiln::onnx_frontend {

int64_t read_head_count(const Node& node, std::string_view attribute) {
  const int64_t heads = node.integer(attribute);
  if (heads < 1 || heads > Dim::kMaxExtent) throw error("{} is {}", attribute, heads).help("give the number of heads");
  return heads;
}

void read_scale(const Node& node, Attention& attention) {
  Builder& b = node.builder();
  const Dim size = attention.query.dim(3);
  if (const float stated = node.real("scale", 0.0F); stated != 0) {
    attention.scale = stated;
  } else if (size.is_static()) {
    attention.scale = 1 / std::sqrt(static_cast<double>(size.value()));
  } else {
    const Elementwise count = Elementwise(b, b.from_dims({size}, {})).cast(attention.query.dtype());
    attention.query = op::div(b, attention.query, count.apply("sqrt"));
  }
}

Expr read_attention_bias(const Node& node, int index, const Attention& attention) {
  if (!node.has_input(index)) return {};
  const Expr given = ranked_input(node, index, 4);
  const Expr& query = attention.query;
  for (int axis = 0; axis < 2; ++axis) {
    node.builder().require(either(equal(given.dim(axis), 1), equal(given.dim(axis), query.dim(axis))),
                           "attention_bias has size {} on axis {}, where the scores have {}",
                           {given.dim(axis), axis, query.dim(axis)}, "give it that size, or 1");
  }
  return shaped_input(node, index, {given.dim(0), given.dim(1), query.dim(2), attention.key.dim(2)},
                      "[batch or 1, num_heads or 1, sequence, total sequence]");
}

Expr extend_cache(const Node& node, int index, const Expr& fresh, std::string_view meaning) {
  if (!node.has_input(index)) return fresh;
  const Expr past = stored_input(node, index);
  const int axis = fresh.rank() - 2;
  Shape shape = fresh.shape();
  if (past.rank() == fresh.rank()) shape[axis] = past.dim(axis);
  require_shape(node, index, shape, meaning);
  return op::concat(node.builder(), {past, op::cast(node.builder(), fresh, past.dtype())}, axis);
}

Expr cache_like(Builder& b, const Expr& cache, const Expr& fresh) {
  Shape shape = fresh.shape();
  shape[fresh.rank() - 2] = cache.dim(-2);
  return op::reshape(b, cache, shape);
}

namespace {

constexpr const char* kOwnBuffers = "export the model without past_present_share_buffer";

/// A vector starts with the end of each sequence. If it has 2 for each, the starts follow. If it has 3 for each and 2
/// more, the rest is for a GPU's kernel.
Elementwise outside_ranges(const Node& node, int index, const Dim& batch, const Dim& keys) {
  Builder& b = node.builder();
  const Expr mask = node.input(index);
  const Dim& size = mask.dim(0);
  const Dim has_starts = size == batch ? 0 : equal(size, batch * 2);
  b.require(either(either(equal(size, batch), has_starts), equal(size, batch * 3 + 2)),
            input_name(node, index) + " has {} values for a batch of {}", {size, batch},
            "give the length of each sequence, or each end and then each start");
  const auto column = [&](const Dim& first) {
    return op::reshape(b, op::slice_axis(b, mask, 0, first, batch), {batch, 1, 1, 1});
  };
  const Elementwise key = Elementwise(b, op::iota(b, keys)).cast(DType::kI32);
  const Elementwise past_end = (key < column(0)).apply("not");
  if (has_starts.is(0)) return past_end;
  const Elementwise starts = Elementwise(b, column(has_starts * batch)) * b.from_dims({has_starts}, {}, DType::kI32);
  return past_end.apply("or", key < starts);
}

/// Which keys the mask hides, as [batch, 1, 1 or queries, keys].
Elementwise hidden_keys(const Node& node, int index, const Attention& attention) {
  Builder& b = node.builder();
  const Expr mask = node.input(index);
  const Dim& batch = attention.query.dim(0);
  const Dim& keys = attention.key.dim(2);
  if (mask.rank() == 1) return outside_ranges(node, index, batch, keys);
  if (mask.rank() == 3) {
    const Shape shape = {batch, attention.query.dim(2), keys};
    return Elementwise(b, op::unsqueeze(b, shaped_input(node, index, shape, "[batch, sequence, total sequence]"), 1)) <
           1;
  }
  if (mask.rank() != 2) {
    throw error("{} of rank {} is not supported", input_name(node, index), mask.rank())
        .help("give lengths, or a mask of [batch, total sequence] or [batch, sequence, total sequence]");
  }
  // A mask of one column stands in for none.
  const Dim is_real = mask.dim(1) == keys ? 1 : negation(equal(mask.dim(1), 1));
  b.require(either(negation(is_real), both(equal(mask.dim(0), batch), equal(mask.dim(1), keys))),
            input_name(node, index) + " has shape [{}, {}], for a batch of {} with {} keys",
            {mask.dim(0), mask.dim(1), batch, keys}, "give an entry for each token, counting those in the past");
  const Elementwise zero = Elementwise(b, op::reshape(b, op::expand(b, mask, {batch, keys}), {batch, 1, 1, keys})) < 1;
  return is_real.is(1) ? zero : zero.apply("and", b.from_dims({is_real}, {}, DType::kBool));
}

/// Sets the scale, the masks and causality. A hidden key's score only falls by mask_filter_value, so a query for which
/// all are hidden still has a result. `past` is how many of the keys come from a cache.
void read_options(const Node& node, int mask_input, int bias_input, const Dim& past, Attention& attention) {
  Builder& b = node.builder();
  read_scale(node, attention);
  attention.mask = read_attention_bias(node, bias_input, attention);
  if (node.has_input(mask_input)) {
    const Elementwise filter(b, Expr::scalar(attention.query.dtype(), node.real("mask_filter_value", -10000.0F)));
    const Elementwise lowered = filter.when(hidden_keys(node, mask_input, attention), 0);
    attention.mask = attention.mask ? lowered + attention.mask : lowered;
  }
  if (!node.flag("unidirectional")) return;
  const Dim& queries = attention.query.dim(2);
  const Dim& keys = attention.key.dim(2);
  const Elementwise query(b, op::iota(b, queries));
  const Elementwise end = query + b.from_dims({past + 1}, {});
  // The last query sees every key, also where there are more new keys than queries.
  attention.end_key =
      past + queries == keys ? end : end.when(query < b.from_dims({queries - 1}, {}), b.from_dims({keys}, {}));
}

/// The widths of the query, the key and the value, which lie side by side in `width` columns.
Shape read_widths(const Node& node, const Dim& width) {
  const Ints stated = node.integers("qkv_hidden_sizes");
  if (stated.empty()) {
    node.builder().require(equal(floor_mod(width, 3), 0), "the weights have {} columns, which do not divide into 3",
                           {width}, "give qkv_hidden_sizes");
    return Shape(3, floor_div(width, 3));
  }
  const auto is_size = [](int64_t size) { return size > 0 && size <= Dim::kMaxExtent; };
  if (stated.size() != 3 || !std::ranges::all_of(stated, is_size) || stated[0] != stated[1])
    throw error("qkv_hidden_sizes is {}", stated).help("give three positive sizes, of which the first two are equal");
  node.builder().require(equal(width, stated[0] * 2 + stated[2]),
                         "the weights have {} columns, and qkv_hidden_sizes adds up to {}",
                         {width, stated[0] * 2 + stated[2]}, "make them agree");
  return to_shape(stated);
}

std::vector<Expr> attend_to_projection(const Node& node, const Expr& projected, int mask_input, int past_input,
                                       int bias_input) {
  Builder& b = node.builder();
  refuse_unless(node, "do_rotary", 0, "export the model with MultiHeadAttention and RotaryEmbedding");
  refuse_unless(node, "past_present_share_buffer", 0, kOwnBuffers);
  const int64_t heads = read_head_count(node, "num_heads");
  const Shape widths = read_widths(node, projected.dim(2));
  const auto part = [&](int i) {
    return split_heads(b, op::slice_axis(b, projected, 2, widths[0] * i, widths[i]), heads);
  };
  Attention attention{.query = part(0), .key = part(1), .value = part(2)};

  Expr present;
  if (node.has_input(past_input) || node.wants_output(1)) {
    b.require(equal(widths[1], widths[2]), "past and present cannot hold keys of width {} with values of width {}",
              {widths[1], widths[2]}, "give equal qkv_hidden_sizes");
    const Expr pair = op::reshape(b, op::slice_axis(b, projected, 2, widths[0], widths[1] * 2),
                                  {projected.dim(0), projected.dim(1), 2, heads, attention.key.dim(3)});
    const Expr fresh = op::transpose(b, pair, {2, 0, 3, 1, 4});
    present = extend_cache(node, past_input, fresh, "[2, batch, num_heads, past sequence, head size]");
    if (node.has_input(past_input)) {
      const Expr both = cache_like(b, present, fresh);
      attention.key = op::squeeze(b, op::slice_axis(b, both, 0, 0, 1), 0);
      attention.value = op::squeeze(b, op::slice_axis(b, both, 0, 1, 1), 0);
    }
  }
  read_options(node, mask_input, bias_input, attention.key.dim(2) - projected.dim(1), attention);
  return {join_heads(b, attend(b, attention)), present};
}

std::vector<Expr> convert_attention(Node& node) {
  enum Input : uint8_t { kInput, kWeights, kBias, kMask, kPast, kAttentionBias, kPastLength };
  Builder& b = node.builder();
  refuse_inputs(node, {kPastLength}, kOwnBuffers);
  const Expr x = ranked_input(node, kInput, 3);
  Expr projected = op::matmul(b, x, ranked_input(node, kWeights, 2));
  if (const Expr bias = shaped_input(node, kBias, {projected.dim(2)}, "[columns of the weights]"))
    projected = op::add(b, projected, bias);
  return attend_to_projection(node, projected, kMask, kPast, kAttentionBias);
}

std::vector<Expr> convert_quantized_attention(Node& node) {
  enum Input : uint8_t { kInput, kWeights, kBias, kScale, kWeightScale, kMask, kZero, kWeightZero, kPast, kNone };
  const Expr weights = ranked_input(node, kWeights, 2);
  const Step product{"com.microsoft::MatMulIntegerToFloat",
                     {ranked_input(node, kInput, 3), weights, node.input(kScale), node.input(kWeightScale),
                      optional_input(node, kZero), optional_input(node, kWeightZero),
                      shaped_input(node, kBias, {weights.dim(1)}, "[columns of the weights]")}};
  return attend_to_projection(node, convert_step(node, product), kMask, kPast, kNone);
}

/// MultiHeadAttention's query, key and value, each with its part of the bias and its heads split.
class Projections {
 public:
  explicit Projections(const Node& node)
      : node_(node), b_(node.builder()), heads_(read_head_count(node, "num_heads")) {}

  Attention read() {
    const Expr query = node_.input(kQuery);
    if (query.rank() == 5) {
      refuse_inputs(node_, {kKey, kValue}, "leave it out where the query holds all three");
      return with_bias(packed(kQuery, 3, 0), packed(kQuery, 3, 1), packed(kQuery, 3, 2));
    }
    const Expr own = ranked_input(node_, kQuery, 3);
    const int rank = stored_input(node_, kKey).rank();
    if (rank == 5) {
      refuse_inputs(node_, {kValue}, "leave it out where the key holds both");
      return with_bias(own, packed(kKey, 2, 0), packed(kKey, 2, 1));
    }
    return with_bias(own, ranked_input(node_, kKey, rank == 4 ? 4 : 3), ranked_input(node_, kValue, rank == 4 ? 4 : 3));
  }

 private:
  enum Input : uint8_t { kQuery, kKey, kValue, kBias };

  Expr packed(Input index, int count, int part) {
    const Expr x = node_.input(index);
    require_shape(node_, index, {x.dim(0), x.dim(1), heads_, count, x.dim(4)},
                  fmt::format("[batch, sequence, num_heads, {}, head size]", count));
    return op::reshape(b_, op::slice_axis(b_, x, 3, part, 1), {x.dim(0), x.dim(1), x.dim(4) * heads_});
  }

  /// A key or value of rank 4 comes from a cache, and already has its bias.
  Attention with_bias(const Expr& query, const Expr& key, const Expr& value) {
    const Dim& width = query.dim(2);
    const Dim value_width = value.rank() == 4 ? value.dim(3) * heads_ : value.dim(2);
    const Expr bias = shaped_input(node_, kBias, {width * 2 + value_width}, "[2 * hidden size + hidden size of value]");
    const auto split = [&](const Expr& x, int part) {
      if (x.rank() == 4) return x;
      const Expr own = bias ? op::slice_axis(b_, bias, 0, width * part, part == 2 ? value_width : width) : Expr();
      return split_heads(b_, own ? op::add(b_, x, own) : x, heads_);
    };
    Attention result{.query = split(query, 0), .key = split(key, 1), .value = split(value, 2)};
    const Dim keys = result.key.dim(2);
    result.key = matched(result.key, {query.dim(0), heads_, keys, result.query.dim(3)}, "key");
    result.value = matched(result.value, {query.dim(0), heads_, keys, result.value.dim(3)}, "value");
    return result;
  }

  Expr matched(const Expr& x, const Shape& shape, std::string_view name) {
    constexpr std::string_view kAxes[] = {"batch size", "number of heads", "sequence length", "head size"};
    for (int axis = 0; axis < 4; ++axis) {
      b_.require(equal(x.dim(axis), shape[axis]),
                 fmt::format("the {} has a {} of {{}}, and must have {{}}", name, kAxes[axis]),
                 {x.dim(axis), shape[axis]}, "give a query, a key and a value that belong together");
    }
    return op::reshape(b_, x, shape);
  }

  const Node& node_;
  Builder& b_;
  int64_t heads_;
};

std::vector<Expr> convert_multi_head_attention(Node& node) {
  enum Input : uint8_t { kMask = 4, kAttentionBias, kPastKey, kPastValue, kPastLength, kIndirection };
  constexpr std::string_view kCache = "[batch, num_heads, past sequence, head size]";
  Builder& b = node.builder();
  refuse_inputs(node, {kPastLength, kIndirection}, kOwnBuffers);
  Attention attention = Projections(node).read();
  Dim past = 0;
  if (node.has_input(kPastKey) || node.has_input(kPastValue)) {
    past = ranked_input(node, kPastKey, 4).dim(2);
    require_shape(node, kPastValue, {attention.value.dim(0), attention.value.dim(1), past, attention.value.dim(3)},
                  kCache);
  }
  const Expr keys = extend_cache(node, kPastKey, attention.key, kCache);
  const Expr values = extend_cache(node, kPastValue, attention.value, kCache);
  attention.key = cache_like(b, keys, attention.key);
  attention.value = cache_like(b, values, attention.value);
  read_options(node, kMask, kAttentionBias, past, attention);
  std::vector<Expr> results = {join_heads(b, attend(b, attention)), keys, values};
  if (node.wants_output(3)) {
    const Elementwise scores(b, attention_scores(b, attention, Scores::kMasked));
    results.push_back(attention.end_key ? scores.apply("max", std::numeric_limits<float>::lowest()) : scores);
  }
  return results;
}

KILN_ONNX_CONVERTER("com.microsoft::Attention", convert_attention)
    .limits("No `do_rotary`, `past_present_share_buffer` or mask of rank 4.");
KILN_ONNX_CONVERTER("com.microsoft::QAttention", convert_quantized_attention).limits("As for Attention.");
KILN_ONNX_CONVERTER("com.microsoft::MultiHeadAttention", convert_multi_head_attention)
    .limits("No `past_sequence_length` or `cache_indirection`.");

}  // namespace
}  // namespace kiln::onnx_frontend
