#pragma once
// What ONNX Runtime's forms of attention have in common.

#include "frontends/onnx/converter.h"
#include "ir/compose/attention.h"

namespace kiln::onnx_frontend {

/// An attribute that counts heads.
int64_t read_head_count(const Node& node, std::string_view attribute);

/// Applies the attribute `scale`, for which 0 stands for 1 / sqrt(head size). The query must be set.
void read_scale(const Node& node, Attention& attention);

/// The input that is added to the scores, [batch or 1, heads or 1, queries, keys]; null if it is left out.
Expr read_attention_bias(const Node& node, int index, const Attention& attention);

/// The input `index`, a cache, and then `fresh`, along the last axis but one. It has the type that the cache is stored
/// in, so that it can grow in place. Without that input it is `fresh` itself.
Expr extend_cache(const Node& node, int index, const Expr& fresh, std::string_view meaning);
/// Such a cache as attention reads it: with the Dims of `fresh` on the other axes.
Expr cache_like(Builder& b, const Expr& cache, const Expr& fresh);

}  // namespace kiln::onnx_frontend
