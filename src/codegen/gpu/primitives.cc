// Nothing here may use Halide's simplifier on floats: once they are no longer strict, it would assume that none is NaN.
#include "codegen/gpu/primitives.h"

#include <algorithm>
#include <limits>

#include "codegen/gpu/names.h"
#include "schedule/pipeline.h"

namespace kiln::gpu {
namespace {

namespace hi = Halide::Internal;
using Halide::Type;
using hi::Call;
using hi::ConstantInterval;

Type unsigned_like(Type type) { return type.with_code(Type::UInt); }

Value intrinsic(Call::IntrinsicOp operation, const Value& a, const Value& b) {
  return Call::make(a.type(), operation, {a, b}, Call::PureIntrinsic);
}

Value converted(Type type, const Value& value) { return value.type() == type ? value : hi::Cast::make(type, value); }

/// Evaluates each operand once, however often `use` mentions it.
Value with_names(const std::vector<Value>& operands, const std::function<Value(const std::vector<Value>&)>& use) {
  std::vector<Value> names;
  for (const Value& operand : operands) {
    const bool is_plain = operand.as<hi::Variable>() != nullptr || hi::is_const(operand);
    names.push_back(is_plain ? operand : hi::Variable::make(operand.type(), hi::unique_name('t')));
  }
  Value result = use(names);
  for (size_t i = names.size(); i-- > 0;) {
    if (!names[i].same_as(operands[i])) result = hi::Let::make(names[i].as<hi::Variable>()->name, operands[i], result);
  }
  return result;
}

class PrimitiveWriter : public hi::IRMutator {
 public:
  explicit PrimitiveWriter(int64_t threads) {
    ranges_.push(kThread, {0, threads - 1});
    ranges_.push(kBlock, {0, Dim::kMaxExtent});
  }

 private:
  using IRMutator::visit;

  [[nodiscard]] ConstantInterval range_of(const Value& value) const {
    const bool is_integer = value.type().is_int_or_uint();
    return is_integer ? hi::constant_integer_bounds(value, ranges_) : ConstantInterval::everything();
  }
  template <typename Let>
  auto visit_let(const Let* let) {
    const Value value = mutate(let->value);
    const hi::ScopedBinding<ConstantInterval> binding(ranges_, let->name, range_of(let->value));
    return Let::make(let->name, value, mutate(let->body));
  }
  Value visit(const hi::Let* let) override { return visit_let(let); }
  hi::Stmt visit(const hi::LetStmt* let) override { return visit_let(let); }
  hi::Stmt visit(const hi::For* loop) override {
    const ConstantInterval first = range_of(loop->min);
    const hi::ScopedBinding<ConstantInterval> binding(
        ranges_, loop->name, ConstantInterval::make_union(first, first + range_of(loop->extent)));
    return IRMutator::visit(loop);
  }

  Value visit(const hi::GT* test) override { return mutate(hi::LT::make(test->b, test->a)); }
  Value visit(const hi::GE* test) override { return mutate(hi::LE::make(test->b, test->a)); }
  template <typename Test>
  Value compare(const Test* test) {
    const Type type = test->a.type().is_bool() ? Halide::UInt(8) : test->a.type();
    const Value a = converted(type, mutate(test->a));
    return Test::make(a, converted(type, mutate(test->b)));
  }
  Value visit(const hi::EQ* test) override { return compare(test); }
  Value visit(const hi::NE* test) override { return compare(test); }
  Value visit(const hi::LT* test) override { return compare(test); }
  Value visit(const hi::LE* test) override { return compare(test); }

  // With a NaN, these give the second operand, as they do on a CPU.
  Value visit(const hi::Min* least) override {
    return mutate(with_names({least->a, least->b},
                             [](const auto& x) { return hi::Select::make(hi::LT::make(x[0], x[1]), x[0], x[1]); }));
  }
  Value visit(const hi::Max* most) override {
    return mutate(with_names({most->a, most->b},
                             [](const auto& x) { return hi::Select::make(hi::LT::make(x[1], x[0]), x[0], x[1]); }));
  }

  Value visit(const hi::Cast* cast) override {
    if (cast->type.is_bool()) return mutate(hi::NE::make(cast->value, hi::make_zero(cast->value.type())));
    return converted(cast->type, mutate(cast->value));
  }

  /// Halide's quotient rounds down and is 0 for a divisor of 0, which takes several times the instructions of a GPU's.
  Value divide(const Value& a, const Value& b, bool is_remainder) {
    const Type type = a.type();
    if (const auto bits = hi::is_const_power_of_two_integer(b)) {
      if (!is_remainder) return intrinsic(Call::shift_right, mutate(a), hi::make_const(type, *bits));
      return intrinsic(Call::bitwise_and, mutate(a), hi::make_const(type, (uint64_t{1} << *bits) - 1));
    }
    if (range_of(a) >= 0 && range_of(b) > 0) {
      const Value dividend = converted(unsigned_like(type), mutate(a));
      return converted(type, intrinsic(is_remainder ? Call::mod_round_to_zero : Call::div_round_to_zero, dividend,
                                       converted(unsigned_like(type), mutate(b))));
    }
    return mutate(with_names({a, b}, [&](const auto& x) {
      return is_remainder ? hi::lower_euclidean_mod(x[0], x[1]) : hi::lower_euclidean_div(x[0], x[1]);
    }));
  }
  Value visit(const hi::Div* div) override {
    return div->type.is_float() ? IRMutator::visit(div) : divide(div->a, div->b, false);
  }
  Value visit(const hi::Mod* mod) override {
    ensure(!mod->type.is_float(), "a kernel takes Halide's remainder of floats");
    return divide(mod->a, mod->b, true);
  }

  Value visit(const Call* call) override {
    const std::vector<Value>& args = call->args;
    if (call->is_strict_float_intrinsic()) return mutate(hi::unstrictify_float(call));
    if (!call->is_intrinsic()) return call->name == kBarrier || call->name == kNegativeZero ? Value(call) : math(*call);
    if (call->is_intrinsic({Call::div_round_to_zero, Call::mod_round_to_zero})) return IRMutator::visit(call);
    if (call->is_intrinsic({Call::shift_left, Call::shift_right})) return shift(*call);
    if (call->is_intrinsic({Call::bitwise_and, Call::bitwise_or, Call::bitwise_xor, Call::bitwise_not}))
      return call->type.is_bool() ? mutate(logic(*call)) : IRMutator::visit(call);
    if (call->is_intrinsic(Call::round)) return library_call("rint", args);
    if (call->is_intrinsic(Call::abs)) return magnitude(args[0]);
    // Any value will do: the first is never reached, and the second marks arithmetic that a `select` discards.
    if (call->is_intrinsic({Call::unreachable, Call::signed_integer_overflow})) return hi::make_zero(call->type);
    const Value plainer = hi::lower_intrinsic(call);
    ensure(plainer.defined(), "a GPU has no code for Halide's " + call->name);
    return mutate(plainer);
  }

  static Value logic(const Call& call) {
    if (call.is_intrinsic(Call::bitwise_not)) return hi::Not::make(call.args[0]);
    if (call.is_intrinsic(Call::bitwise_and)) return hi::And::make(call.args[0], call.args[1]);
    if (call.is_intrinsic(Call::bitwise_or)) return hi::Or::make(call.args[0], call.args[1]);
    return hi::NE::make(call.args[0], call.args[1]);
  }

  Value shift(const Call& call) {
    const Value &x = call.args[0], &count = call.args[1];
    const bool is_left = call.is_intrinsic(Call::shift_left);
    if (count.type().is_int() && !(range_of(count) >= 0)) {
      return mutate(with_names(call.args, [&](const auto& named) {
        return is_left ? hi::lower_signed_shift_left(named[0], named[1])
                       : hi::lower_signed_shift_right(named[0], named[1]);
      }));
    }
    const Value shifted = mutate(x);
    Value bits = converted(x.type(), mutate(count));
    if (!(range_of(count) < x.type().bits()))
      bits = intrinsic(Call::bitwise_and, bits, hi::make_const(x.type(), x.type().bits() - 1));
    return intrinsic(is_left ? Call::shift_left : Call::shift_right, shifted, bits);
  }

  Value magnitude(const Value& x) {
    if (x.type().is_float()) return library_call("fabs", {x});
    return mutate(with_names({x}, [&](const auto& named) {
      const Value bits = converted(unsigned_like(x.type()), named[0]);
      return hi::Select::make(hi::LT::make(named[0], hi::make_zero(x.type())),
                              hi::Sub::make(hi::make_zero(bits.type()), bits), bits);
    }));
  }

  Value library_call(const std::string& name, const std::vector<Value>& operands) {
    ensure(std::ranges::count(kMathFunctions, name) > 0, "a GPU has no function " + name);
    return Call::make(operands.at(0).type(), name, mutate(operands), Call::PureExtern);
  }

  /// Halide's functions end in "_f32" or "_f64", and C's for float32 in "f".
  Value math(const Call& call) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    std::string name = call.name;
    if (name.ends_with("_f32") || name.ends_with("_f64")) {
      name.resize(name.size() - 4);
    } else if (call.type == Halide::Float(32)) {
      name.pop_back();
    }
    if (name == "inf" || name == "neg_inf") return hi::make_const(call.type, name == "inf" ? kInfinity : -kInfinity);
    if (name == "nan") return hi::make_const(call.type, std::numeric_limits<double>::quiet_NaN());
    if (name == "is_nan") return mutate(with_names(call.args, [](const auto& x) { return hi::NE::make(x[0], x[0]); }));
    if (name == "is_inf") return hi::EQ::make(magnitude(call.args[0]), hi::make_const(call.args[0].type(), kInfinity));
    return library_call(name, call.args);
  }

  hi::Scope<ConstantInterval> ranges_;
};

}  // namespace

void reduce_to_primitives(Program& program) {
  for (Entry& entry : program.entries) {
    hi::Scope<hi::Interval> indices;
    indices.push(kThread, {0, static_cast<int>(entry.threads - 1)});
    indices.push(kBlock, {0, static_cast<int>(Dim::kMaxExtent)});
    const hi::Stmt simple = hi::common_subexpression_elimination(hi::simplify(entry.body, true, indices));
    entry.body = PrimitiveWriter(entry.threads).mutate(simple);
  }
  give_plain_names(program);
}

}  // namespace kiln::gpu
