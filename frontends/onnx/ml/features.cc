// The operators of ai.onnx.ml that prepare features and look up labels.
#include <cmath>
#include <numeric>

#include "frontends/onnx/ml/scores.h"
#include "ir/elements.h"
#include "ir/ops/checks.h"
#include "ir/ops/movement.h"
#include "ir/ops/reduce.h"
#include "ir/ops/sizes.h"

namespace kiln::onnx_frontend::ml {
namespace {

Expr integer_list(const Ints& values) { return Expr::constant(DType::kI64, {std::ssize(values)}, values); }
Expr float_list(const std::vector<float>& values) { return Expr::constant(DType::kF32, {std::ssize(values)}, values); }

/// `list`, which has one entry or one for each feature, in the type of `x`.
Expr for_each_feature(const Node& node, std::string_view attribute, const Expr& list, const Expr& x) {
  Builder& b = node.builder();
  if (list.dim(0).is(1)) return op::cast(b, op::reshape(b, list, {}), x.dtype());
  expect_rank_at_least(x.type(), 1, "the input");
  b.require(equal(x.dim(-1), list.dim(0)), fmt::format("the input has {{}} features, and {} has {{}}", attribute),
            {x.dim(-1), list.dim(0)}, "give the features that the model was trained on");
  return op::cast(b, list, x.dtype());
}

Expr convert_scaler(Node& node) {
  const Elementwise given(node.builder(), node.input(0));
  Elementwise x = given->dtype() == DType::kF64 ? given : given.cast(DType::kF32);
  if (node.has("offset")) x = x - for_each_feature(node, "offset", float_list(node.reals("offset")), x);
  if (node.has("scale")) x = x * for_each_feature(node, "scale", float_list(node.reals("scale")), x);
  return x.cast(DType::kF32);
}

Expr convert_normalizer(Node& node) {
  enum class Norm : uint8_t { kMax, kL1, kL2 };
  const auto norm = node.choice<Norm>("norm", {{"MAX", Norm::kMax}, {"L1", Norm::kL1}, {"L2", Norm::kL2}}, Norm::kMax);
  Builder& b = node.builder();
  const Elementwise x(b, samples(node, DType::kF32));
  const auto of_rows = [&](const Expr& terms, Reducer how) { return Elementwise(b, op::reduce(b, terms, how, {1})); };
  const Elementwise size = norm == Norm::kMax  ? of_rows(x, Reducer::kMax)
                           : norm == Norm::kL1 ? of_rows(x.apply("abs"), Reducer::kSum)
                                               : of_rows(x * x, Reducer::kSum).apply("sqrt");
  return op::reshape(b, x / size.number(1).when(size.apply("equal", 0), size), node.input(0).shape());
}

Expr convert_binarizer(Node& node) {
  const Elementwise x(node.builder(), node.input(0));
  return ((is_float(x->dtype()) ? x : x.cast(DType::kF64)) > node.real("threshold", 0)).cast(x->dtype());
}

Expr convert_imputer(Node& node) {
  Builder& b = node.builder();
  const Elementwise x(b, node.input(0));
  if (!is_float(x->dtype())) {
    const Expr values = integer_list(node.integers("imputed_value_int64s"));
    const Expr replaced = integer_list({node.integer("replaced_value_int64", 0)});
    return Elementwise(b, for_each_feature(node, "imputed_value_int64s", values, x))
        .when(x.cast(DType::kI64).apply("equal", op::reshape(b, replaced, {})), x);
  }
  const Expr values = float_list(node.reals("imputed_value_floats"));
  const float replaced = node.real("replaced_value_float", 0);
  return Elementwise(b, for_each_feature(node, "imputed_value_floats", values, x))
      .when(std::isnan(replaced) ? x.apply("is_nan") : x.apply("equal", replaced), x);
}

Expr convert_array_feature_extractor(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0), indices = node.input(1);
  expect_rank_at_least(x.type(), 1, "the input");
  const Expr rows = x.rank() == 1 ? op::unsqueeze(b, x, 0) : x;
  return op::gather(b, rows, op::reshape(b, indices, {volume(indices.shape())}), rows.rank() - 1);
}

Expr convert_feature_vectorizer(Node& node) {
  Builder& b = node.builder();
  const Ints widths = node.integers("inputdimensions");
  require_length("inputdimensions", widths.size(), node.input_count(), "input");
  std::vector<Expr> parts;
  for (const Expr& x : node.inputs()) {
    expect_rank_at_least(x.type(), 1, "each input");
    const Shape rows =
        x.rank() == 1 ? Shape{1, x.dim(0)} : Shape{x.dim(0), volume(axes_between(x.shape(), 1, x.rank()))};
    const Dim width = checked_size(b, widths[parts.size()], "each of inputdimensions");
    parts.push_back(op::pad(b, op::reshape(b, op::cast(b, x, DType::kF32), rows), {0, 0}, {0, width - rows[1]},
                            Expr::scalar(DType::kF32, 0)));
  }
  return op::concat(b, parts, 1);
}

/// Whether each element is each of `keys`, along a new last axis. NaN is a key like any other.
Elementwise matches(Builder& b, const Expr& x, const Expr& keys) {
  const Elementwise column(b, op::unsqueeze(b, x, x.rank()));
  const Elementwise same = column.apply("equal", keys);
  if (!is_float(x.dtype())) return same;
  return same.apply("or", column.apply("is_nan").apply("and", Elementwise(b, keys).apply("is_nan")));
}

Expr convert_one_hot_encoder(Node& node) {
  refuse_strings(node, {"cats_strings"});
  Builder& b = node.builder();
  const Expr x = op::cast(b, node.input(0), DType::kI64);
  const Elementwise hot = matches(b, x, integer_list(node.integers("cats_int64s")));
  if (!node.flag("zeros", true)) {
    const Elementwise found(b, op::reduce(b, hot.cast(DType::kI64), Reducer::kSum, {x.rank()}));
    const Expr strangers = op::reshape(b, found.apply("equal", 0).cast(DType::kI64), {volume(x.shape())});
    const Dim count = b.to_dims(op::reduce(b, strangers, Reducer::kSum, {0})).at(0);
    b.require(equal(count, 0), "{} of the values are of no known category", {count},
              "give only the categories seen in training, or train with handle_unknown=\"ignore\"");
  }
  return hot.cast(DType::kF32);
}

/// The keys or the values of a LabelEncoder, from whichever attribute has them.
Expr encoder_list(const Node& node, const std::string& kind) {
  if (node.has(kind + "_int64s")) return integer_list(node.integers(kind + "_int64s"));
  if (node.has(kind + "_floats")) return float_list(node.reals(kind + "_floats"));
  const Expr tensor = node.tensor(kind + "_tensor");
  return op::reshape(node.builder(), tensor, {element_count(tensor)});
}

Expr convert_label_encoder(Node& node) {
  refuse_strings(node, {"keys_strings", "values_strings", "classes_strings"});
  Builder& b = node.builder();
  const Expr x = node.input(0), keys = encoder_list(node, "keys"), values = encoder_list(node, "values");
  require_length("the list of values", element_count(values), element_count(keys), "key");
  const Expr given = node.has("default_tensor") ? node.tensor("default_tensor")
                     : is_float(values.dtype()) ? float_list({node.real("default_float", -0.0F)})
                                                : integer_list({node.integer("default_int64", -1)});
  require_length("default_tensor", element_count(given), 1, "encoder");
  expect_dtype(x.type(), keys.dtype(), "the input, like the keys,");
  const Expr table = op::concat(b, {op::cast(b, op::reshape(b, given, {1}), values.dtype()), values}, 0);

  std::vector<int32_t> places(element_count(keys));
  std::iota(places.begin(), places.end(), 1);
  const Elementwise place(b, Expr::constant(DType::kI32, {std::ssize(places)}, places));
  const Elementwise last(b, op::reduce(b, place.when(matches(b, x, keys), 0), Reducer::kMax, {x.rank()}));
  return op::gather(b, table, op::squeeze(b, last.apply("max", 0), x.rank()), 0);
}

Expr convert_zip_map(Node& node) {
  const Expr scores = samples(node, DType::kF32);
  const int64_t keys = std::ssize(node.integers("classlabels_int64s")) + std::ssize(node.texts("classlabels_strings"));
  node.builder().require(equal(scores.dim(1), keys), "there are {} scores for {} labels", {scores.dim(1), keys},
                         "export the model again");
  return scores;
}

KILN_ONNX_CONVERTER("ai.onnx.ml::Scaler", convert_scaler);
KILN_ONNX_CONVERTER("ai.onnx.ml::Normalizer", convert_normalizer);
KILN_ONNX_CONVERTER("ai.onnx.ml::Binarizer", convert_binarizer);
KILN_ONNX_CONVERTER("ai.onnx.ml::Imputer", convert_imputer);
KILN_ONNX_CONVERTER("ai.onnx.ml::ArrayFeatureExtractor", convert_array_feature_extractor);
KILN_ONNX_CONVERTER("ai.onnx.ml::FeatureVectorizer", convert_feature_vectorizer);
KILN_ONNX_CONVERTER("ai.onnx.ml::OneHotEncoder", convert_one_hot_encoder).limits("No strings.");
KILN_ONNX_CONVERTER("ai.onnx.ml::LabelEncoder", convert_label_encoder).limits("No strings.");
KILN_ONNX_CONVERTER("ai.onnx.ml::ZipMap", convert_zip_map)
    .limits("A library gives the matrix of scores, and `InferenceSession` the maps.");

}  // namespace
}  // namespace kiln::onnx_frontend::ml
