#include "codegen/compute_text.h"

#include <algorithm>
#include <cctype>
#include <sstream>

#include "codegen/idioms.h"
#include "schedule/expression.h"
#include "schedule/region.h"

namespace kiln {
namespace {

namespace hi = Halide::Internal;
using Node = hi::IRNodeType;

/// The inverse of Pipeline's flat index, if it is still in that form.
std::optional<Indices> indices_in(Value flat, const BufferDefinition& buffer) {
  std::vector<int> moving;
  for (int axis = 0; axis < buffer.type.rank(); ++axis) {
    if (!buffer.type[axis].is(1) && !buffer.strides[axis].is(0)) moving.push_back(axis);
  }
  Indices at(buffer.type.rank(), Value(0));
  for (size_t i = moving.size(); i-- > 0;) {
    const auto* sum = flat.as<hi::Add>();
    if (i > 0 && sum == nullptr) return std::nullopt;
    const Value term = i > 0 ? sum->b : flat;
    const Dim& stride = buffer.strides[moving[i]];
    const auto* product = term.as<hi::Mul>();
    if (!stride.is(1) && (product == nullptr || (stride.is_static() && !hi::is_const(product->b, stride.value()))))
      return std::nullopt;
    at[moving[i]] = stride.is(1) ? term : product->a;
    if (i > 0) flat = Value(sum->a);
  }
  return at;
}

/// How tightly text holds together.
enum Level : uint8_t { kAny, kOr, kAnd, kCompare, kBits, kSum, kProduct, kPrefix, kAtom };

class ComputePrinter {
 public:
  ComputePrinter(Pipeline& pipeline, const std::vector<std::string>& input_names) : pipeline_(pipeline) {
    const auto is_letter = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
    for (size_t i = 0; i < std::min(input_names.size(), pipeline.inputs().size()); ++i) {
      const std::string& name = input_names[i];
      if (!name.empty() && std::isalpha(static_cast<unsigned char>(name[0])) != 0 &&
          std::ranges::all_of(name, is_letter) && !name.starts_with("input_") && pipeline.find_stage(name) == nullptr &&
          std::ranges::count(input_names, name) == 1) {
        names_[pipeline.inputs()[i].name] = name;
      }
    }
    for (const auto& [size, scalar] : pipeline.scalars()) names_[scalar.name()] = to_string(size);
  }

  std::string run() {
    std::string text;
    for (const BufferDefinition& input : pipeline_.inputs()) {
      text += fmt::format("{}{}: {}", name_of(input.name), names_.contains(input.name) ? " (" + input.name + ")" : "",
                          input.type);
      const bool is_dense = input.strides == dense_strides(input.type.shape);
      text += is_dense ? "\n" : fmt::format(" with strides [{}]\n", fmt::join(input.strides, ", "));
    }
    for (const StageDefinition& stage : pipeline_.stages()) text += stage_text(stage);
    return text;
  }

 private:
  static std::string axes_text(const Axes& axes) {
    std::vector<std::string> parts;
    for (const Axis& axis : axes) parts.push_back(fmt::format("{} < {}", axis.name, axis.extent));
    return fmt::to_string(fmt::join(parts, ", "));
  }

  [[nodiscard]] std::string name_of(const std::string& name) const {
    return names_.contains(name) ? names_.at(name) : name;
  }

  std::string stage_text(const StageDefinition& stage) {
    const auto output = std::ranges::find(pipeline_.outputs(), stage.name, &BufferDefinition::stage);
    if (output == pipeline_.outputs().end() && readers_of(pipeline_, stage).empty()) return "";
    std::string text = stage.initial.defined() ? fmt::format("{}[{}]\n  = {}\n", stage.name, axes_text(stage.axes),
                                                             formula(stage.initial, 4))
                                               : fmt::format("{}: {}\n", stage.name, output->type);
    if (!stage.update) return text;
    text += fmt::format("  for {}\n", axes_text(stage.domain));
    if (stage.update->condition.defined()) text += fmt::format("    if {}\n", formula(stage.update->condition, 6));
    std::vector<std::string> at;
    for (const Value& index : stage.update->at) at.push_back(formula(tidy(index), 0));
    return text +
           fmt::format("    {}[{}]\n      = {}\n", stage.name, fmt::join(at, ", "), formula(stage.update->value, 8));
  }

  /// Parts that are used twice follow it, a line each at that indent, or on its own line for none.
  std::string formula(const Value& value, size_t indent) {
    Value body = hi::common_subexpression_elimination(recognized(as_graph(value)));
    std::string parts;
    for (int count = 0; const auto* let = body.as<hi::Let>(); ++count) {
      // An element is shorter than a line that names it.
      if (as_read(let->value) != nullptr || Dependencies()(let->value).loops.empty()) {
        names_[let->name] = text(let->value, kAtom);
        --count;
      } else {
        names_[let->name] = fmt::format("t{}", count);
        parts += fmt::format("{}with t{} = {}", indent == 0 ? " " : "\n" + std::string(indent, ' '), count,
                             text(let->value));
      }
      body = Value(let->body);
    }
    return text(body) + parts;
  }

  /// Arithmetic on elements stays as it was written, and only that on indices is simplified.
  static Value tidy(const Value& index) {
    if (!Dependencies()(index).reads.empty()) return index;
    return as_graph(hi::simplify(hi::common_subexpression_elimination(index)));
  }

  Value recognized(const Value& value) {
    if (const auto known = recognized_.find(value.get()); known != recognized_.end()) return known->second.second;
    const Value result = replaced(value, [&](const Value& part) { return recognize(part); });
    return (recognized_[value.get()] = {value, result}).second;
  }

  Value recognize(const Value& part) {
    if (const auto* hint = hi::Call::as_intrinsic(part, {hi::Call::unsafe_promise_clamped, hi::Call::likely}))
      return recognized(hint->args[0]);
    if (const hi::Call* read = as_read(part)) {
      const auto input = std::ranges::find(pipeline_.inputs(), read->name, &BufferDefinition::name);
      const auto unfolded = input == pipeline_.inputs().end() ? indices_of(*read) : indices_in(read->args[0], *input);
      Indices at = unfolded.value_or(read->args);
      for (Value& index : at) index = tidy(recognized(index));
      return hi::Call::make(read->type, name_of(read->name) + (unfolded ? "" : ".flat"), at, hi::Call::Halide);
    }
    return as_idiom(part, [&](const Value& operand) { return recognized(operand); });
  }

  std::string list(const std::vector<Value>& values) {
    std::vector<std::string> parts;
    for (const Value& value : values) parts.push_back(text(value));
    return fmt::to_string(fmt::join(parts, ", "));
  }

  std::string text(const Value& value, Level around = kAny) {
    const auto [own, level] = spell(value);
    return level < around ? "(" + own + ")" : own;
  }

  /// The operator's sign, if it stands between two operands.
  static std::optional<std::pair<const char*, Level>> infix(const Value& value) {
    static const std::map<Node, std::pair<const char*, Level>> nodes = {
        {Node::Add, {"+", kSum}},     {Node::Sub, {"-", kSum}},     {Node::Mul, {"*", kProduct}},
        {Node::Div, {"/", kProduct}}, {Node::Mod, {"%", kProduct}}, {Node::EQ, {"==", kCompare}},
        {Node::NE, {"!=", kCompare}}, {Node::LT, {"<", kCompare}},  {Node::LE, {"<=", kCompare}},
        {Node::GT, {">", kCompare}},  {Node::GE, {">=", kCompare}}, {Node::And, {"and", kAnd}},
        {Node::Or, {"or", kOr}}};
    static const std::map<std::string, const char*> calls = {
        {"bitwise_and", "&"}, {"bitwise_or", "|"}, {"bitwise_xor", "^"}, {"shift_left", "<<"}, {"shift_right", ">>"}};
    if (const auto* call = value.as<hi::Call>(); call != nullptr && !as_read(value) && calls.contains(call->name))
      return std::pair(calls.at(call->name), kBits);
    return nodes.contains(value.node_type()) ? std::optional(nodes.at(value.node_type())) : std::nullopt;
  }

  static std::string function_name(const Value& value) {
    if (const auto* call = value.as<hi::Call>()) {
      const std::string& name = call->name;
      if (name.ends_with("_f32") || name.ends_with("_f64")) return name.substr(0, name.size() - 4);
      const bool is_libm_single = name.ends_with('f') && call->type == Halide::Float(32) && name != "erf";
      return is_libm_single ? name.substr(0, name.size() - 1) : name == "if_then_else" ? "where" : name;
    }
    if (value.node_type() == Node::Select) return "where";
    if (value.node_type() == Node::Min || value.node_type() == Node::Max)
      return value.node_type() == Node::Min ? "min" : "max";
    std::ostringstream type;
    type << (value.node_type() == Node::Reinterpret ? "bits_as_" : "") << value.type();
    return value.type().is_bool() ? "bool" : type.str();
  }

  std::pair<std::string, Level> spell(const Value& value) {
    if (const auto number = hi::as_const_float(value)) {
      const std::string digits =
          value.type().bits() == 32 ? fmt::to_string(static_cast<float>(*number)) : fmt::to_string(*number);
      return {digits + (digits.find_first_not_of("-0123456789") == digits.npos ? ".0" : ""), kAtom};
    }
    if (const auto* number = value.as<hi::IntImm>()) return {std::to_string(number->value), kAtom};
    if (const auto* number = value.as<hi::UIntImm>())
      return {value.type().is_bool() ? fmt::to_string(number->value != 0) : std::to_string(number->value), kAtom};
    if (const auto* variable = value.as<hi::Variable>()) {
      const std::string name = name_of(variable->name);
      return {name, variable->param.defined() && name.find(' ') != name.npos ? kBits : kAtom};
    }

    const std::vector<Value> operands = operands_of(value);
    if (const hi::Call* read = as_read(value)) return {fmt::format("{}[{}]", read->name, list(operands)), kAtom};
    if (value.node_type() == Node::Add && value.type() == Halide::Int(32) &&
        hi::as_const_int(operands[1]).value_or(0) < 0)
      return {fmt::format("{} - {}", text(operands[0], kSum), text(operands[1]).substr(1)), kSum};
    if (const auto sign = infix(value)) {
      const Level level = sign->second, right = level == kBits ? kPrefix : static_cast<Level>(level + 1);
      const Level left = level == kBits || level == kCompare ? right : level;
      return {fmt::format("{} {} {}", text(operands[0], left), sign->first, text(operands[1], right)), level};
    }
    if (value.node_type() == Node::Not) return {"not " + text(operands[0], kAtom), kCompare};
    const std::string name = function_name(value);
    if (name == "-" || name == "bitwise_not") return {(name == "-" ? "-" : "~") + text(operands[0], kAtom), kPrefix};
    const auto* size = name == "int32" ? operands[0].as<hi::Variable>() : nullptr;
    if (size != nullptr && size->param.defined()) return spell(operands[0]);
    return {fmt::format("{}({})", name, list(operands)), kAtom};
  }

  Pipeline& pipeline_;
  /// Of inputs, open sizes and shared parts.
  std::map<std::string, std::string> names_;
  /// Each key is kept alive beside its result.
  std::unordered_map<const void*, std::pair<Value, Value>> recognized_;
};

}  // namespace

std::string compute_text(Pipeline& pipeline, const std::vector<std::string>& input_names) {
  return ComputePrinter(pipeline, input_names).run();
}

}  // namespace kiln
