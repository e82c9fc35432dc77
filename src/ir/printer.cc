// Writes the IR as text:
//
//   fn(%x: f32[n, 2]) {
//     %bias = const f32[1, 2] [0.5, -1]
//     %0: f32[n, 2] = add(%x, %bias) @("/fc/Add", Add, 13)
//     %1: f32[2, n] = transpose(%0) {perm=[1, 0]}
//     return %1
//   }
//
// A call's bodies follow its attributes, each as a `fn`. After `@` come the name, operator and opset of a source node.
// The elements of a storage-only type are written as their bits.

#include <algorithm>
#include <sstream>
#include <unordered_map>
#include <unordered_set>

#include "ir/elements.h"
#include "ir/op.h"
#include "ir/text.h"

namespace kiln {
namespace {

constexpr int64_t kMaxShownElements = 8;

std::string type_text(const TensorType& type) {
  std::ostringstream out;
  out << type.dtype << List<Dim>(type.shape);
  return out.str();
}

/// Quotes a value unless Scanner::balanced_text reads it back as it is.
std::string attribute_text(const std::string& value) {
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '{' && c != '}'; };
  const auto count = [&](char c) { return std::ranges::count(value, c); };
  const bool is_prose = count(' ') > 0 && value.front() != '[' && value.front() != '(';
  const bool is_bare = !value.empty() && !is_prose && std::ranges::all_of(value, is_plain) &&
                       count('(') + count('[') == count(')') + count(']') && Scanner(value).balanced_text() == value;
  return is_bare ? value : quote(value);
}

class Printer {
 public:
  explicit Printer(bool whole_constants) : whole_constants_(whole_constants) {}

  std::string print(const Function& function) {
    write_function(function, "");
    return std::move(text_) + "\n";
  }

 private:
  const std::string& name_of(const Expr& value) {
    const auto [entry, is_new] = names_.try_emplace(value);
    if (!is_new) return entry->second;
    if (value.name().empty()) return entry->second = fmt::format("%{}", next_number_++);
    std::string name = value.name();
    while (!taken_.insert(name).second) name = fmt::format("{}.{}", value.name(), ++repeats_[value.name()]);
    return entry->second = "%" + quote_if_needed(name);
  }

  std::string mentions(const std::vector<Expr>& values) {
    std::string text;
    for (const Expr& value : values) text += (text.empty() ? "" : ", ") + name_of(value);
    return text;
  }

  std::string declarations(const std::vector<Expr>& values) {
    std::string text;
    for (const Expr& value : values)
      text += (text.empty() ? "" : ", ") + name_of(value) + ": " + type_text(value.type());
    return text;
  }

  [[nodiscard]] std::string elements_text(const Expr& constant) const {
    if (!whole_constants_ && element_count(constant) > kMaxShownElements) return "...";
    return with_element_type(
        constant.dtype(), [&]<typename T>(T) { return fmt::format("[{}]", fmt::join(constant.elements<T>(), ", ")); });
  }

  void write_new_constants(const std::vector<Expr>& values, const std::string& indent) {
    for (const Expr& value : values) {
      if (!value.is_constant() || names_.contains(value)) continue;
      text_ += fmt::format("{}{} = const {} {}\n", indent, name_of(value), value.type(), elements_text(value));
    }
  }

  void write_binding(const Binding& binding, const std::string& indent) {
    write_new_constants(binding.args, indent);
    text_ += indent;
    if (!binding.results.empty()) text_ += declarations(binding.results) + " = ";
    text_ += fmt::format("{}({})", binding.op->name, mentions(binding.args));
    std::vector<std::string> fields;
    for (const auto& [key, value] : binding.attrs.fields()) fields.push_back(key + "=" + attribute_text(value));
    if (!fields.empty()) text_ += fmt::format(" {{{}}}", fmt::join(fields, ", "));
    for (const FunctionPtr& body : binding.bodies) {
      text_ += ' ';
      write_function(*body, indent);
    }
    for (const auto& node : binding.span) {
      text_ += fmt::format(" @({}, {}, {})", quote(node->name), quote_if_needed(node->op_type), node->opset);
    }
    text_ += '\n';
  }

  void write_function(const Function& function, const std::string& indent) {
    const std::string inner = indent + "  ";
    text_ += fmt::format("fn({}) {{\n", declarations(function.params));
    for (const Binding& binding : function.bindings) write_binding(binding, inner);
    write_new_constants(function.results, inner);
    text_ += fmt::format("{}return{}{}\n{}}}", inner, function.results.empty() ? "" : " ", mentions(function.results),
                         indent);
  }

  bool whole_constants_;
  std::string text_;
  std::unordered_map<Expr, std::string> names_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> repeats_;
  int next_number_ = 0;
};

}  // namespace

std::string print(const Function& function, bool whole_constants) { return Printer(whole_constants).print(function); }

}  // namespace kiln
