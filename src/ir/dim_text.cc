// Dims as text:
//
//   2*n*h - 1     (h + 1)/2     min(h, 7)     select((n == 1), m, n)     (h >= 3)     "batch size"
//
// `/` rounds down. A stream also gets the bounds of each symbol that has other than the usual ones, as in `k#3[0:100]`
// or `start#4[:]`, so that the text reads back as the same Dim. The large parts of a Dim are named, as in
// `let($0 = ..., $1 = ..., $0 + $1)`, because sharing could otherwise make the text exponentially long.

#include <istream>
#include <ostream>
#include <unordered_map>
#include <utility>

#include "ir/dim_node.h"
#include "ir/symbol_values.h"
#include "ir/text.h"

namespace kiln {
namespace {

using Kind = Dim::Kind;

constexpr int64_t kMaxInlineTree = 100;
constexpr int kMaxNesting = 256;

thread_local const SymbolValues* symbol_values = nullptr;

class DimPrinter {
 public:
  explicit DimPrinter(bool with_bounds) : with_bounds_(with_bounds) {}

  std::string print(const Dim& dim) {
    const std::string body = spell(dim);
    return definitions_.empty() ? body : fmt::format("let({}{})", definitions_, body);
  }

 private:
  static bool is_large(const Dim& dim) { return tree_size(dim) > kMaxInlineTree; }

  std::string mention(const Dim& dim) {
    if (!is_large(dim)) return spell(dim);
    if (!numbers_.contains(dim)) {
      const std::string text = spell(dim);
      const size_t number = numbers_.size();
      definitions_ += fmt::format("${} = {}, ", number, text);
      numbers_.emplace(dim, number);
    }
    return fmt::format("${}", numbers_.at(dim));
  }

  std::string factor(const Dim& dim) {
    const bool is_infix = dim.kind() == Kind::kAdd || dim.kind() == Kind::kMul || dim.kind() == Kind::kFloorDiv;
    return is_infix && !is_large(dim) ? "(" + mention(dim) + ")" : mention(dim);
  }

  [[nodiscard]] std::string symbol(const DimNode& node) const {
    std::string name = quote_if_needed(node.name);
    if (!with_bounds_ || node.bounds == Interval{0, Dim::kMaxExtent}) return name;
    const auto bound = [](int64_t value, int64_t absent) { return value == absent ? "" : std::to_string(value); };
    return fmt::format("{}[{}:{}]", name, bound(node.bounds.lower, Dim::kLowest),
                       bound(node.bounds.upper, Dim::kHighest));
  }

  std::string comparison(const DimNode& node, bool negated) {
    const char* const holds = node.kind == Kind::kEqual ? "==" : "<";
    const char* const fails = node.kind == Kind::kEqual ? "!=" : ">=";
    const std::string left = mention(node.operands[0]);
    return fmt::format("({} {} {})", left, negated ? fails : holds, mention(node.operands[1]));
  }

  /// The comparison c, if these are the terms of `1 - c`.
  static const DimNode* negated_comparison(const std::vector<Dim>& terms) {
    if (terms.size() != 2 || !terms[1].is(1) || terms[0].kind() != Kind::kMul) return nullptr;
    const std::vector<Dim>& factors = terms[0].node()->operands;
    if (factors.size() != 2 || !factors[0].is(-1)) return nullptr;
    return factors[1].kind() == Kind::kEqual || factors[1].kind() == Kind::kLess ? factors[1].node() : nullptr;
  }

  std::string sum(const std::vector<Dim>& terms) {
    if (const DimNode* negated = negated_comparison(terms)) return comparison(*negated, true);
    std::string text;
    for (const Dim& term : terms) {
      const std::string part = term.kind() == Kind::kAdd ? factor(term) : mention(term);
      if (text.empty()) {
        text = part;
      } else if (part.starts_with('-') && !part.starts_with(std::to_string(Dim::kLowest))) {
        text += " - " + part.substr(1);
      } else {
        text += " + " + part;
      }
    }
    return text;
  }

  std::string product(const std::vector<Dim>& factors) {
    const bool is_negation = factors[0].is(-1);
    std::vector<std::string> parts;
    for (size_t i = is_negation ? 1 : 0; i < factors.size(); ++i) parts.push_back(factor(factors[i]));
    return fmt::format("{}{}", is_negation ? "-" : "", fmt::join(parts, "*"));
  }

  std::string call(std::string_view function, const std::vector<Dim>& operands) {
    std::vector<std::string> parts;
    parts.reserve(operands.size());
    for (const Dim& operand : operands) parts.push_back(mention(operand));
    return fmt::format("{}({})", function, fmt::join(parts, ", "));
  }

  std::string spell(const Dim& dim) {
    if (dim.is_static()) return std::to_string(dim.value());
    const DimNode& node = *dim.node();
    switch (node.kind) {
      case Kind::kAdd:
        return sum(node.operands);
      case Kind::kMul:
        return product(node.operands);
      case Kind::kFloorDiv: {
        const std::string dividend = factor(node.operands[0]);
        return (dividend.starts_with('-') ? "(" + dividend + ")" : dividend) + "/" + factor(node.operands[1]);
      }
      case Kind::kMin:
        return call("min", node.operands);
      case Kind::kMax:
        return call("max", node.operands);
      case Kind::kSelect:
        return call("select", node.operands);
      case Kind::kEqual:
      case Kind::kLess:
        return comparison(node, false);
      default:
        return symbol(node);
    }
  }

  bool with_bounds_;
  std::string definitions_;
  std::unordered_map<Dim, size_t> numbers_;
};

class DimReader {
 public:
  explicit DimReader(Scanner& in) : in_(in) {}

  Dim comparison() {
    Dim left = sum();
    if (in_.accept("==")) return equal(left, sum());
    if (in_.accept("!=")) return negation(equal(left, sum()));
    if (in_.accept("<=")) return less_equal(left, sum());
    if (in_.accept(">=")) return negation(less(left, sum()));
    if (in_.accept("<")) return less(left, sum());
    if (in_.accept(">")) return less(sum(), left);
    return left;
  }

 private:
  Dim sum() {
    Dim total = product();
    while (in_.peek() == '+' || in_.peek() == '-') {
      const bool adds = in_.peek() == '+';
      in_.expect(adds ? "+" : "-");
      total = adds ? total + product() : total - product();
    }
    return total;
  }

  Dim product() {
    Dim total = factor();
    while (in_.peek() == '*' || in_.peek() == '/') {
      const bool multiplies = in_.peek() == '*';
      in_.expect(multiplies ? "*" : "/");
      total = multiplies ? total * factor() : floor_div(total, factor());
    }
    return total;
  }

  Dim factor() {
    if (++nesting_ > kMaxNesting) in_.fail(fmt::format("a size is nested more than {} deep", kMaxNesting));
    Dim result = primary();
    --nesting_;
    return result;
  }

  Dim primary() {
    if (in_.accept(std::to_string(Dim::kLowest))) return Dim::kLowest;
    if (in_.accept("-")) return -factor();
    if (in_.peek() >= '0' && in_.peek() <= '9') return in_.number<int64_t>();
    if (in_.accept("$")) {
      const auto number = in_.number<size_t>();
      if (number >= named_.size()) in_.fail(fmt::format("${} is not defined", number));
      return named_[number];
    }
    if (in_.accept("(")) {
      Dim inner = comparison();
      in_.expect(")");
      return inner;
    }
    std::string name = in_.name();
    if (in_.peek() == '(') return name == "let" ? let() : call(name);
    Dim read = symbol(name);
    return symbol_values != nullptr && symbol_values->contains(name) ? symbol_values->at(name) : read;
  }

  Dim symbol(std::string name) {
    if (!in_.accept("[")) return Dim::symbol(std::move(name));
    const int64_t lower = in_.peek() == ':' ? Dim::kLowest : in_.number<int64_t>();
    in_.expect(":");
    const int64_t upper = in_.peek() == ']' ? Dim::kHighest : in_.number<int64_t>();
    if (lower > upper) in_.fail(fmt::format("the lower bound {} is above the upper bound {}", lower, upper));
    in_.expect("]");
    return Dim::symbol(std::move(name), lower, upper);
  }

  Dim let() {
    in_.expect("(");
    while (in_.accept(fmt::format("${} = ", named_.size()))) {
      named_.push_back(comparison());
      in_.expect(",");
    }
    Dim body = comparison();
    in_.expect(")");
    return body;
  }

  Dim call(const std::string& function) {
    std::vector<Dim> operands;
    in_.list("(", ")", [&] { operands.push_back(comparison()); });
    if (function == "select" && operands.size() == 3) return apply_operation(Kind::kSelect, operands);
    if (function == "min" && !operands.empty()) return apply_operation(Kind::kMin, operands);
    if (function == "max" && !operands.empty()) return apply_operation(Kind::kMax, operands);
    in_.fail(fmt::format("there is no function {} of {} sizes", quote(function), operands.size()));
  }

  Scanner& in_;
  std::vector<Dim> named_;
  int nesting_ = 0;
};

}  // namespace

std::string to_string(const Dim& dim) { return DimPrinter(false).print(dim); }
std::ostream& operator<<(std::ostream& out, const Dim& dim) { return out << DimPrinter(true).print(dim); }

ReadingSymbolsAs::ReadingSymbolsAs(const SymbolValues& values) : outer_(std::exchange(symbol_values, &values)) {}
ReadingSymbolsAs::~ReadingSymbolsAs() { symbol_values = outer_; }

Dim read_dim(Scanner& scanner) { return DimReader(scanner).comparison(); }

std::istream& operator>>(std::istream& in, Dim& dim) {
  return scan_stream(in, [&](Scanner& scanner) { dim = read_dim(scanner); });
}

}  // namespace kiln
