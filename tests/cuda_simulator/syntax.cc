#include "syntax.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <cstdlib>

#include "status.h"

namespace simulator {
namespace {

const std::map<std::string, Space> kSpaces = {{".global", Space::kGlobal},
                                              {".shared", Space::kShared},
                                              {".local", Space::kLocal},
                                              {".const", Space::kConst},
                                              {".param", Space::kParam}};

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) { next(); }

  Syntax module() {
    Syntax module;
    expect(".version");
    const std::string version = next();
    module.version = std::atoi(version.c_str()) * 10 + version.back() - '0';
    expect(".target");
    if (!token_.starts_with("sm_")) refuse();
    module.sm = std::atoi(next().c_str() + 3);
    expect(".address_size");
    expect("64");
    while (!token_.empty()) {
      if (take(".visible") || take(".weak") || take(".extern")) continue;
      if (kSpaces.contains(token_)) {
        declare(module.variables);
      } else {
        function(module);
      }
    }
    return module;
  }

 private:
  void skip_blanks() {
    while (!text_.empty()) {
      size_t length = std::isspace(text_[0]) ? 1 : 0;
      if (text_.starts_with("//")) length = std::min(text_.find('\n'), text_.size());
      if (length == 0) return;
      line_ += text_[0] == '\n';
      text_.remove_prefix(length);
    }
  }

  /// Gives the current token, and moves on.
  std::string next() {
    if (token_.empty() && text_.empty()) refuse();
    skip_blanks();
    const auto is_in_word = [](char c) { return std::isalnum(c) || c == '_' || c == '$' || c == '%' || c == '.'; };
    size_t length = text_.empty() ? 0 : 1;
    if (length && (is_in_word(text_[0]) || text_[0] == '-')) {
      while (length < text_.size() && is_in_word(text_[length])) ++length;
    }
    std::string token(text_.substr(0, length));
    text_.remove_prefix(length);
    token_.swap(token);
    return token;
  }

  [[noreturn]] void refuse() const { fail(kInvalidPtx, "line ", line_, ": unexpected '", token_, "'"); }
  bool take(std::string_view token) { return token_ == token && (next(), true); }
  void expect(std::string_view token) {
    if (!take(token)) refuse();
  }
  uint64_t number() { return literal_bits(next(), {'u', 64}); }

  Type type() {
    const Type type = type_named(std::string_view(token_).substr(token_.starts_with('.')));
    if (!type.kind) refuse();
    next();
    return type;
  }

  std::vector<std::string> words_until(std::string_view end) {
    std::vector<std::string> words;
    for (; !take(end); take(",")) words.push_back(next());
    return words;
  }

  Variable variable() {
    if (!kSpaces.contains(token_)) refuse();
    Variable variable{.space = kSpaces.at(next())};
    if (take(".align")) variable.alignment = number();
    const Type element = type();
    variable.bytes = element.bits / 8;
    variable.alignment = std::max(variable.alignment, variable.bytes);
    if (take(".ptr")) {
      if (kSpaces.contains(token_)) next();
      if (take(".align")) number();
    }
    variable.name = next();
    for (; take("["); expect("]")) variable.bytes *= number();
    if (take("=")) {
      for (const std::string& word : take("{") ? words_until("}") : std::vector{next()}) {
        const uint64_t bits = literal_bits(word, element);
        for (int bit = 0; bit < element.bits; bit += 8) variable.initial.push_back(bits >> bit);
      }
    }
    return variable;
  }

  void declare(std::map<std::string, Variable>& variables) {
    const Variable declared = variable();
    if (Variable& kept = variables[declared.name]; declared.bytes >= kept.bytes) kept = declared;
    expect(";");
  }

  std::vector<Variable> parameters() {
    std::vector<Variable> list;
    if (!take("(")) return list;
    for (; !take(")"); take(",")) list.push_back(variable());
    return list;
  }

  std::vector<uint64_t> extents() {
    std::vector<uint64_t> list = {number(), 1, 1};
    for (int axis = 1; axis < 3 && take(","); ++axis) list[axis] = number();
    return list;
  }

  void function(Syntax& module) {
    Function function{.is_entry = take(".entry")};
    if (!function.is_entry) expect(".func");
    function.results = parameters();
    const std::string name = next();
    function.parameters = parameters();
    while (!take("{")) {
      if (take(";")) return;
      if (take(".maxntid")) {
        const auto most = extents();
        function.most_threads = most[0] * most[1] * most[2];
      } else if (take(".reqntid")) {
        function.required_threads = extents();
      } else if (take(".minnctapersm") || take(".maxnreg")) {
        number();
      } else {
        expect(".noreturn");
      }
    }
    scope(function);
    if (!module.functions.emplace(name, std::move(function)).second) fail(kInvalidPtx, name, " is defined twice");
  }

  void scope(Function& function) {
    while (!take("}")) {
      if (take("{")) {
        scope(function);
      } else if (take(".pragma")) {
        words_until(";");
      } else if (take(".reg")) {
        registers(function);
      } else if (kSpaces.contains(token_)) {
        declare(function.variables);
      } else {
        statement(function);
      }
    }
  }

  void registers(Function& function) {
    for (const int bits = type().bits; !take(";"); take(",")) {
      const std::string name = next();
      if (take("<")) {
        for (uint64_t i = number(); i-- > 0;) function.register_bits[name + std::to_string(i)] = bits;
        expect(">");
      } else {
        function.register_bits[name] = bits;
      }
    }
  }

  void statement(Function& function) {
    Statement statement{.line = line_};
    if (take("@")) {
      statement.is_guard_negated = take("!");
      statement.guard = next();
    }
    std::string word = next();
    if (!take(":")) {
      statement.opcode = std::move(word);
      for (; !take(";"); take(",")) statement.operands.push_back(operand());
    } else if (take(".branchtargets")) {
      function.branch_targets[word] = words_until(";");
      return;
    } else {
      statement.label = std::move(word);
    }
    function.body.push_back(std::move(statement));
  }

  Operand operand() {
    if (take("{")) return {.words = words_until("}"), .is_list = true};
    if (take("(")) return {.words = words_until(")"), .is_list = true};
    const bool is_address = take("[");
    Operand operand{.words = {next()}};
    if (take("+")) operand.offset = number();
    if (is_address) expect("]");
    return operand;
  }

  std::string_view text_;
  std::string token_ = " ";
  int line_ = 1;
};

}  // namespace

Type type_named(std::string_view word) {
  if (word == "pred") return {'p', 1};
  if (word == "f32" || word == "f64") return {'f', word == "f32" ? 32 : 64};
  if (word.empty() || (word[0] != 'b' && word[0] != 'u' && word[0] != 's')) return {};
  for (const int bits : {8, 16, 32, 64}) {
    if (word.substr(1) == std::to_string(bits)) return {word[0], bits};
  }
  return {};
}

uint64_t literal_bits(const std::string& text, Type type) {
  const char form = text.size() > 1 && text[0] == '0' ? std::tolower(text[1]) : 0;
  const bool is_float = form == 'f' || form == 'd';
  char* end = nullptr;
  const uint64_t bits = std::strtoull(text.c_str() + (is_float ? 2 : 0), &end, is_float ? 16 : 0);
  if (end == text.c_str() || (*end && std::string_view(end) != "U") || (type.kind == 'f' && !is_float))
    fail(kInvalidPtx, "'", text, "' is neither declared nor a literal of the right type");
  if (type.kind == 'p') return bits != 0;
  if (form == 'f' && type.bits == 64) return std::bit_cast<uint64_t, double>(std::bit_cast<float, uint32_t>(bits));
  if (form == 'd' && type.bits == 32) return std::bit_cast<uint32_t, float>(std::bit_cast<double>(bits));
  return bits;
}

Syntax parse(std::string_view text) { return Parser(text).module(); }

}  // namespace simulator
