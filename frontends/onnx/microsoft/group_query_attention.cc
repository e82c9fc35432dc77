// GroupQueryAttention. Its cache may grow with each run, or be a buffer of fixed size, and the sequences of a batch may
// end at different places in it. Only data tells which, so there are two versions:
//
//   usual     every sequence fills the cache         present = concat(past, new), which can grow in place
//   general   seqlens_k says where each one ends     present[t] = past[t], new[t - start] or 0
#include "frontends/onnx/axes.h"
#include "frontends/onnx/graph/cases.h"
#include "frontends/onnx/microsoft/attention.h"
#include "frontends/onnx/operands.h"
#include "frontends/onnx/rotary.h"
#include "ir/compose/normalization.h"
#include "ir/ops/movement.h"

namespace kiln::onnx_frontend {
namespace {

enum Input : uint8_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLastPositions,
  kTotal,
  kCos,
  kSin,
  kPositions,
  kBias,
  kSink,
  kKeyScale,
  kValueScale,
  kQueryNorm,
  kKeyNorm,
  kQueryLengths,
};
constexpr std::string_view kCacheShape = "[batch, kv_num_heads, past sequence, head size]";
constexpr int64_t kProbabilities = 2;

void refuse_the_unsupported(const Node& node) {
  constexpr const char* kFloatCache = "export the model with a cache of floats";
  for (const char* attribute : {"k_quant_type", "v_quant_type"}) {
    if (const std::string type = node.text(attribute, "NONE"); type != "NONE")
      throw error("GroupQueryAttention with {} = {} is not supported", attribute, quote(type)).help(kFloatCache);
  }
  refuse_unless(node, "kv_cache_bit_width", 0, kFloatCache);
  refuse_inputs(node, {kKeyScale, kValueScale}, kFloatCache);
  refuse_unless(node, "sliding_window_cache", 0, "export the model with a cache of full length");
  refuse_inputs(node, {kQueryLengths}, "export the model without padded chunks");
  if (node.wants_output(3) && node.integer("qk_output", 0) != kProbabilities) {
    throw error("output_qk with qk_output = {} is not supported", node.integer("qk_output", 0))
        .help("set qk_output to 2, for the scores after the softmax, or remove the output");
  }
}

class Layer {
 public:
  explicit Layer(Node& node) : node_(node), b_(node.builder()) {}

  std::vector<Expr> convert() {
    read_projections();
    read_lengths();
    if (node_.has_input(kQueryNorm) || node_.has_input(kKeyNorm)) {
      query_ = normalized(query_, kQueryNorm, "q_norm_epsilon");
      key_ = normalized(key_, kKeyNorm, "k_norm_epsilon");
    }
    if (tables_) {
      const Rotation rotation = read_rotation();
      query_ = rotate(b_, query_, rotation);
      key_ = rotate(b_, key_, rotation);
    }
    const Expr key = heads_first(key_);
    const Expr value = heads_first(value_);
    const Expr keys = present(kPastKey, key);
    const Expr values = present(kPastValue, value);
    Attention attention{
        .query = heads_first(query_), .key = cache_like(b_, keys, key), .value = cache_like(b_, values, value)};
    read_options(attention);
    std::vector<Expr> results = {join_heads(b_, attend(b_, attention)), keys, values};
    if (node_.wants_output(3)) results.push_back(attention_scores(b_, attention, Scores::kProbabilities));
    return results;
  }

 private:
  [[nodiscard]] Elementwise integer(const Dim& value) const { return {b_, b_.from_dims({value}, {})}; }
  [[nodiscard]] Expr heads_first(const Expr& x) const { return op::transpose(b_, x, {0, 2, 1, 3}); }
  /// Where each new token lies in the cache.
  [[nodiscard]] Elementwise places() const { return Elementwise(b_, op::iota(b_, count_)) + starts_; }

  void read_projections() {
    const int64_t heads = read_head_count(node_, "num_heads");
    const int64_t key_heads = read_head_count(node_, "kv_num_heads");
    if (heads % key_heads != 0)
      throw error("{} heads cannot share {} heads of keys", heads, key_heads)
          .help("give a kv_num_heads that divides them");
    const Expr x = ranked_input(node_, kQuery, 3);
    batch_ = x.dim(0);
    count_ = x.dim(1);
    const bool is_packed = !node_.has_input(kKey) && !node_.has_input(kValue);
    const int64_t held = is_packed ? heads + 2 * key_heads : heads;
    const Dim size = floor_div(x.dim(2), held);
    b_.require(equal(size * held, x.dim(2)), "the query's {} columns do not divide into {} heads", {x.dim(2), held},
               "correct num_heads and kv_num_heads");
    const Expr all = op::reshape(b_, x, {batch_, count_, held, size});
    const auto part = [&](Input index, int64_t first) {
      if (is_packed) return op::slice_axis(b_, all, 2, first, key_heads);
      require_shape(node_, index, {batch_, count_, size * key_heads}, "[batch, sequence, kv_num_heads * head size]");
      return op::reshape(b_, node_.input(index), {batch_, count_, key_heads, size});
    };
    query_ = op::slice_axis(b_, all, 2, 0, heads);
    key_ = part(kKey, heads);
    value_ = part(kValue, heads + key_heads);

    if (!node_.has_input(kPastKey) && !node_.has_input(kPastValue)) return;
    const Expr past = stored_input(node_, kPastKey);
    past_ = past.rank() == 4 ? past.dim(2) : 0;
    for (const Input index : {kPastKey, kPastValue}) {
      require_shape(node_, index, {batch_, key_heads, past_, size}, kCacheShape);
      if (const Expr cache = stored_input(node_, index); cache.dtype() != stored_input(node_, kQuery).dtype())
        throw error("{} is {}", input_name(node_, index), cache.type()).help("give it the element type of the query");
    }
  }

  /// Chooses the version. All that is read from data is read here, before any kernel that writes to the cache.
  void read_lengths() {
    total_ = read_once(node_, node_.input(kTotal), "value",
                       [&] { return scalar_input(node_, kTotal, "total_sequence_length"); })[0];
    const Expr last = node_.input(kLastPositions);
    b_.require(equal(volume(last.shape()), batch_), "seqlens_k has {} values for a batch of {}",
               {volume(last.shape()), batch_}, "give one for each sequence");
    last_ = extremes_of(node_, last);
    const Dim grown = past_ + count_;
    b_.require(either(equal(total_, grown), both(less_equal(count_, total_), less_equal(total_, past_))),
               "total_sequence_length is {}, for a cache of {} positions and {} new tokens", {total_, past_, count_},
               "give an attention mask that covers the cache and the new tokens, or a cache with room for all of it");
    Dim grows = equal(total_, grown);
    if (node_.flag("do_rotary")) {
      tables_.emplace(node_, kCos, node_.flag("rotary_interleaved"));
      if (!node_.has_input(kPositions)) {
        tables_->require_positions(0, total_ - 1);
        grows = both(grows, less_equal(grown, tables_->rows()));
      }
    }
    const Dim are_full = both(less_equal(grown - 1, last_.least), less(last_.greatest, grown));
    is_usual_ = usually(node_, grows, "the cache grows by the new tokens") &&
                usually(node_, are_full, "no sequence of the batch is padded");
    if (is_usual_) {
      room_ = grown;
      starts_ = integer(past_);
      return;
    }

    room_ = select(less_equal(total_, past_), past_, grown);
    // A prompt starts at 0, and is padded on the right. Later tokens end where their sequence does.
    const Dim continues = negation(equal(total_, count_));
    const Dim earliest = continues * (count_ - 1);
    const Dim limit = node_.has_input(kBias) || node_.wants_output(3) ? total_ : room_;
    b_.require(both(less_equal(earliest, last_.least), less(last_.greatest, limit)),
               "seqlens_k holds values from {} to {}, which must lie from {} to {}",
               {last_.least, last_.greatest, earliest, limit - 1},
               "give the length of each sequence less 1, counting its new tokens");
    ends_ = Elementwise(b_, op::reshape(b_, last, {batch_, 1})).cast(DType::kI64) + 1;
    starts_ = (Elementwise(b_, ends_) - integer(count_)) * integer(continues);
  }

  Expr normalized(const Expr& x, Input weights, std::string_view attribute) {
    require_shape(node_, weights, {x.dim(3)}, "[head size]");
    const float epsilon = node_.real(attribute, node_.real("qk_norm_epsilon", 1e-6F));
    return normalize_rms(b_, x, x.shape(), epsilon) * node_.input(weights);
  }

  Rotation read_rotation() {
    if (!node_.has_input(kPositions)) {
      if (is_usual_) return tables_->from(past_, count_);
      tables_->require_positions(0, last_.greatest);
      return tables_->at(places());
    }
    // Of a prompt's positions, ONNX Runtime reads only the very first, and counts on from it.
    const Expr given = node_.input(kPositions);
    const Expr positions = shaped_input(node_, kPositions, {batch_, count_}, "[batch, sequence]");
    const auto [least, greatest] = extremes_of(node_, given);
    const Dim read = read_once(node_, given, "first", [&] {
      const Expr corner = op::slice(b_, given, {0, 0}, {1, 1}, {min(batch_, 1), min(count_, 1)});
      return op::pad(b_, corner, {0, 0}, {1 - corner.dim(0), 1 - corner.dim(1)}, integer(0));
    })[0];
    const Dim first = clamp(read, -Dim::kMaxExtent, Dim::kMaxExtent);
    const Dim is_prompt = equal(total_, count_);
    tables_->require_positions(select(is_prompt, first, least), select(is_prompt, first + count_ - 1, greatest));
    const Elementwise counted = Elementwise(b_, op::iota(b_, count_)) + integer(first);
    return tables_->at(counted.when({b_, b_.from_dims({is_prompt}, {}, DType::kBool)}, positions));
  }

  Expr present(Input index, const Expr& fresh) {
    if (is_usual_ || !node_.has_input(index)) return extend_cache(node_, index, fresh, kCacheShape);
    const Shape shape = {batch_, fresh.dim(1), room_, fresh.dim(3)};
    const Expr past = op::reshape(b_, stored_input(node_, index), {batch_, shape[1], past_, shape[3]});
    const Expr zero = op::cast(b_, Expr::scalar(DType::kF32, 0), past.dtype());
    const Expr place = op::reshape(b_, op::iota(b_, room_), {room_, 1});
    const Elementwise token(b_, op::sub(b_, place, op::reshape(b_, starts_, {batch_, 1, 1, 1})));
    AxisAttrs by_head;
    by_head.axis = 2;
    const Expr moved = b_.call("gather_nd", {fresh, op::expand(b_, token, {batch_, shape[1], room_, 1})}, by_head);
    const Elementwise kept(b_, op::pad(b_, past, Shape(4, 0), {0, 0, room_ - past_, 0}, zero));
    return kept.when(token < 0, Elementwise(b_, moved).cast(past.dtype()).when(token < integer(count_), zero));
  }

  void read_options(Attention& attention) {
    read_scale(node_, attention);
    attention.softcap = std::max(node_.real("softcap", 0.0F), 0.0F);
    attention.sink = shaped_input(node_, kSink, {query_.dim(2)}, "[num_heads]");
    if (!attention.sink && node_.integer("smooth_softmax", 0) == 1)
      attention.sink = op::zeros(b_, {query_.dtype(), {query_.dim(2)}});
    if (!is_usual_ && (node_.has_input(kBias) || node_.wants_output(3))) {
      attention.key = op::slice_axis(b_, attention.key, 2, 0, max(total_, 0));
      attention.value = op::slice_axis(b_, attention.value, 2, 0, max(total_, 0));
    }
    attention.mask = read_attention_bias(node_, kBias, attention);

    const int64_t window = node_.integer("local_window_size", -1);
    if (!node_.flag("causal", true)) {
      refuse_unless(node_, "local_window_size", -1, "leave it out where causal is 0");
      attention.end_key = ends_;
      return;
    }
    const Elementwise end = places() + 1;
    attention.end_key = ends_ ? end.apply("min", ends_) : end;
    if (window < 0) return;
    // For a token of padding, the window stops with its sequence, but slides on in ONNX Runtime's kernel for the plain
    // float32 case. Nothing should read those rows, but a comparison of whole outputs does.
    const bool slides_on = ends_ && attention.softcap == 0 && !attention.sink && !node_.wants_output(3) &&
                           stored_input(node_, kQuery).dtype() == DType::kF32;
    attention.first_key =
        op::sub(b_, slides_on ? Expr(end) : attention.end_key, integer(std::min(window, Dim::kMaxExtent)));
    attention.zeroes_empty_rows = slides_on || window == 0;
  }

  Node& node_;
  Builder& b_;
  /// [batch, count, heads, head size]
  Expr query_, key_, value_;
  /// The positions that are new, that past has room for, that the longest sequence takes and that present has room for.
  Dim batch_, count_, past_, total_, room_;
  Extremes last_;
  bool is_usual_ = false;
  /// Where each sequence's new tokens start in the cache, and in the general version where it ends: i64[batch, 1].
  Expr starts_, ends_;
  std::optional<RotaryTables> tables_;
};

std::vector<Expr> convert_group_query_attention(Node& node) {
  refuse_the_unsupported(node);
  return Layer(node).convert();
}

KILN_ONNX_CONVERTER("com.microsoft::GroupQueryAttention", convert_group_query_attention)
    .limits("No quantized cache, `sliding_window_cache`, `query_seqlens` or `qk_output` = 1.");

}  // namespace
}  // namespace kiln::onnx_frontend
