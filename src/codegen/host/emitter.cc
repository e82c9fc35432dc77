#include "codegen/host/emitter.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "codegen/link/weights.h"
#include "codegen/machine.h"
#include "support/diagnostic.h"

namespace kiln::host {
namespace {

constexpr int kInstructionsPerFunction = 2000;
using Procedure = int64_t (*)(int64_t frame);

}  // namespace

struct Emitter::State {
  using Builder = llvm::IRBuilder<llvm::ConstantFolder, llvm::IRBuilderCallbackInserter>;

  /// The function being written.
  struct Cursor {
    llvm::BasicBlock* block = nullptr;
    Value frame = nullptr;
    int instructions = 0;
    /// The functions that the procedure is split into, up to this one.
    std::vector<llvm::Function*> parts;
  };

  llvm::Type* type_of(Width width) {
    if (width == Width::kVoid) return builder.getVoidTy();
    return width == Width::k32 ? builder.getInt32Ty() : width == Width::k64 ? word : address;
  }
  llvm::FunctionType* signature(const Prototype& prototype) {
    std::vector<llvm::Type*> parameters;
    parameters.reserve(prototype.parameters.size());
    for (const Width width : prototype.parameters) parameters.push_back(type_of(width));
    return llvm::FunctionType::get(type_of(prototype.result), parameters, false);
  }
  llvm::BasicBlock* new_block() { return llvm::BasicBlock::Create(context, "", builder.GetInsertBlock()->getParent()); }
  /// The global, or the place in one, whose address a value is; otherwise null.
  static llvm::Constant* place_of(Value value) {
    auto* cast = llvm::dyn_cast<llvm::ConstantExpr>(value);
    return cast != nullptr && cast->getOpcode() == llvm::Instruction::PtrToInt ? cast->getOperand(0) : nullptr;
  }
  llvm::Constant* address_of(llvm::Constant* global) const { return llvm::ConstantExpr::getPtrToInt(global, word); }
  Value pointer(Value address) { return builder.CreateIntToPtr(address, builder.getPtrTy()); }
  Value slot_pointer(Slot slot) { return builder.CreateConstGEP1_64(word, pointer(cursor.frame), slot); }

  llvm::Function* start_function(const Prototype& prototype = Prototype(Procedure{}), unsigned frame_argument = 0) {
    auto* function = llvm::Function::Create(signature(prototype), llvm::Function::InternalLinkage, "host", module);
    function->setDoesNotThrow();
    if (machine->getTargetTriple().isArch64Bit()) function->setUWTableKind(llvm::UWTableKind::Default);
    builder.SetInsertPoint(llvm::BasicBlock::Create(context, "", function));
    cursor.frame = builder.CreateZExt(function->getArg(frame_argument), word);
    cursor.instructions = 0;
    return function;
  }

  llvm::Function* declare(const std::string& name, const Prototype& prototype) {
    if (llvm::Function* known = module.getFunction(name)) return known;
    return llvm::Function::Create(signature(prototype), llvm::Function::ExternalLinkage, name, module);
  }

  llvm::GlobalVariable* define(llvm::Constant* contents, const std::string& name = {}) {
    const auto linkage = name.empty() ? llvm::GlobalValue::PrivateLinkage : llvm::GlobalValue::ExternalLinkage;
    auto* global = new llvm::GlobalVariable(module, contents->getType(), true, linkage, contents, name);
    if (!name.empty()) global->setVisibility(llvm::GlobalValue::HiddenVisibility);
    global->setAlignment(llvm::Align(sizeof(int64_t)));
    return global;
  }

  llvm::LLVMContext context;
  llvm::Module module{"host", context};
  std::unique_ptr<llvm::TargetMachine> machine;
  Cursor cursor;
  Builder builder{context, llvm::ConstantFolder(),
                  llvm::IRBuilderCallbackInserter([this](llvm::Instruction*) { ++cursor.instructions; })};
  llvm::IntegerType* word = builder.getInt64Ty();
  /// As wide as the target's pointers.
  llvm::IntegerType* address = nullptr;

  /// All data without pointers shares one global, which is much cheaper than one each.
  llvm::GlobalVariable* pool = nullptr;
  std::string pool_bytes;
  std::unordered_map<std::string, Value> texts;
  llvm::GlobalVariable* weights = nullptr;
};

Emitter::Emitter(const Target& target) : state_(std::make_unique<State>()) {
  State& s = *state_;
  // Without optimisation LLVM uses its fast instruction selector. The program spends its time in kernels.
  s.machine = make_baseline_machine(target, llvm::CodeGenOptLevel::None);
  set_machine(s.module, *s.machine);
  s.module.setPICLevel(llvm::PICLevel::BigPIC);
  s.pool = s.define(s.builder.getInt64(0));
  s.address = s.builder.getIntNTy(target.pointer_bits());
  s.weights = new llvm::GlobalVariable(s.module, s.word, true, llvm::GlobalValue::ExternalLinkage, nullptr,
                                       weight_symbol(target));
  s.weights->setVisibility(llvm::GlobalValue::HiddenVisibility);
}

Emitter::~Emitter() = default;

Value Emitter::number(int64_t value) { return llvm::ConstantInt::getSigned(state_->word, value); }

Value Emitter::function_address(const std::string& name) {
  return state_->address_of(state_->declare(name, Prototype(Procedure{})));
}

Value Emitter::text(const std::string& text) {
  Value& address = state_->texts[text];
  if (address == nullptr) address = raw_data(std::as_bytes(std::span(text.c_str(), text.size() + 1)));
  return address;
}

Value Emitter::raw_data(std::span<const std::byte> bytes) {
  std::string& pool = state_->pool_bytes;
  const size_t start = llvm::alignTo(pool.size(), sizeof(int64_t));
  pool.resize(start);
  pool.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return offset(state_->address_of(state_->pool), static_cast<int64_t>(start));
}

void Emitter::append_words(std::vector<Value>& words, std::span<const std::byte> fields,
                           const std::vector<std::pair<size_t, Value>>& addresses) {
  const size_t first = words.size();
  for (size_t at = 0; at < fields.size(); at += sizeof(int64_t)) {
    int64_t word = 0;
    std::memcpy(&word, &fields[at], sizeof word);
    words.push_back(number(word));
  }
  for (const auto& [at, address] : addresses) words[first + at / sizeof(int64_t)] = address;
}

Value Emitter::word_table(const std::vector<Value>& words, const std::string& name) {
  State& s = *state_;
  const unsigned bits = s.address->getBitWidth();
  std::vector<llvm::Constant*> parts;
  for (Value word : words) {
    llvm::Constant* place = State::place_of(word);
    const llvm::APInt number = place != nullptr ? llvm::APInt(64, 0) : llvm::cast<llvm::ConstantInt>(word)->getValue();
    for (unsigned low = 0; low < 64; low += bits) {
      parts.push_back(place != nullptr && low == 0 ? llvm::ConstantExpr::getPtrToInt(place, s.address)
                                                   : s.builder.getInt(number.extractBits(bits, low)));
    }
  }
  return s.address_of(s.define(llvm::ConstantArray::get(llvm::ArrayType::get(s.address, parts.size()), parts), name));
}

Value Emitter::pointer_table(const std::vector<Value>& addresses) {
  State& s = *state_;
  std::vector<llvm::Constant*> places(addresses.size());
  std::ranges::transform(addresses, places.begin(), State::place_of);
  return s.address_of(
      s.define(llvm::ConstantArray::get(llvm::ArrayType::get(s.builder.getPtrTy(), places.size()), places)));
}

int64_t Emitter::pointer_bytes() const { return state_->address->getBitWidth() / 8; }

Value Emitter::weights() { return state_->address_of(state_->weights); }

Value Emitter::procedure(const std::function<void()>& body) {
  State& s = *state_;
  s.cursor.block = s.builder.GetInsertBlock();
  State::Cursor outer = std::exchange(s.cursor, {});
  s.cursor.parts.push_back(s.start_function());
  body();
  s.builder.CreateRet(number(1));
  llvm::Function* whole = s.cursor.parts.front();
  if (s.cursor.parts.size() > 1) {
    whole = s.start_function();
    for (llvm::Function* part : s.cursor.parts) require(call_procedure(part));
    s.builder.CreateRet(number(1));
  }
  s.cursor = std::move(outer);
  if (s.cursor.block != nullptr) s.builder.SetInsertPoint(s.cursor.block);
  return whole;
}

void Emitter::split_point() {
  State& s = *state_;
  if (s.cursor.instructions < kInstructionsPerFunction) return;
  s.builder.CreateRet(number(1));
  s.cursor.parts.push_back(s.start_function());
}

Value Emitter::entry_point(const Prototype& prototype, const std::function<Value(const std::vector<Value>&)>& body) {
  llvm::Function* function = state_->start_function(prototype, 1);
  std::vector<Value> arguments;
  for (llvm::Argument& argument : function->args())
    arguments.push_back(state_->builder.CreateZExt(&argument, state_->word));
  Value result = body(arguments);
  state_->builder.CreateRet(state_->builder.CreateTrunc(result, function->getReturnType()));
  return state_->address_of(function);
}

Value Emitter::frame() { return state_->cursor.frame; }

Value Emitter::load(Slot slot) { return state_->builder.CreateLoad(state_->word, state_->slot_pointer(slot)); }

Value Emitter::load(const SlotSum& sum) {
  if (sum.first == runtime::kZeroSlot && sum.second == runtime::kZeroSlot) return number(sum.constant);
  Value value = load(sum.first);
  if (sum.second != runtime::kZeroSlot) value = apply(Arithmetic::kAdd, value, load(sum.second));
  return offset(value, sum.constant);
}

void Emitter::store(Slot slot, Value value) { state_->builder.CreateStore(value, state_->slot_pointer(slot)); }

Value Emitter::read(Value address, int bits, bool is_signed) {
  auto& builder = state_->builder;
  Value stored = builder.CreateLoad(builder.getIntNTy(std::max(bits, 8)), state_->pointer(address));
  return builder.CreateIntCast(builder.CreateTrunc(stored, builder.getIntNTy(bits)), state_->word, is_signed);
}

void Emitter::write(Value address, Value value) { state_->builder.CreateStore(value, state_->pointer(address)); }

Value Emitter::apply(Arithmetic operation, Value a, Value b) {
  using llvm::Instruction;
  constexpr Instruction::BinaryOps kOpcodes[] = {Instruction::Add, Instruction::Sub, Instruction::Mul,
                                                 Instruction::UDiv, Instruction::And};
  return state_->builder.CreateBinOp(kOpcodes[static_cast<size_t>(operation)], a, b);
}

Value Emitter::offset(Value address, int64_t bytes) {
  if (llvm::Constant* place = State::place_of(address))
    return state_->address_of(llvm::ConstantExpr::getGetElementPtr(
        state_->builder.getInt8Ty(), place, llvm::ConstantInt::getSigned(state_->address, bytes)));
  return bytes == 0 ? address : apply(Arithmetic::kAdd, address, number(bytes));
}

Value Emitter::compare(Comparison comparison, Value a, Value b) {
  using llvm::CmpInst;
  constexpr CmpInst::Predicate kPredicates[] = {CmpInst::ICMP_EQ, CmpInst::ICMP_NE, CmpInst::ICMP_SLT,
                                                CmpInst::ICMP_ULE};
  auto& builder = state_->builder;
  return builder.CreateZExt(builder.CreateICmp(kPredicates[static_cast<size_t>(comparison)], a, b), state_->word);
}

Value Emitter::select(Value condition, Value if_true, Value if_false) {
  return state_->builder.CreateSelect(state_->builder.CreateIsNotNull(condition), if_true, if_false);
}

Value Emitter::call(const std::string& function, const std::vector<Value>& arguments) {
  State& s = *state_;
  llvm::Function* callee = s.declare(function, prototype_of(function));
  std::vector<Value> narrowed;
  for (const auto& [argument, parameter] : llvm::zip_equal(arguments, callee->args()))
    narrowed.push_back(s.builder.CreateTrunc(argument, parameter.getType()));
  Value result = s.builder.CreateCall(callee, narrowed);
  return result->getType()->isVoidTy() ? nullptr : s.builder.CreateZExt(result, s.word);
}

Value Emitter::call_procedure(Value procedure) {
  return state_->builder.CreateCall(llvm::cast<llvm::Function>(procedure), {frame()});
}

void Emitter::branch(Value condition, const std::function<void()>& if_true, const std::function<void()>& if_false) {
  State& s = *state_;
  llvm::BasicBlock* taken = s.new_block();
  llvm::BasicBlock* other = s.new_block();
  llvm::BasicBlock* after = s.new_block();
  s.builder.CreateCondBr(s.builder.CreateIsNotNull(condition), taken, other);
  for (const auto& [block, body] : {std::pair(taken, &if_true), std::pair(other, &if_false)}) {
    s.builder.SetInsertPoint(block);
    if (*body) (*body)();
    s.builder.CreateBr(after);
  }
  s.builder.SetInsertPoint(after);
}

void Emitter::repeat(const std::function<Value()>& condition, const std::function<void()>& body) {
  State& s = *state_;
  llvm::BasicBlock* test = s.new_block();
  llvm::BasicBlock* trip = s.new_block();
  llvm::BasicBlock* after = s.new_block();
  s.builder.CreateBr(test);
  s.builder.SetInsertPoint(test);
  s.builder.CreateCondBr(s.builder.CreateIsNotNull(condition()), trip, after);
  s.builder.SetInsertPoint(trip);
  body();
  s.builder.CreateBr(test);
  s.builder.SetInsertPoint(after);
}

Value Emitter::require(Value value, const std::function<void()>& report) {
  State& s = *state_;
  llvm::BasicBlock* failed = s.new_block();
  llvm::BasicBlock* passed = s.new_block();
  s.builder.CreateCondBr(s.builder.CreateIsNotNull(value), passed, failed);
  s.builder.SetInsertPoint(failed);
  if (report) report();
  s.builder.CreateRet(number(0));
  s.builder.SetInsertPoint(passed);
  return value;
}

std::string Emitter::finish() {
  State& s = *state_;
  s.pool->replaceInitializer(llvm::ConstantDataArray::getString(s.context, s.pool_bytes));
  std::string problems;
  llvm::raw_string_ostream problem_stream(problems);
  if (llvm::verifyModule(s.module, &problem_stream)) throw InternalError("the host program is malformed: " + problems);

  return emit_object(*s.machine, s.module);
}

}  // namespace kiln::host
