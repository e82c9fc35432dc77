#include "fold/lane_program.h"

#include <dlfcn.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "ir/elements.h"

namespace kiln {
namespace {

namespace hi = Halide::Internal;

template <typename T>
T from_cell(Cell cell) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<uint32_t>(cell));
  } else {
    return std::bit_cast<T>(cell);
  }
}

template <typename T>
Cell to_cell(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<uint32_t>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<Cell>(value);
  } else {
    return static_cast<Cell>(value);  // NOLINT(bugprone-signed-char-misuse): extending the sign is the purpose.
  }
}

/// Calls `visit` with a zero of the C++ type in which values of `type` are computed.
template <typename Visitor>
const Cell* with_number_type(Halide::Type type, Visitor&& visit) {
  if (type == Halide::Float(32)) return visit(float{});
  if (type == Halide::Float(64)) return visit(double{});
  if (type.is_int()) return visit(int64_t{});
  if (type.is_uint()) return visit(uint64_t{});
  throw LaneProgram::Unsupported();
}

/// Integers go through unsigned arithmetic, which wraps.
template <typename Operation>
constexpr auto kWrapping = []<typename T>(T a, T b) {
  using Computed = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  return Operation()(static_cast<Computed>(a), static_cast<Computed>(b));
};

constexpr auto kTruncatedQuotient = []<typename T>(T a, T b) -> T {
  if constexpr (std::is_same_v<T, int64_t>) {
    if (b == -1) return static_cast<T>(0 - static_cast<uint64_t>(a));
  }
  return std::is_integral_v<T> && b == 0 ? 0 : a / b;
};

constexpr auto kTruncatedRemainder = []<typename T>(T a, T b) -> T {
  if constexpr (std::is_integral_v<T>) {
    return b == 0 || (std::is_signed_v<T> && b == static_cast<T>(-1)) ? 0 : a % b;
  } else {
    return std::fmod(a, b);
  }
};

/// Halide's integer division is Euclidean: the remainder is never negative. Dividing by zero gives zero.
constexpr auto kQuotient = []<typename T>(T a, T b) -> T {
  if constexpr (std::is_same_v<T, int64_t>) {
    if (kTruncatedRemainder(a, b) < 0) return a / b - (b > 0 ? 1 : -1);
  }
  return kTruncatedQuotient(a, b);
};

constexpr auto kRemainder = []<typename T>(T a, T b) -> T {
  if constexpr (std::is_floating_point_v<T>) {
    return a - b * std::floor(a / b);
  } else {
    const T rest = kTruncatedRemainder(a, b);
    if (!std::cmp_less(rest, 0)) return rest;
    return b > 0 ? rest + b : rest - b;
  }
};

/// Out of range, where neither C++ nor Halide promises a value, it gives zero.
template <typename To, typename From>
To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    if (value >= 0x1p63 && value < 0x1p64) return static_cast<To>(static_cast<uint64_t>(value));
    return value >= -0x1p63 && value < 0x1p63 ? static_cast<To>(static_cast<int64_t>(value)) : 0;
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace

Cell* LaneProgram::new_register(Cell initial) { return registers_.emplace_back(lanes_, initial).data(); }

template <typename Function, typename... Operands>
const Cell* LaneProgram::map(Function function, Operands... operands) {
  Cell* result = new_register();
  steps_.emplace_back([=](size_t lanes) {
    for (size_t i = 0; i < lanes; ++i) result[i] = to_cell(function(operands[i]...));
  });
  return result;
}

template <typename Function>
const Cell* LaneProgram::binary(const Halide::Expr& a, const Halide::Expr& b, Function function) {
  const Cell* left = add(a);
  const Cell* right = add(b);
  return with_number_type(a.type(), [&]<typename T>(T) {
    return map([function](Cell x, Cell y) { return function(from_cell<T>(x), from_cell<T>(y)); }, left, right);
  });
}

Cell* LaneProgram::variable(const std::string& name) {
  Cell* cells = new_register();
  variables_[name] = cells;
  return cells;
}

const Cell* LaneProgram::add(const Halide::Expr& expression) {
  if (const auto found = translated_.find(expression.get()); found != translated_.end()) return found->second.second;
  const Cell* result = translate(expression);
  translated_[expression.get()] = {expression, result};
  return result;
}

const Cell* LaneProgram::add_position(const std::vector<Halide::Expr>& indices, const Ints& shape) {
  if (indices.size() != shape.size()) throw Unsupported();
  const Cell* position = new_register();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const auto next = [extent = shape[axis]](Cell outer, Cell index) {
      return outer * extent + std::max<int64_t>(std::min(from_cell<int64_t>(index), extent - 1), 0);
    };
    position = map(next, position, add(indices[shape.size() - 1 - axis]));
  }
  return position;
}

const Cell* LaneProgram::wrap(const Cell* bits, Halide::Type type) {
  const int unused = 64 - type.bits();
  if (unused == 0 || type.is_float()) return bits;
  if (type.is_int()) return map([unused](Cell x) { return static_cast<int64_t>(x << unused) >> unused; }, bits);
  return map([unused](Cell x) { return x << unused >> unused; }, bits);
}

const Cell* LaneProgram::cast(const Halide::Expr& value, Halide::Type to) {
  const Cell* source = add(value);
  if (!value.type().is_float() && !to.is_float()) return wrap(source, to);
  return with_number_type(value.type(), [&]<typename From>(From) {
    return with_number_type(to, [&]<typename To>(To) {
      return wrap(map([](Cell x) { return convert<To>(from_cell<From>(x)); }, source), to);
    });
  });
}

const Cell* LaneProgram::let(const hi::Let& let) {
  const Cell* value = add(let.value);
  const auto [entry, is_new] = variables_.try_emplace(let.name);
  const Cell* hidden = std::exchange(entry->second, value);
  // What was translated under another meaning of the name no longer holds.
  if (!is_new) translated_.clear();
  const Cell* result = add(let.body);
  if (hidden != nullptr) translated_.clear();
  variables_[let.name] = hidden;
  return result;
}

const Cell* LaneProgram::load(const hi::Call& call) {
  const Storage& storage = resolver_(call.name);
  if (std::ranges::find(storage.shape, 0) != storage.shape.end()) return new_register();
  const Cell* position = add_position(call.args, storage.shape);
  return with_element_type(storage.dtype, [&]<typename T>(T) {
    return map([&storage](Cell at) { return reinterpret_cast<const T*>(storage.data)[at]; }, position);
  });
}

const Cell* LaneProgram::shift_left(const Halide::Expr& value, const Halide::Expr& count, int direction) {
  const auto shift = [direction, is_signed = value.type().is_int()](Cell x, Cell amount) -> Cell {
    const int64_t left = std::clamp<int64_t>(from_cell<int64_t>(amount), -63, 63) * direction;
    if (left >= 0) return x << left;
    return is_signed ? to_cell(from_cell<int64_t>(x) >> -left) : x >> -left;
  };
  const Cell* bits = add(value);
  return wrap(map(shift, bits, add(count)), value.type());
}

const Cell* LaneProgram::intrinsic(const hi::Call& call) {
  using hi::Call;
  const std::vector<Halide::Expr>& args = call.args;
  const auto bitwise = [&](auto operation) {
    const Cell* first = add(args[0]);
    return map(operation, first, add(args[1]));
  };
  if (call.is_strict_float_intrinsic()) return add(hi::unstrictify_float(&call));
  if (call.is_intrinsic(
          {Call::likely, Call::likely_if_innermost, Call::promise_clamped, Call::unsafe_promise_clamped})) {
    return add(args[0]);
  }
  if (call.is_intrinsic(Call::bitwise_and)) return bitwise(std::bit_and<>());
  if (call.is_intrinsic(Call::bitwise_or)) return bitwise(std::bit_or<>());
  if (call.is_intrinsic(Call::bitwise_xor)) return bitwise(std::bit_xor<>());
  if (call.is_intrinsic(Call::bitwise_not)) return wrap(map(std::bit_not<>(), add(args[0])), call.type);
  if (call.is_intrinsic(Call::shift_left)) return shift_left(args[0], args[1], 1);
  if (call.is_intrinsic(Call::shift_right)) return shift_left(args[0], args[1], -1);
  if (call.is_intrinsic(Call::div_round_to_zero)) return wrap(binary(args[0], args[1], kTruncatedQuotient), call.type);
  if (call.is_intrinsic(Call::mod_round_to_zero)) return binary(args[0], args[1], kTruncatedRemainder);
  if (call.is_intrinsic(Call::if_then_else) && args.size() == 3)
    return add(hi::Select::make(args[0], args[1], args[2]));
  if (call.is_intrinsic(Call::round)) {
    return call.type.bits() == 32 ? math_function<float>("nearbyintf", args) : math_function<double>("nearbyint", args);
  }
  if (call.is_intrinsic(Call::abs) && call.type.is_float()) {
    return map([sign = Cell{1} << (call.type.bits() - 1)](Cell x) { return x & ~sign; }, add(args[0]));
  }
  if (call.is_intrinsic(Call::abs) && args[0].type().is_int()) {
    return map([](Cell x) { return from_cell<int64_t>(x) < 0 ? 0 - x : x; }, add(args[0]));
  }
  if (call.is_intrinsic(Call::count_leading_zeros)) {
    const auto count = [bits = call.type.bits()](Cell x) { return std::min(std::countl_zero(x << (64 - bits)), bits); };
    return map(count, add(args[0]));
  }
  const Halide::Expr lowered = hi::lower_intrinsic(&call);
  if (!lowered.defined()) throw Unsupported();
  return add(lowered);
}

template <typename T>
const Cell* LaneProgram::math_function(const std::string& name, const std::vector<Halide::Expr>& args) {
  const auto has_type = [](const Halide::Expr& arg) { return arg.type() == Halide::type_of<T>(); };
  void* function = dlsym(RTLD_DEFAULT, name.c_str());
  if (function == nullptr || args.empty() || args.size() > 2 || !std::ranges::all_of(args, has_type)) {
    throw Unsupported();
  }
  const Cell* first = add(args[0]);
  if (args.size() == 1) {
    return map([f = reinterpret_cast<T (*)(T)>(function)](Cell x) { return f(from_cell<T>(x)); }, first);
  }
  const auto f = reinterpret_cast<T (*)(T, T)>(function);
  return map([f](Cell x, Cell y) { return f(from_cell<T>(x), from_cell<T>(y)); }, first, add(args[1]));
}

/// Either one of Halide's own functions, such as "sqrt_f32", or a function of libm.
const Cell* LaneProgram::external(const hi::Call& call) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const bool is_halides = call.name.ends_with("_f32") || call.name.ends_with("_f64");
  const std::string stem = call.name.substr(0, call.name.size() - (is_halides ? 4 : 0));
  return with_number_type(call.args.empty() ? call.type : call.args[0].type(), [&]<typename T>(T) -> const Cell* {
    if constexpr (std::is_floating_point_v<T>) {
      if (stem == "inf") return new_register(to_cell(static_cast<T>(kInfinity)));
      if (stem == "neg_inf") return new_register(to_cell(static_cast<T>(-kInfinity)));
      if (stem == "nan") return new_register(to_cell(std::numeric_limits<T>::quiet_NaN()));
      if (stem == "is_nan") return map([](Cell x) { return std::isnan(from_cell<T>(x)); }, add(call.args[0]));
      if (stem == "is_inf") return map([](Cell x) { return std::isinf(from_cell<T>(x)); }, add(call.args[0]));
      if (stem == "is_finite") return map([](Cell x) { return std::isfinite(from_cell<T>(x)); }, add(call.args[0]));
      if (call.type == Halide::type_of<T>()) {
        return math_function<T>(is_halides && std::is_same_v<T, float> ? stem + "f" : stem, call.args);
      }
    }
    throw Unsupported();
  });
}

const Cell* LaneProgram::translate(const Halide::Expr& e) {
  const Halide::Type type = e.type();
  if (const auto* n = e.as<hi::IntImm>()) return new_register(to_cell(n->value));
  if (const auto* n = e.as<hi::UIntImm>()) return new_register(n->value);
  if (const auto* n = e.as<hi::FloatImm>()) {
    return with_number_type(type, [&]<typename T>(T) { return new_register(to_cell(convert<T>(n->value))); });
  }
  if (const auto* n = e.as<hi::Variable>()) {
    const auto found = variables_.find(n->name);
    if (found == variables_.end() || found->second == nullptr) throw Unsupported();
    return found->second;
  }
  if (const auto* n = e.as<hi::Add>()) return wrap(binary(n->a, n->b, kWrapping<std::plus<>>), type);
  if (const auto* n = e.as<hi::Sub>()) return wrap(binary(n->a, n->b, kWrapping<std::minus<>>), type);
  if (const auto* n = e.as<hi::Mul>()) return wrap(binary(n->a, n->b, kWrapping<std::multiplies<>>), type);
  if (const auto* n = e.as<hi::Div>()) return wrap(binary(n->a, n->b, kQuotient), type);
  if (const auto* n = e.as<hi::Mod>()) return binary(n->a, n->b, kRemainder);
  if (const auto* n = e.as<hi::Min>()) return binary(n->a, n->b, [](auto a, auto b) { return a < b ? a : b; });
  if (const auto* n = e.as<hi::Max>()) return binary(n->a, n->b, [](auto a, auto b) { return a > b ? a : b; });
  if (const auto* n = e.as<hi::EQ>()) return binary(n->a, n->b, std::equal_to<>());
  if (const auto* n = e.as<hi::NE>()) return binary(n->a, n->b, std::not_equal_to<>());
  if (const auto* n = e.as<hi::LT>()) return binary(n->a, n->b, std::less<>());
  if (const auto* n = e.as<hi::LE>()) return binary(n->a, n->b, std::less_equal<>());
  if (const auto* n = e.as<hi::GT>()) return binary(n->b, n->a, std::less<>());
  if (const auto* n = e.as<hi::GE>()) return binary(n->b, n->a, std::less_equal<>());
  if (const auto* n = e.as<hi::And>()) return map(std::bit_and<>(), add(n->a), add(n->b));
  if (const auto* n = e.as<hi::Or>()) return map(std::bit_or<>(), add(n->a), add(n->b));
  if (const auto* n = e.as<hi::Not>()) return map(std::logical_not<>(), add(n->a));
  if (const auto* n = e.as<hi::Select>()) {
    const auto choose = [](Cell condition, Cell a, Cell b) { return condition != 0 ? a : b; };
    return map(choose, add(n->condition), add(n->true_value), add(n->false_value));
  }
  if (const auto* n = e.as<hi::Cast>()) return cast(n->value, type);
  if (const auto* n = e.as<hi::Reinterpret>()) {
    return wrap(add(n->value), type.is_float() ? Halide::UInt(type.bits()) : type);
  }
  if (const auto* n = e.as<hi::Let>()) return let(*n);
  if (const auto* n = e.as<hi::Call>()) {
    if (n->call_type == hi::Call::Halide || n->call_type == hi::Call::Image) return load(*n);
    return n->is_intrinsic() ? intrinsic(*n) : external(*n);
  }
  throw Unsupported();
}

}  // namespace kiln
