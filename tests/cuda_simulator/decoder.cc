#include "decoder.h"

#include <algorithm>

namespace simulator {
namespace {

/// No label of PTX is spelt so.
const std::string kEndOfFunction = "(end)";

}  // namespace

bool Decoder::take(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  return found != modifiers_.end() && (modifiers_.erase(found), true);
}

Type Decoder::take_type() {
  const auto found = std::ranges::find_if(modifiers_, [](const std::string& word) { return type_named(word).kind; });
  if (found == modifiers_.end()) refuse();
  const Type type = type_named(*found);
  modifiers_.erase(found);
  return type;
}

Space Decoder::take_space() {
  if (take("global")) return Space::kGlobal;
  if (take("shared")) return Space::kShared;
  if (take("local")) return Space::kLocal;
  if (take("const")) return Space::kConst;
  return take("param") ? Space::kParam : Space::kGeneric;
}

const Operand& Decoder::operand(size_t index) const {
  if (index >= statement_->operands.size()) refuse();
  return statement_->operands[index];
}

void Decoder::refuse() const { fail(kInvalidPtx, "unknown instruction ", statement_->opcode); }

Slot Decoder::literal(uint64_t bits) {
  const auto [entry, is_new] = kernel_.literals.emplace(bits, kernel_.slot_count);
  kernel_.slot_count += is_new;
  return entry->second;
}

int64_t Decoder::find_variable(const std::string& word) {
  if (frame_->parameters.contains(word)) return frame_->parameters.at(word);
  const auto& scope = frame_->function.variables.contains(word) ? frame_->function.variables : module_.variables;
  if (!scope.contains(word)) return -1;
  const auto [entry, is_new] = variables_.emplace(&scope.at(word), kernel_.variables.size());
  if (is_new) {
    Variable& variable = kernel_.variables.emplace_back(scope.at(word));
    // Each thread has its own arguments for a call.
    if (variable.space == Space::kParam) variable.space = Space::kLocal;
  }
  return entry->second;
}

Space Decoder::space_of(const std::string& word) {
  const int64_t index = find_variable(word);
  return index < 0 ? Space::kGeneric : kernel_.variables[index].space;
}

int Decoder::register_bits(const std::string& word) const {
  const auto found = frame_->function.register_bits.find(word);
  return found == frame_->function.register_bits.end() ? 0 : found->second;
}

Slot Decoder::slot(const std::string& word, Type type) {
  const auto& declared = frame_->function.register_bits;
  if (const auto found = declared.find(word); found != declared.end()) {
    if (found->second < type.bits) fail(kInvalidPtx, word, " is too narrow for ", statement_->opcode);
    const auto [entry, is_new] = registers_.emplace(&found->second, kernel_.slot_count);
    kernel_.slot_count += is_new;
    return entry->second;
  }
  if (word == "_") return scratch(0);
  if (!type.kind) fail(kInvalidPtx, "'", word, "' is not a declared register");
  Slot special = 0;
  for (const std::string name : {"%tid.", "%ntid.", "%ctaid.", "%nctaid."}) {
    for (const char axis : {'x', 'y', 'z'}) {
      if (word[0] == '%' && word == name + axis) return special;
      ++special;
    }
  }
  const int64_t index = find_variable(word);
  return literal(index < 0 ? literal_bits(word, type) : variable_address(index));
}

Slot Decoder::slot(size_t index, Type type) {
  if (operand(index).is_list || operand(index).offset) refuse();
  return slot(operand(index).words[0], type);
}

void Decoder::extend(const std::string& word, Type type) {
  if (type.bits == 64 || register_bits(word) != 64) return;
  const Slot wide = slot(word, {});
  if (type.kind == 's') return compute(wide, [](int32_t a) -> int64_t { return a; }, wide);
  compute(wide, [](uint32_t a) -> uint64_t { return a; }, wide);
}

void Decoder::emit(Instruction instruction) {
  instruction.line = statement_ ? statement_->line : 0;
  kernel_.code.push_back(instruction);
}

void Decoder::jump(Flow flow, const std::string& label, Slot predicate) {
  frame_->jumps.emplace_back(kernel_.code.size(), label);
  emit({.slots = {predicate}, .flow = flow});
}

void Decoder::decode_call() {
  const bool has_results = operand(0).is_list;
  const std::string& name = operand(has_results).words.at(0);
  if (!module_.functions.contains(name)) fail(kInvalidPtx, "unresolved function ", name);
  Frame callee{module_.functions.at(name), frame_};
  for (const Frame* frame = frame_; frame; frame = frame->caller) {
    if (&frame->function == &callee.function) fail(kInvalidPtx, "the simulator cannot run the recursion of ", name);
  }
  const auto bind = [&](const std::vector<Variable>& parameters, size_t index) {
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (operand(index).words.size() != parameters.size() || find_variable(operand(index).words[i]) < 0) refuse();
      callee.parameters[parameters[i].name] = find_variable(operand(index).words[i]);
    }
  };
  bind(callee.function.results, 0);
  bind(callee.function.parameters, has_results + 1);
  if (!modifiers_.empty()) refuse();
  decode_body(callee);
}

bool Decoder::decode_control() {
  if (name_ == "bra" || name_ == "brx" || name_ == "call" || name_ == "ret") take("uni");
  if (name_ == "bra") {
    jump(Flow::kJump, operand(0).words.at(0));
  } else if (name_ == "brx" && take("idx") && frame_->function.branch_targets.contains(operand(1).words.at(0))) {
    uint32_t index = 0;
    for (const std::string& label : frame_->function.branch_targets.at(operand(1).words[0])) {
      compute(scratch(0), [](uint32_t a, uint32_t b) { return a == b; }, slot(0, {'u', 32}), literal(index++));
      jump(Flow::kJumpIf, label, scratch(0));
    }
    emit({.flow = Flow::kTrap});
  } else if (name_ == "call") {
    decode_call();
  } else if (name_ == "ret") {
    jump(Flow::kJump, kEndOfFunction);
  } else if (name_ == "exit" || name_ == "trap") {
    emit({.flow = name_ == "exit" ? Flow::kExit : Flow::kTrap});
  } else if ((name_ == "bar" || name_ == "barrier") && take("sync") && statement_->operands.size() == 1) {
    take("aligned");
    emit({.flow = Flow::kBarrier});
  } else {
    return false;
  }
  return true;
}

void Decoder::decode_statement(const Statement& statement) {
  statement_ = &statement;
  std::istringstream parts(statement.opcode);
  std::getline(parts, name_, '.');
  modifiers_.clear();
  for (std::string part; std::getline(parts, part, '.');) modifiers_.push_back(part);

  const size_t skip = kernel_.code.size();
  if (!statement.guard.empty())
    emit(
        {.slots = {slot(statement.guard, {})}, .flow = statement.is_guard_negated ? Flow::kJumpIf : Flow::kJumpUnless});
  if (!decode_control()) {
    const Type type = take_type();
    const auto arithmetic = type.kind == 'f' ? decode_float : decode_integer;
    if (!decode_access(*this, type) && !decode_move(*this, type) && !arithmetic(*this, type)) refuse();
  }
  if (!modifiers_.empty()) refuse();
  if (!statement.guard.empty()) kernel_.code[skip].offset = kernel_.code.size();
}

void Decoder::decode_body(Frame& frame) {
  Frame* const caller = std::exchange(frame_, &frame);
  for (const Statement& statement : frame.function.body) {
    if (statement.label.empty()) {
      decode_statement(statement);
    } else {
      frame.labels[statement.label] = kernel_.code.size();
    }
  }
  frame.labels[kEndOfFunction] = kernel_.code.size();
  for (const auto& [position, label] : frame.jumps) {
    if (!frame.labels.contains(label)) fail(kInvalidPtx, "no label is named ", label);
    kernel_.code[position].offset = frame.labels.at(label);
  }
  frame_ = caller;
}

void Decoder::decode_entry() {
  Frame frame{module_.functions.at(kernel_.name)};
  kernel_.most_threads = frame.function.most_threads;
  kernel_.required_threads = frame.function.required_threads;
  kernel_.slot_count = scratch(kCarry) + 1;
  kernel_.variables = frame.function.parameters;
  for (const Variable& parameter : frame.function.parameters)
    frame.parameters[parameter.name] = kernel_.parameter_count++;
  try {
    decode_body(frame);
  } catch (const Failure& failure) {
    fail(failure.status, "kernel ", kernel_.name, ", line ", statement_->line, ": ", failure.what());
  }
  emit({.flow = Flow::kExit});
}

Kernel decode(const Syntax& module, const std::string& entry) {
  Kernel kernel{entry};
  Decoder(module, kernel).decode_entry();
  const auto limit = [&](Space space, const char* name, uint64_t most) {
    uint64_t bytes = 0;
    for (const Variable& variable : kernel.variables) {
      if (variable.space == space) bytes += -bytes % variable.alignment + variable.bytes;
    }
    if (bytes > most) fail(kInvalidPtx, "kernel ", entry, " has ", bytes, " bytes of ", name, ", over ", most);
  };
  limit(Space::kShared, "shared memory", 48 << 10);
  limit(Space::kConst, "constants", 64 << 10);
  limit(Space::kLocal, "local memory", 512 << 10);
  limit(Space::kParam, "parameters", module.version < 81 ? 4096 : 32764);
  return kernel;
}

}  // namespace simulator
