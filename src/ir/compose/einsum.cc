// Einsum contracts its operands from left to right, each pair by one batched matmul.
#include "ir/compose/einsum.h"

#include <algorithm>
#include <cctype>

#include "ir/ops/elementwise.h"
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"
#include "ir/ops/reduce.h"
#include "ir/ops/sizes.h"

namespace kiln::compose {
namespace {

/// One character for each axis. The axes that an ellipsis stands for are the last few of kEllipsisLabels.
using Labels = std::string;
constexpr std::string_view kEllipsisLabels = "0123456789:;";
static_assert(kEllipsisLabels.size() == kMaxRank);

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

Labels filtered(Labels labels, const std::function<bool(char)>& keep) {
  std::erase_if(labels, std::not_fn(keep));
  return labels;
}

struct Labelled {
  Expr value;
  Labels labels;

  [[nodiscard]] int axis(char label) const { return static_cast<int>(labels.find(label)); }
  [[nodiscard]] Shape sizes(const Labels& wanted) const {
    Shape shape;
    for (const char label : wanted) shape.push_back(value.dim(axis(label)));
    return shape;
  }
  [[nodiscard]] Expr arranged(Builder& b, const Labels& order) const {
    Ints perm;
    for (const char label : order) perm.push_back(axis(label));
    return op::transpose(b, value, perm);
  }
};

/// A term of the equation as it is written.
struct Subscripts {
  Labels letters;
  std::optional<size_t> ellipsis;

  explicit Subscripts(std::string text) {
    if (const size_t dots = text.find("..."); dots != std::string::npos) ellipsis = dots;
    letters = ellipsis ? text.erase(*ellipsis, 3) : text;
    if (!std::ranges::all_of(letters, [](unsigned char c) { return c < 128 && std::isalpha(c) != 0; })) {
      throw error("the equation has the subscripts {}", quote(letters))
          .help("write each term with letters and at most one \"...\", as in \"...ij,...jk->...ik\"");
    }
  }
  [[nodiscard]] Labels labels(size_t ellipsis_rank) const {
    if (!ellipsis) return letters;
    return Labels(letters).insert(*ellipsis, kEllipsisLabels.substr(kMaxRank - ellipsis_rank));
  }
};

std::vector<Labelled> read_terms(const std::vector<Expr>& inputs, const std::string& text) {
  const auto count = std::ranges::count(text, ',') + 1;
  if (count != std::ssize(inputs)) {
    throw error("the equation has {} terms for {} inputs", count, std::ssize(inputs)).help("give one for each input");
  }
  std::vector<Labelled> terms;
  size_t start = 0;
  for (const Expr& input : inputs) {
    const std::string written = text.substr(start, text.find(',', start) - start);
    start += written.size() + 1;
    const Subscripts subscripts(written);
    const size_t rank = input.shape().size();
    if (subscripts.ellipsis ? subscripts.letters.size() > rank : subscripts.letters.size() != rank) {
      throw error("the term {} does not fit the input {}", quote(written), input.type())
          .help("give one letter for each axis");
    }
    terms.push_back({input, subscripts.labels(rank - subscripts.letters.size())});
  }
  return terms;
}

Labels result_labels(const Labels& all, const std::optional<std::string>& written) {
  const auto ellipsis_rank = std::ranges::count_if(kEllipsisLabels, [&](char label) { return has(all, label); });
  if (!written) {
    Labels once = filtered(all, [&](char c) { return std::isalpha(c) != 0 && std::ranges::count(all, c) == 1; });
    std::ranges::sort(once);
    return Subscripts("..." + once).labels(ellipsis_rank);
  }
  Labels labels = Subscripts(*written).labels(ellipsis_rank);
  for (const char label : labels) {
    if (!has(all, label) || std::ranges::count(labels, label) > 1) {
      throw error("the result's subscript {} is repeated, or is in no input", label).help("correct the equation");
    }
  }
  return labels;
}

/// Where two axes have one label, keeps their diagonal.
Labelled take_diagonals(Builder& b, Labelled term) {
  for (const char label : Labels(term.labels)) {
    const size_t first = term.labels.find(label);
    const size_t second = term.labels.rfind(label);
    if (first == second) continue;
    const Dim size = term.value.shape()[first];
    b.require(equal(size, term.value.shape()[second]), fmt::format("the subscript {} has sizes {{}} and {{}}", label),
              {size, term.value.shape()[second]}, "a diagonal needs axes of equal size");
    Ints perm = identity_permutation(term.value.rank());
    std::erase_if(perm, [&](size_t axis) { return axis == first || axis == second; });
    const Shape flat = joined(permute(term.value.shape(), perm), {size * size});
    term.labels = permute(term.labels, perm) + label;
    perm.insert(perm.end(), {static_cast<int64_t>(first), static_cast<int64_t>(second)});
    const Expr square = op::reshape(b, op::transpose(b, term.value, perm), flat);
    term.value = op::slice_axis(b, square, square.rank() - 1, 0, size, size + 1);
  }
  return term;
}

/// Sums over the axes whose labels are not `needed`.
Labelled sum_others(Builder& b, const Labelled& term, const Labels& needed) {
  Ints axes;
  for (const char label : term.labels) {
    if (!has(needed, label)) axes.push_back(term.axis(label));
  }
  if (axes.empty()) return term;
  const Labels kept = filtered(term.labels, [&](char label) { return has(needed, label); });
  return {op::reshape(b, op::reduce(b, term.value, Reducer::kSum, axes), term.sizes(kept)), kept};
}

/// Each label of either term is in the other or is `needed`.
Labelled contract(Builder& b, const Labelled& left, const Labelled& right, const Labels& needed) {
  const Labels batch = filtered(left.labels, [&](char c) { return has(right.labels, c) && has(needed, c); });
  const Labels summed = filtered(left.labels, [&](char c) { return !has(needed, c); });
  const Labels rows = filtered(left.labels, [&](char c) { return !has(right.labels, c); });
  const Labels columns = filtered(right.labels, [&](char c) { return !has(left.labels, c); });
  const Shape depth = op::broadcast_shapes(b, left.sizes(summed), right.sizes(summed));
  const auto matrices = [&](const Labelled& term, const Labels& order, const Shape& down, const Shape& across) {
    const Expr whole = op::expand(b, term.arranged(b, order), joined(joined(term.sizes(batch), down), across));
    return op::reshape(b, whole, joined(term.sizes(batch), {volume(down), volume(across)}));
  };
  const Expr first = matrices(left, batch + rows + summed, left.sizes(rows), depth);
  const Expr second = matrices(right, batch + summed + columns, depth, right.sizes(columns));
  const Expr product = summed.empty() ? op::mul(b, first, second) : op::matmul(b, first, second);
  const Shape outer = axes_between(product.shape(), 0, product.rank() - 2);
  return {op::reshape(b, product, joined(joined(outer, left.sizes(rows)), right.sizes(columns))),
          batch + rows + columns};
}

}  // namespace

Expr einsum(Builder& b, std::string equation, const std::vector<Expr>& inputs) {
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::vector<Labelled> terms = read_terms(inputs, equation.substr(0, arrow));
  Labels all;
  for (const Labelled& term : terms) all += term.labels;
  const Labels result =
      result_labels(all, arrow == std::string::npos ? std::nullopt : std::optional(equation.substr(arrow + 2)));

  // What the result and the terms after each one mention.
  std::vector<Labels> needed(terms.size(), result);
  for (size_t i = terms.size() - 1; i > 0; --i) {
    needed[i - 1] = needed[i] + filtered(terms[i].labels, [&](char label) { return !has(needed[i], label); });
  }
  Labelled product = sum_others(b, take_diagonals(b, terms[0]), needed[0]);
  for (size_t i = 1; i < terms.size(); ++i) {
    const Labelled next = sum_others(b, take_diagonals(b, terms[i]), needed[i] + product.labels);
    product = contract(b, product, next, needed[i]);
  }
  return product.arranged(b, result);
}

}  // namespace kiln::compose
