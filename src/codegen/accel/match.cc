#include "codegen/accel/match.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <regex>
#include <sstream>

#include "schedule/pipeline.h"

namespace kiln::accel {
namespace {

namespace hi = Halide::Internal;
using Expr = Halide::Expr;
using Kind = Arithmetic::Kind;

/// An element of a buffer, indexed by the nest's loops, which count from 0.
struct Element {
  std::string buffer;
  Expr index;
};

struct Nest {
  std::vector<std::string> loops;
  Ints extents;
  Element target;
  Arithmetic value;
  std::vector<Element> reads;
};

/// Maps each read in the intrinsic's compute to the read in the loop nest that plays its part.
using Pairing = std::map<size_t, size_t>;

/// The expression for a message, with loops named as the schedule names them.
std::string text_of(const Expr& expression) {
  std::ostringstream text;
  text << expression;
  static const std::regex qualifiers(R"(\w+\.s\d+\.(\w+\.(?!rebased))*|\.rebased)");
  return std::regex_replace(text.str(), qualifiers, "");
}

DType dtype_of(const Halide::Type& type) {
  for (const DType dtype : {DType::kF64, DType::kI8, DType::kU8, DType::kI16, DType::kU16, DType::kI32, DType::kU32,
                            DType::kI64, DType::kU64, DType::kBool}) {
    if (halide_type(dtype) == type) return dtype;
  }
  return DType::kF32;
}

/// Kernels hold a bfloat16 as its bits, and widen it by moving them to the top of a float32's. Gives those bits.
Expr widened_bfloat16(const Expr& value) {
  const auto* bits = value.as<hi::Reinterpret>();
  if (bits == nullptr || value.type() != Halide::Float(32)) return {};
  const Expr any = hi::Variable::make(Halide::UInt(16), "*");
  const Expr wide = Halide::cast<uint32_t>(any);
  std::vector<Expr> found;
  for (const Expr& pattern : {wide << 16, wide * 65536}) {
    if (hi::expr_match(pattern, bits->value, found)) return found[0];
  }
  return {};
}

Arithmetic arithmetic_of(Expr value, std::vector<Element>& reads) {
  if (const auto* call = value.as<hi::Call>(); call != nullptr && call->is_strict_float_intrinsic()) {
    value = hi::unstrictify_float(call);
  }
  Arithmetic node{.dtype = dtype_of(value.type())};
  const auto with = [&](Kind kind, const std::vector<Expr>& operands) {
    node.kind = kind;
    for (const Expr& operand : operands) node.operands.push_back(arithmetic_of(operand, reads));
    return node;
  };
  if (const auto* load = value.as<hi::Load>(); load != nullptr && hi::is_const_one(load->predicate)) {
    reads.push_back({load->name, load->index});
    return {.kind = Kind::kRead, .dtype = node.dtype, .read = reads.size() - 1, .text = load->name};
  }
  if (const auto* op = value.as<hi::Add>()) return with(Kind::kAdd, {op->a, op->b});
  if (const auto* op = value.as<hi::Sub>()) return with(Kind::kSubtract, {op->a, op->b});
  if (const auto* op = value.as<hi::Mul>()) return with(Kind::kMultiply, {op->a, op->b});
  if (const auto* op = value.as<hi::Min>()) return with(Kind::kMin, {op->a, op->b});
  if (const auto* op = value.as<hi::Max>()) return with(Kind::kMax, {op->a, op->b});
  if (const auto* op = value.as<hi::Cast>()) return with(Kind::kConvert, {op->value});
  if (const Expr narrow = widened_bfloat16(value); narrow.defined()) {
    with(Kind::kConvert, {narrow});
    node.operands[0].dtype = DType::kBF16;
    return node;
  }
  if (hi::is_const(value)) {
    node.number = hi::as_const_float(hi::simplify(Halide::cast<double>(value))).value_or(0);
    return with(Kind::kNumber, {});
  }
  node.text = text_of(value);
  return node;
}

std::variant<Nest, Mismatch> read_nest(const hi::For* outermost) {
  Nest nest;
  std::map<std::string, Expr> values;
  const auto resolved = [&](const Expr& value) { return hi::substitute(values, hi::substitute_in_all_lets(value)); };
  hi::Stmt inside = outermost;
  while (inside.as<hi::Store>() == nullptr) {
    if (const auto* let = inside.as<hi::LetStmt>()) {
      values[let->name] = resolved(let->value);
      inside = let->body;
    } else if (const auto* loop = inside.as<hi::For>()) {
      const std::string label = quote(loop_label(loop->name));
      if (loop->for_type != hi::ForType::Serial) return Mismatch{"the loop " + label + " is parallel"};
      const auto extent = hi::as_const_int(hi::simplify(resolved(loop->extent)));
      if (!extent) {
        return Mismatch{
            fmt::format("the loop {} has no constant extent: it runs {} times", label, text_of(loop->extent)),
            "split it by the intrinsic's extent, with a tail that needs no guard"};
      }
      nest.loops.push_back(loop->name);
      nest.extents.push_back(*extent);
      values[loop->name] = hi::Variable::make(Halide::Int(32), loop->name) + resolved(loop->min);
      inside = loop->body;
    } else if (const auto* guard = inside.as<hi::IfThenElse>()) {
      return Mismatch{"the nest skips points, unless " + text_of(guard->condition),
                      "an intrinsic does a whole tile: use a factor that divides the extent, or pad the stage"};
    } else {
      return Mismatch{fmt::format("there is more than one statement inside {}", quote(loop_label(nest.loops.back()))),
                      "do not unroll these loops, or compute another stage inside them"};
    }
  }
  const auto* store = inside.as<hi::Store>();
  if (store->value.type().is_vector() || !hi::is_const_one(store->predicate)) {
    return Mismatch{"one of the loops is vectorized", "leave the loops that the intrinsic replaces as they are"};
  }
  nest.target = {store->name, resolved(store->index)};
  nest.value = arithmetic_of(resolved(store->value), nest.reads);
  return nest;
}

bool commutes(Kind kind) {
  return kind == Kind::kAdd || kind == Kind::kMultiply || kind == Kind::kMin || kind == Kind::kMax;
}

/// Every way in which the two are the same arithmetic. If there is none, `parting` says where they first differ.
std::vector<Pairing> pairings(const Arithmetic& wanted, const Arithmetic& found, std::string& parting) {
  // Only a conversion tells the bits of a narrow float from an unsigned integer.
  const bool same_type = wanted.dtype == found.dtype || (is_storage_only(wanted.dtype) && !is_float(found.dtype) &&
                                                         halide_type(wanted.dtype) == halide_type(found.dtype));
  const bool same_source = wanted.kind != Kind::kConvert || found.kind != Kind::kConvert ||
                           wanted.operands[0].dtype == found.operands[0].dtype;
  if (wanted.kind != found.kind || !same_type || !same_source || wanted.number != found.number) {
    const Arithmetic &shown = same_source ? found : found.operands[0],
                     &expected = same_source ? wanted : wanted.operands[0];
    if (parting.empty()) {
      parting = fmt::format("it has {} ({}) where the intrinsic has {} ({})", to_string(shown), shown.dtype,
                            to_string(expected), expected.dtype);
    }
    return {};
  }
  if (wanted.kind == Kind::kRead) return {{{wanted.read, found.read}}};
  if (wanted.operands.empty()) return {Pairing()};
  if (wanted.operands.size() == 1) return pairings(wanted.operands[0], found.operands[0], parting);
  // The likelier order goes first, so that it is the one explained.
  const size_t likelier = commutes(wanted.kind) && wanted.operands[0].kind != found.operands[0].kind &&
                                  wanted.operands[0].kind == found.operands[1].kind
                              ? 1
                              : 0;
  std::vector<Pairing> all;
  for (const size_t first : {likelier, 1 - likelier}) {
    if (first == 1 && !commutes(wanted.kind)) continue;
    for (const Pairing& left : pairings(wanted.operands[0], found.operands[first], parting)) {
      for (Pairing& right : pairings(wanted.operands[1], found.operands[1 - first], parting)) {
        right.insert(left.begin(), left.end());
        all.push_back(std::move(right));
      }
    }
  }
  return all;
}

/// An index as its value where every loop is at 0, and what a step of each loop adds.
struct Linear {
  Expr first;
  std::vector<Expr> steps;
};

/// Empty unless the index is built from the loops by adding, subtracting, and multiplying by what they do not change.
std::optional<Linear> linear_form(const Expr& index, const std::vector<std::string>& loops) {
  const auto is_fixed = [&](const Expr& part) {
    return std::ranges::none_of(loops, [&](const std::string& loop) { return hi::expr_uses_var(part, loop); });
  };
  const auto scaled = [&](const Expr& part, const Expr& factor, Linear sum) -> std::optional<Linear> {
    const std::optional<Linear> form = linear_form(part, loops);
    if (!form) return std::nullopt;
    sum.first = hi::simplify(sum.first + form->first * factor);
    for (size_t i = 0; i < loops.size(); ++i) sum.steps[i] = hi::simplify(sum.steps[i] + form->steps[i] * factor);
    return sum;
  };
  const auto sum_of = [&](const Expr& a, const Expr& b, int sign) {
    const std::optional<Linear> form = linear_form(a, loops);
    return form ? scaled(b, sign, *form) : std::nullopt;
  };
  Linear zero{0, std::vector<Expr>(loops.size(), 0)};
  if (is_fixed(index)) return Linear{index, zero.steps};
  if (const auto* loop = index.as<hi::Variable>()) {
    zero.steps[std::ranges::find(loops, loop->name) - loops.begin()] = 1;
    return zero;
  }
  if (const auto* add = index.as<hi::Add>()) return sum_of(add->a, add->b, 1);
  if (const auto* subtract = index.as<hi::Sub>()) return sum_of(subtract->a, subtract->b, -1);
  if (const auto* product = index.as<hi::Mul>()) {
    if (is_fixed(product->b)) return scaled(product->a, product->b, zero);
    if (is_fixed(product->a)) return scaled(product->b, product->a, zero);
  }
  return std::nullopt;
}

/// Binds operands for one choice of which loop of the nest is which of the intrinsic's.
class Binder {
 public:
  Binder(const Instruction& intrinsic, std::vector<std::string> loops)
      : operands(intrinsic.operands.size()), intrinsic_(intrinsic), loops_(std::move(loops)) {}

  bool bind(const Access& access, const Element& element) {
    const Accelerator::Operand& operand = intrinsic_.operands[access.operand];
    const std::string role = fmt::format("{}, as the operand {},", quote(element.buffer), quote(operand.name));
    const std::optional<Linear> index = linear_form(element.index, loops_);
    if (!index) {
      return fail(fmt::format("{} is not evenly spaced along the loops: its index is {}", role,
                              text_of(hi::simplify(element.index))));
    }

    const auto& [first, steps] = *index;
    Expr stride = static_cast<int>(operand.columns);
    const auto down = std::ranges::find_if(access.row.factors, [](int64_t factor) { return factor != 0; });
    if (operand.memory.empty() && down != access.row.factors.end()) {
      const size_t i = down - access.row.factors.begin();
      stride = hi::simplify((steps[i] - static_cast<int>(access.column.factors[i])) / static_cast<int>(*down));
    }
    const auto offset = [&](int64_t row, int64_t column) {
      return hi::simplify(stride * static_cast<int>(row) + static_cast<int>(column));
    };
    for (size_t i = 0; i < loops_.size(); ++i) {
      const Expr wanted = offset(access.row.factors[i], access.column.factors[i]);
      if (hi::can_prove(steps[i] == wanted)) continue;
      return fail(fmt::format("{} moves by {} elements for each step of {}, where the intrinsic moves by {} for {}",
                              role, text_of(steps[i]), quote(loop_label(loops_[i])), text_of(wanted),
                              quote(intrinsic_.loops[i].name)));
    }

    const BoundOperand found{element.buffer, hi::simplify(first - offset(access.row.constant, access.column.constant)),
                             stride};
    BoundOperand& known = operands[access.operand];
    if (!known.buffer.empty() && (known.buffer != found.buffer || !hi::can_prove(known.origin == found.origin) ||
                                  !hi::can_prove(known.row_stride == found.row_stride))) {
      return fail(fmt::format("{} is not the tile of {} that the nest also uses for it", role, quote(known.buffer)));
    }
    const size_t written = intrinsic_.formula.target.operand;
    if (access.operand != written && found.buffer == operands[written].buffer) {
      return fail(role + " is also the buffer that the nest writes");
    }
    known = found;
    ++bound;
    return true;
  }

  std::vector<BoundOperand> operands;
  int bound = 0;
  std::string difference;

 private:
  bool fail(std::string text) {
    difference = std::move(text);
    return false;
  }

  const Instruction& intrinsic_;
  std::vector<std::string> loops_;
};

Mismatch other_extents(const Nest& nest, const Instruction& intrinsic) {
  std::vector<std::string> loops;
  for (size_t i = 0; i < nest.loops.size(); ++i) {
    loops.push_back(fmt::format("{} < {}", loop_label(nest.loops[i]), nest.extents[i]));
  }
  if (nest.loops.size() != intrinsic.loops.size()) {
    return {fmt::format("the nest has {} loops ({}), and the intrinsic has {}", loops.size(), fmt::join(loops, ", "),
                        intrinsic.loops.size()),
            "reorder so that just the intrinsic's loops are innermost, and name the outermost of them"};
  }
  size_t i = 0;
  while (nest.extents[i] == intrinsic.loops[i].extent) ++i;
  return {
      fmt::format("the loop {} runs {} times, where the intrinsic's {} runs {} times", quote(loop_label(nest.loops[i])),
                  nest.extents[i], quote(intrinsic.loops[i].name), intrinsic.loops[i].extent),
      "split the loops by the intrinsic's extents"};
}

}  // namespace

std::string loop_label(const std::string& lowered_name) {
  std::string_view name = lowered_name;
  if (constexpr std::string_view kMoved = ".rebased"; name.ends_with(kMoved)) name.remove_suffix(kMoved.size());
  return std::string(name.substr(name.rfind('.') + 1));
}

std::variant<std::vector<BoundOperand>, Mismatch> match(const hi::For* outermost, const Instruction& intrinsic) {
  const std::variant<Nest, Mismatch> read = read_nest(outermost);
  if (const auto* mismatch = std::get_if<Mismatch>(&read)) return *mismatch;
  const Nest& nest = std::get<Nest>(read);
  const Formula& formula = intrinsic.formula;

  Ints extents;
  for (const Accelerator::Loop& loop : intrinsic.loops) extents.push_back(loop.extent);
  if (!std::ranges::is_permutation(nest.extents, extents)) return other_extents(nest, intrinsic);
  std::string parting;
  const std::vector<Pairing> candidates = pairings(formula.value, nest.value, parting);
  if (candidates.empty()) {
    return Mismatch{fmt::format("the nest computes {}: {}", to_string(nest.value), parting)};
  }

  // Of the attempts that fail, the one that got furthest is explained.
  int furthest = -1;
  Mismatch closest;
  Ints order = identity_permutation(static_cast<int>(extents.size()));
  do {
    if (permute(nest.extents, order) != extents) continue;
    for (const Pairing& pairing : candidates) {
      Binder binder(intrinsic, permute(nest.loops, order));
      const auto bind_read = [&](const auto& pair) {
        return binder.bind(formula.reads[pair.first], nest.reads[pair.second]);
      };
      if (binder.bind(formula.target, nest.target) && std::ranges::all_of(pairing, bind_read)) return binder.operands;
      if (binder.bound <= furthest) continue;
      furthest = binder.bound;
      closest = {binder.difference, "give the stage the operand's layout"};
    }
  } while (std::ranges::next_permutation(order).found);
  return closest;
}

}  // namespace kiln::accel
