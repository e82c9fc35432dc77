#include "ir/compose/attention.h"

#include <cmath>
#include <limits>

#include "frontends/onnx/converter.h"
#include "ir/ops/checks.h"
#include "ir/ops/movement.h"

namespace kiln::onnx_frontend {
namespace {

enum Input : uint8_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kLengths };

Expr with_heads_apart(const Node& node, Input input, std::string_view role, std::string_view heads) {
  const Expr x = node.input(input);
  if (node.input(kQuery).rank() == 3) return split_heads(node.builder(), x, node.integer(heads));
  expect_rank(x.type(), 4, role);
  return x;
}

Expr after_past(const Node& node, Input past, const Expr& latest) {
  return node.has_input(past) ? op::concat(node.builder(), {node.input(past), latest}, 2) : latest;
}

/// A mask may stop short of the last keys, and then hides them.
Expr mask_for(const Node& node, const Dim& keys) {
  Builder& b = node.builder();
  Expr mask = node.input(kMask);
  if (mask.rank() == 0 || mask.dim(-1) == keys) return mask;
  b.require(less_equal(mask.dim(-1), keys), "attn_mask covers {} keys, but there are {}", {mask.dim(-1), keys},
            "give it a column for each key, past ones included");
  if (mask.dtype() != DType::kBool) mask = op::cast(b, mask, node.input(kQuery).dtype());
  const Shape before(mask.rank(), 0);
  Shape after = before;
  after.back() = keys - mask.dim(-1);
  const double hidden = mask.dtype() == DType::kBool ? 0 : -std::numeric_limits<double>::infinity();
  return op::pad(b, mask, before, after, Expr::scalar(mask.dtype(), hidden));
}

/// How far to one side of itself a query sees, or -1 for no limit.
int64_t reach(const Node& node, std::string_view attribute) {
  const int64_t size = node.integer(attribute, -1);
  if (size < -1) throw error("{} is {}", attribute, size).help("give a number of keys, or -1 for no limit");
  return std::min(size, Dim::kMaxExtent);
}

void bound_keys(const Node& node, Attention& attention) {
  Builder& b = node.builder();
  const Dim queries = attention.query.dim(2);
  Elementwise position(b, op::iota(b, queries));
  if (node.has_input(kLengths)) {
    const Expr lengths = node.input(kLengths);
    attention.end_key = op::reshape(b, lengths, {volume(lengths.shape()), 1});
    position = position + attention.end_key - b.from_dims({queries}, {});
  } else if (node.has_input(kPastKey)) {
    position = position + b.from_dims({node.input(kPastKey).dim(2)}, {});
  }
  if (const int64_t left = reach(node, "left_window_size"); left >= 0)
    attention.first_key = position - static_cast<double>(left);
  const int64_t window = reach(node, "right_window_size");
  if (const int64_t right = node.flag("is_causal") ? 0 : window; right >= 0) {
    const Elementwise end = position + static_cast<double>(right + 1);
    attention.end_key = attention.end_key ? end.apply("min", attention.end_key) : end;
  }
}

double scale_of(const Node& node, Attention& attention) {
  if (node.has("scale")) return node.real("scale");
  const Dim size = attention.query.dim(3);
  if (size.is_static()) return 1 / std::sqrt(static_cast<double>(size.value()));
  Builder& b = node.builder();
  const Elementwise root = Elementwise(b, b.from_dims({size}, {})).cast(attention.query.dtype()).apply("sqrt");
  attention.query = op::div(b, attention.query, root);
  return 1;
}

Scores scores_wanted(const Node& node) {
  const int64_t mode = node.integer("qk_matmul_output_mode", 0);
  if (mode < 0 || mode > 3) throw error("qk_matmul_output_mode is {}", mode).help("give 0, 1, 2 or 3");
  return static_cast<Scores>(mode);
}

std::vector<Expr> convert_attention(Node& node) {
  Builder& b = node.builder();
  if (node.has_input(kPastKey) != node.has_input(kPastValue))
    throw error("only one of past_key and past_value is given").help("give both, or neither");
  if (node.has_input(kPastKey) && node.has_input(kLengths))
    throw error("nonpad_kv_seqlen is for a cache in K and V, but past_key is given too").help("leave one of them out");

  const Expr query = with_heads_apart(node, kQuery, "Q", "q_num_heads");
  const Expr key = after_past(node, kPastKey, with_heads_apart(node, kKey, "K", "kv_num_heads"));
  const Expr value = after_past(node, kPastValue, with_heads_apart(node, kValue, "V", "kv_num_heads"));
  const DType working = node.dtype("softmax_precision", DType::kF32) == DType::kF64 ? DType::kF64 : query.dtype();
  Attention attention{.query = op::cast(b, query, working),
                      .key = op::cast(b, key, working),
                      .value = op::cast(b, value, working),
                      .softcap = std::max(node.real("softcap", 0.0F), 0.0F),
                      .mask = node.has_input(kMask) ? mask_for(node, key.dim(2)) : Expr(),
                      .zeroes_empty_rows = true};
  attention.scale = scale_of(node, attention);
  bound_keys(node, attention);

  const Expr result = op::cast(b, attend(b, attention), query.dtype());
  std::vector<Expr> outputs = {node.input(kQuery).rank() == 3 ? join_heads(b, result) : result, key, value};
  if (node.wants_output(3))
    outputs.push_back(op::cast(b, attention_scores(b, attention, scores_wanted(node)), query.dtype()));
  outputs.resize(std::min<size_t>(outputs.size(), node.output_count()));
  return outputs;
}

KILN_ONNX_CONVERTER("Attention", convert_attention).since(23);

}  // namespace
}  // namespace kiln::onnx_frontend
