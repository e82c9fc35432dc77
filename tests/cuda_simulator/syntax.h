#pragma once
// A module of PTX as it is written.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace simulator {

enum class Space { kGeneric, kGlobal, kShared, kLocal, kConst, kParam };

struct Type {
  /// 'b', 'u', 's', 'f', or 'p' for a predicate. 0 if the word names no type.
  char kind = 0;
  int bits = 0;
};
Type type_named(std::string_view word);

/// The bits of a literal, as an operand of that type.
uint64_t literal_bits(const std::string& text, Type type);

struct Variable {
  std::string name;
  Space space = Space::kGlobal;
  uint64_t bytes = 0, alignment = 1;
  std::vector<uint8_t> initial;
};

struct Operand {
  /// Registers, variables, labels or literals: one, or those in braces or parentheses.
  std::vector<std::string> words;
  int64_t offset = 0;
  bool is_list = false;
};

struct Statement {
  int line = 0;
  /// If there is one, nothing else is.
  std::string label;
  std::string guard;
  bool is_guard_negated = false;
  std::string opcode;
  std::vector<Operand> operands;
};

struct Function {
  bool is_entry = false;
  std::vector<Variable> results, parameters;
  /// Those of inner scopes too. Any that share a name share their storage.
  std::map<std::string, Variable> variables;
  std::map<std::string, int> register_bits;
  std::map<std::string, std::vector<std::string>> branch_targets;
  std::vector<Statement> body;
  /// From .maxntid and .reqntid.
  uint64_t most_threads = 1024;
  std::vector<uint64_t> required_threads;
};

struct Syntax {
  /// Ten times the major number, plus the minor.
  int version = 0, sm = 0;
  std::map<std::string, Variable> variables;
  std::map<std::string, Function> functions;
};

Syntax parse(std::string_view text);

}  // namespace simulator
