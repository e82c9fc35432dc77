#pragma once
// What the classifiers and regressors of ai.onnx.ml share. Features and scores have a row for each sample.

#include "frontends/onnx/converter.h"

namespace kiln::onnx_frontend::ml {

/// In the order in which TreeEnsemble numbers them.
enum class Transform : uint8_t { kNone, kSoftmax, kLogistic, kSoftmaxZero, kProbit };
Transform post_transform(const Node& node);
/// As in ONNX Runtime, on which exporters test, a lone score takes no transform but kProbit.
Expr transformed(Builder& b, const Expr& scores, Transform transform);

/// The first input as a matrix of that type. A vector is one sample.
Expr samples(const Node& node, DType dtype);
/// A constant of a float type.
Expr floats(DType dtype, const Ints& shape, const std::vector<double>& values);
/// A list of numbers, from the attribute `name` or from `name`_as_tensor.
std::vector<double> numbers(const Node& node, const std::string& name);
/// Throws unless the list in that attribute, which has `size` entries, is as long as `wanted`, which counts `what`.
void require_length(std::string_view attribute, size_t size, int64_t wanted, std::string_view what);
/// Refuses a node that has strings in one of these attributes.
void refuse_strings(const Node& node, std::initializer_list<std::string_view> attributes);

Ints class_labels(const Node& node, std::string_view attribute);
/// For each row, the label of its first highest score.
Expr best_label(const Node& node, const Ints& labels, const Expr& scores);
/// A classifier's two outputs, where one column scores the second of two classes. That is a probability, or else a
/// margin around 0.
std::vector<Expr> classify_by_one_score(const Node& node, const Ints& labels, const Expr& score, bool is_probability);

inline constexpr const char* kLabelLimits =
    "Labels that are strings are given as their positions, and only to an output.";

}  // namespace kiln::onnx_frontend::ml
