#include "target/accel/formula.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <sstream>

#include "support/scanner.h"

namespace kiln::accel {
namespace {

using Kind = Arithmetic::Kind;

constexpr size_t kLongestFormula = 1000;
constexpr double kLargestFactor = 1 << 20;

class Parser : Scanner {
 public:
  Parser(const Accelerator::Intrinsic& intrinsic, const std::vector<DType>& types)
      : Scanner(intrinsic.compute, "_", ""), intrinsic_(intrinsic), types_(types) {}

  Formula parse() {
    if (intrinsic_.compute.size() > kLongestFormula)
      throw error("its compute is longer than {} characters", kLongestFormula);
    formula_.target = access(word());
    const bool accumulates = accept("+=");
    if (!accumulates) expect("=");
    Arithmetic value = sum();
    if (!at_end()) throw expected("the end");
    const DType stored = types_[formula_.target.operand];
    if (value.kind == Kind::kNumber) value.dtype = stored;
    if (value.dtype != stored) throw error("its compute stores {} in an operand of type {}", value.dtype, stored);
    formula_.value = accumulates ? combine(Kind::kAdd, read(formula_.target), std::move(value)) : std::move(value);
    return std::move(formula_);
  }

 private:
  Error expected(const std::string& wanted) override {
    return error("its compute needs {} at {}", wanted, at_end() ? "the end" : quote(rest()));
  }

  std::optional<double> literal() {
    if (std::isdigit(static_cast<unsigned char>(peek())) == 0 && peek() != '-') return {};
    return number<double>();
  }

  std::optional<int64_t> whole_number() {
    const std::optional<double> value = literal();
    if (!value) return std::nullopt;
    if (*value != std::floor(*value) || std::abs(*value) > kLargestFactor) {
      throw error("its compute has {} in an index, which takes small whole numbers", *value);
    }
    return static_cast<int64_t>(*value);
  }

  size_t loop() {
    const std::string name = word();
    const auto found = std::ranges::find(intrinsic_.loops, name, &Accelerator::Loop::name);
    if (found == intrinsic_.loops.end()) throw error("its compute uses {}, which is none of its loops", quote(name));
    return found - intrinsic_.loops.begin();
  }

  LinearIndex index(const Accelerator::Operand& operand, std::string_view axis, int64_t size) {
    LinearIndex result{.factors = Ints(intrinsic_.loops.size())};
    for (int64_t sign = 1; sign != 0; sign = accept("+") ? 1 : accept("-") ? -1 : 0) {
      std::optional<int64_t> factor = whole_number();
      if (factor && !accept("*")) {
        result.constant += sign * *factor;
        continue;
      }
      const size_t position = loop();
      if (!factor && accept("*") && !(factor = whole_number())) throw expected("a number");
      result.factors[position] += sign * factor.value_or(1);
    }
    int64_t low = result.constant, high = result.constant;
    for (size_t i = 0; i < result.factors.size(); ++i) {
      (result.factors[i] < 0 ? low : high) += result.factors[i] * (intrinsic_.loops[i].extent - 1);
    }
    if (low < 0 || high >= size) {
      throw error("its compute touches {} {} to {} of {}, which has {}", axis, low, high, quote(operand.name), size);
    }
    return result;
  }

  Access access(const std::string& name) {
    const auto found = std::ranges::find(intrinsic_.operands, name, &Accelerator::Operand::name);
    if (found == intrinsic_.operands.end()) {
      throw error("its compute uses {}, which is none of its operands", quote(name));
    }
    Access result{.operand = static_cast<size_t>(found - intrinsic_.operands.begin())};
    expect("[");
    result.row = index(*found, "rows", found->rows);
    expect(",");
    result.column = index(*found, "columns", found->columns);
    expect("]");
    return result;
  }

  Arithmetic read(const Access& element) {
    formula_.reads.push_back(element);
    return {.kind = Kind::kRead,
            .dtype = types_[element.operand],
            .read = formula_.reads.size() - 1,
            .text = intrinsic_.operands[element.operand].name};
  }

  /// A number takes the type of what it meets.
  static Arithmetic combine(Kind kind, Arithmetic a, Arithmetic b) {
    if (a.kind == Kind::kNumber) a.dtype = b.dtype;
    if (b.kind == Kind::kNumber) b.dtype = a.dtype;
    if (a.dtype != b.dtype || is_storage_only(a.dtype)) {
      throw error("its compute combines {}, of type {}, with {}, of type {}", to_string(a), a.dtype, to_string(b),
                  b.dtype)
          .help("convert both to the type of the arithmetic, as in f32(a[m, k])");
    }
    return {.kind = kind, .dtype = a.dtype, .operands = {std::move(a), std::move(b)}};
  }

  Arithmetic closed(std::string_view closer) {
    Arithmetic inner = sum();
    expect(closer);
    return inner;
  }

  Arithmetic factor() {
    if (const auto value = literal()) return {.kind = Kind::kNumber, .number = *value};
    if (accept("(")) return closed(")");
    const std::string name = word();
    if (!accept("(")) return read(access(name));
    if (name == "min" || name == "max") {
      Arithmetic first = closed(",");
      return combine(name == "min" ? Kind::kMin : Kind::kMax, std::move(first), closed(")"));
    }
    const std::optional<DType> dtype = dtype_named(name);
    if (!dtype) throw error("its compute calls {}, which is not min, max or a type", quote(name));
    Arithmetic inner = closed(")");
    if (inner.kind == Kind::kNumber) inner.dtype = *dtype;
    return inner.dtype == *dtype ? inner : Arithmetic{.kind = Kind::kConvert, .dtype = *dtype, .operands = {inner}};
  }

  Arithmetic product() {
    Arithmetic result = factor();
    while (accept("*")) result = combine(Kind::kMultiply, std::move(result), factor());
    return result;
  }

  Arithmetic sum() {
    Arithmetic result = product();
    for (bool adds = false; (adds = accept("+")) || accept("-");) {
      result = combine(adds ? Kind::kAdd : Kind::kSubtract, std::move(result), product());
    }
    return result;
  }

  const Accelerator::Intrinsic& intrinsic_;
  const std::vector<DType>& types_;
  Formula formula_;
};

}  // namespace

std::string to_string(const Arithmetic& node) {
  const auto operand = [&](size_t i) { return to_string(node.operands[i]); };
  const auto tight = [&](size_t i) {
    const Kind kind = node.operands[i].kind;
    return kind == Kind::kAdd || kind == Kind::kSubtract ? "(" + operand(i) + ")" : operand(i);
  };
  switch (node.kind) {
    case Kind::kNumber:
      return fmt::format("{}", node.number);
    case Kind::kConvert:
      return fmt::format("{}({})", node.dtype, operand(0));
    case Kind::kAdd:
      return operand(0) + " + " + tight(1);
    case Kind::kSubtract:
      return operand(0) + " - " + tight(1);
    case Kind::kMultiply:
      return tight(0) + " * " + tight(1);
    case Kind::kMin:
    case Kind::kMax:
      return fmt::format("{}({}, {})", node.kind == Kind::kMin ? "min" : "max", operand(0), operand(1));
    default:
      return node.text;
  }
}

Formula parse_formula(const Accelerator::Intrinsic& intrinsic, const std::vector<DType>& types) {
  return Parser(intrinsic, types).parse();
}

std::optional<DType> dtype_named(const std::string& name) {
  std::istringstream text(name);
  DType dtype{};
  return text >> dtype && kiln::to_string(dtype) == name ? std::optional(dtype) : std::nullopt;
}

}  // namespace kiln::accel
