#include "codegen/gpu/ptx_entry.h"

#include <llvm/IR/ConstantRange.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/PatternMatch.h>
#include <llvm/Support/NVPTXAddrSpace.h>

#include <limits>
#include <sstream>
#include <string>
#include <unordered_map>
#include <vector>

#include "codegen/gpu/ptx_math.h"
#include "support/diagnostic.h"

namespace kiln::gpu {
namespace {

namespace hi = Halide::Internal;
using llvm::Instruction;
using llvm::Value;
using Predicate = llvm::CmpInst::Predicate;

constexpr int kArrayAlignment = 16;

template <typename Node>
InternalError outside_contract(const Node& node) {
  std::ostringstream text;
  text << node;
  return InternalError("a GPU program may not hold " + text.str());
}

bool never_overflows(Halide::Type type) { return type.is_int() && type.bits() >= 32; }

class EntryWriter {
 public:
  explicit EntryWriter(llvm::Module& module) : module_(module), ir_(module.getContext()) {}

  void write(const Program& program, const Entry& entry) {
    declare(program, entry);
    ir_.SetInsertPoint(new_block("entry"));
    values_[kThread] = read_index(llvm::Intrinsic::nvvm_read_ptx_sreg_tid_x, entry.threads);
    values_[kBlock] = read_index(llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x, std::numeric_limits<int32_t>::max());
    for (const Array& array : entry.shared) {
      llvm::Type* type = type_of(array);
      auto* shared =
          new llvm::GlobalVariable(module_, type, false, llvm::GlobalValue::InternalLinkage,
                                   llvm::UndefValue::get(type), entry.name + "_shared_" + array.name, nullptr,
                                   llvm::GlobalValue::NotThreadLocal, llvm::NVPTXAS::ADDRESS_SPACE_SHARED);
      shared->setAlignment(llvm::Align(kArrayAlignment));
      memories_[array.name] = shared;
    }
    for (const Array& array : entry.local) {
      llvm::AllocaInst* local = ir_.CreateAlloca(type_of(array), nullptr, array.name);
      local->setAlignment(llvm::Align(kArrayAlignment));
      memories_[array.name] = local;
    }
    run(entry.body);
    ir_.CreateRetVoid();
  }

 private:
  void declare(const Program& program, const Entry& entry) {
    std::vector<llvm::Type*> parameters(program.buffers.size(), ir_.getPtrTy(llvm::NVPTXAS::ADDRESS_SPACE_GLOBAL));
    parameters.insert(parameters.end(), program.scalars.size(), ir_.getInt64Ty());
    function_ = llvm::Function::Create(llvm::FunctionType::get(ir_.getVoidTy(), parameters, false),
                                       llvm::Function::ExternalLinkage, entry.name, module_);
    ensure(function_->getName() == entry.name, "two entries of a GPU program have one name");
    function_->setCallingConv(llvm::CallingConv::PTX_Kernel);
    function_->setConvergent();
    function_->setDoesNotThrow();
    function_->addFnAttr("nvvm.maxntid", std::to_string(entry.threads));
    // Without this, ptxas picks a number of blocks to fit on a multiprocessor, and spills to reach it.
    function_->addFnAttr("nvvm.minctasm", "1");

    llvm::Argument* argument = function_->arg_begin();
    for (const Buffer& buffer : program.buffers) {
      argument->setName(buffer.name);
      argument->addAttr(llvm::Attribute::NoAlias);
      if (!buffer.is_written) argument->addAttr(llvm::Attribute::ReadOnly);
      const llvm::Align alignment(std::max(buffer.alignment, buffer.type.bytes()));
      argument->addAttr(llvm::Attribute::getWithAlignment(module_.getContext(), alignment));
      memories_[buffer.name] = argument++;
    }
    for (const std::string& scalar : program.scalars) {
      argument->setName(scalar);
      values_[scalar] = argument++;
    }
  }

  Value* read_index(llvm::Intrinsic::ID special_register, int64_t count) {
    llvm::CallInst* index = ir_.CreateIntrinsic(special_register, {});
    index->addRangeRetAttr(llvm::ConstantRange(llvm::APInt(32, 0), llvm::APInt(32, count)));
    return index;
  }

  llvm::BasicBlock* new_block(const llvm::Twine& name) {
    return llvm::BasicBlock::Create(module_.getContext(), name, function_);
  }

  llvm::Type* type_of(Halide::Type type) {
    if (!type.is_scalar()) throw outside_contract(type);
    if (type.is_int_or_uint()) return ir_.getIntNTy(type.bits());
    if (type == Halide::Float(32)) return ir_.getFloatTy();
    if (type == Halide::Float(64)) return ir_.getDoubleTy();
    throw outside_contract(type);
  }

  /// LLVM may widen a load to all the aligned bytes around it, so an array ends where such a load would.
  llvm::Type* type_of(const Array& array) {
    const uint64_t size = llvm::alignTo(std::max<int64_t>(array.size, 1), kArrayAlignment / array.type.bytes());
    return llvm::ArrayType::get(type_of(array.type), size);
  }

  static Value* find(const std::unordered_map<std::string, Value*>& known, const std::string& name) {
    const auto found = known.find(name);
    if (found == known.end()) throw InternalError("a GPU program does not define " + name);
    return found->second;
  }

  /// Names are unique in a program, so a definition need not be removed when its scope ends.
  void define(const std::string& name, const Halide::Expr& value) {
    Value* defined = evaluate(value);
    values_[name] = defined;
  }

  /// Constants are added to the pointer. In the index, LLVM may fold them into masks, and then not see neighbours.
  Value* address(const std::string& name, Halide::Type type, const Halide::Expr& index) {
    using namespace llvm::PatternMatch;
    Value* varying = evaluate(index);
    int64_t offset = 0;
    Value* rest = nullptr;
    for (llvm::ConstantInt* added = nullptr; match(varying, m_NSWAdd(m_Value(rest), m_ConstantInt(added)));
         varying = rest)
      offset += added->getSExtValue();
    Value* memory = find(memories_, name);
    varying = ir_.CreateSExt(varying, ir_.getInt64Ty());
    if (offset == 0) return ir_.CreateInBoundsGEP(type_of(type), memory, varying);
    // Without its constant, the index may lie outside the memory.
    return ir_.CreateGEP(type_of(type), ir_.CreateGEP(type_of(type), memory, varying), ir_.getInt64(offset));
  }

  /// An unrolled tile is a chain of thousands of statements, so only loops and branches recurse.
  void run(const hi::Stmt& body) {
    std::vector<hi::Stmt> pending{body};
    while (!pending.empty()) {
      const hi::Stmt next = std::move(pending.back());
      pending.pop_back();
      if (!next.defined()) continue;
      if (const auto* block = next.as<hi::Block>()) {
        pending.insert(pending.end(), {block->rest, block->first});
      } else if (const auto* let = next.as<hi::LetStmt>()) {
        define(let->name, let->value);
        pending.push_back(let->body);
      } else if (const auto* store = next.as<hi::Store>(); store != nullptr && hi::is_const_one(store->predicate)) {
        Value* stored = evaluate(store->value);
        ir_.CreateStore(stored, address(store->name, store->value.type(), store->index));
      } else if (const auto* loop = next.as<hi::For>()) {
        run_loop(*loop);
      } else if (const auto* branch = next.as<hi::IfThenElse>()) {
        run_branch(*branch);
      } else if (const auto* effect = next.as<hi::Evaluate>()) {
        evaluate(effect->value);
      } else {
        throw outside_contract(next);
      }
    }
  }

  void run_loop(const hi::For& loop) {
    Value* first = evaluate(loop.min);
    Value* extent = evaluate(loop.extent);
    Value* end = ir_.CreateNSWAdd(first, extent);
    llvm::BasicBlock* before = ir_.GetInsertBlock();
    llvm::BasicBlock* body = new_block("for_" + loop.name);
    llvm::BasicBlock* after = new_block("after_" + loop.name);
    ir_.CreateCondBr(ir_.CreateICmpSGT(extent, llvm::ConstantInt::get(extent->getType(), 0)), body, after);

    ir_.SetInsertPoint(body);
    llvm::PHINode* index = ir_.CreatePHI(first->getType(), 2, loop.name);
    index->addIncoming(first, before);
    values_[loop.name] = index;
    run(loop.body);
    Value* next = ir_.CreateNSWAdd(index, llvm::ConstantInt::get(index->getType(), 1));
    index->addIncoming(next, ir_.GetInsertBlock());
    ir_.CreateCondBr(ir_.CreateICmpSLT(next, end), body, after);
    continue_at(after);
  }

  void run_branch(const hi::IfThenElse& branch) {
    llvm::BasicBlock* then = new_block("then");
    llvm::BasicBlock* otherwise = new_block("else");
    llvm::BasicBlock* after = new_block("after_if");
    ir_.CreateCondBr(evaluate(branch.condition), then, otherwise);
    for (const auto& [block, body] : {std::pair(then, branch.then_case), std::pair(otherwise, branch.else_case)}) {
      continue_at(block);
      run(body);
      ir_.CreateBr(after);
    }
    continue_at(after);
  }

  /// Keeps blocks in the program's order.
  void continue_at(llvm::BasicBlock* block) {
    block->moveAfter(ir_.GetInsertBlock());
    ir_.SetInsertPoint(block);
  }

  /// Evaluates left, then right. C++ leaves the order of a call's arguments open, and the PTX must be reproducible.
  template <typename Node>
  std::pair<Value*, Value*> operands(const Node& node) {
    Value* left = evaluate(node.a);
    return {left, evaluate(node.b)};
  }

  template <typename Node>
  Value* arithmetic(const Node& node, Instruction::BinaryOps of_integers, Instruction::BinaryOps of_floats) {
    const auto [left, right] = operands(node);
    Value* result = ir_.CreateBinOp(node.type.is_float() ? of_floats : of_integers, left, right);
    if (auto* instruction = llvm::dyn_cast<Instruction>(result)) {
      if (node.type.is_float()) instruction->setHasAllowContract(true);
      if (never_overflows(node.type)) instruction->setHasNoSignedWrap();
    }
    return result;
  }

  template <typename Node>
  Value* compare(const Node& node, Predicate of_signed, Predicate of_unsigned, Predicate of_floats) {
    const auto [left, right] = operands(node);
    const Halide::Type type = node.a.type();
    return ir_.CreateCmp(type.is_float() ? of_floats : type.is_int() ? of_signed : of_unsigned, left, right);
  }

  Value* convert(const hi::Cast& cast) {
    const Halide::Type from = cast.value.type();
    llvm::Type* to = type_of(cast.type);
    Value* value = evaluate(cast.value);
    value = ir_.CreateCast(llvm::CastInst::getCastOpcode(value, from.is_int(), to, cast.type.is_int()), value, to);
    // Out of range the result would be poison, which even a clamp would not make safe as an index.
    return from.is_float() && !cast.type.is_float() ? ir_.CreateFreeze(value) : value;
  }

  Value* call(const hi::Call& node) {
    if (node.name == kBarrier)
      return ir_.CreateIntrinsic(llvm::Intrinsic::nvvm_barrier_cta_sync_aligned_all, {ir_.getInt32(0)});
    if (node.name == kNegativeZero) {
      // Makes -0.0 from the grid's height, which is always 1. Not even the driver's compiler knows that, so it stays.
      Value* one = ir_.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_nctaid_y, {});
      return ir_.CreateBitCast(ir_.CreateShl(one, 31), ir_.getFloatTy());
    }
    llvm::SmallVector<Value*, 2> arguments;
    for (const Halide::Expr& argument : node.args) arguments.push_back(evaluate(argument));
    if (node.call_type == hi::Call::PureExtern) return call_math(ir_, node.name, arguments);
    if (node.is_intrinsic(hi::Call::bitwise_not)) return ir_.CreateNot(arguments[0]);

    struct Operation {
      hi::Call::IntrinsicOp intrinsic;
      Instruction::BinaryOps of_signed, of_unsigned;
    };
    static constexpr Operation kOperations[] = {{hi::Call::div_round_to_zero, Instruction::SDiv, Instruction::UDiv},
                                                {hi::Call::mod_round_to_zero, Instruction::SRem, Instruction::URem},
                                                {hi::Call::shift_left, Instruction::Shl, Instruction::Shl},
                                                {hi::Call::shift_right, Instruction::AShr, Instruction::LShr},
                                                {hi::Call::bitwise_and, Instruction::And, Instruction::And},
                                                {hi::Call::bitwise_or, Instruction::Or, Instruction::Or},
                                                {hi::Call::bitwise_xor, Instruction::Xor, Instruction::Xor}};
    for (const Operation& operation : kOperations) {
      if (!node.is_intrinsic(operation.intrinsic)) continue;
      return ir_.CreateBinOp(node.type.is_int() ? operation.of_signed : operation.of_unsigned, arguments[0],
                             arguments[1]);
    }
    throw outside_contract(Halide::Expr(&node));
  }

  Value* evaluate(Halide::Expr expr) {
    while (const auto* let = expr.as<hi::Let>()) {
      define(let->name, let->value);
      expr = Halide::Expr(let->body);
    }
    llvm::Type* type = type_of(expr.type());
    if (const auto* node = expr.as<hi::IntImm>()) return llvm::ConstantInt::getSigned(type, node->value);
    if (const auto* node = expr.as<hi::UIntImm>()) return llvm::ConstantInt::get(type, node->value);
    if (const auto* node = expr.as<hi::FloatImm>()) return llvm::ConstantFP::get(type, node->value);
    if (const auto* node = expr.as<hi::Variable>()) return find(values_, node->name);
    if (const auto* node = expr.as<hi::Cast>()) return convert(*node);
    if (const auto* node = expr.as<hi::Reinterpret>()) return ir_.CreateBitCast(evaluate(node->value), type);
    if (const auto* node = expr.as<hi::Add>()) return arithmetic(*node, Instruction::Add, Instruction::FAdd);
    if (const auto* node = expr.as<hi::Sub>()) return arithmetic(*node, Instruction::Sub, Instruction::FSub);
    if (const auto* node = expr.as<hi::Mul>()) return arithmetic(*node, Instruction::Mul, Instruction::FMul);
    if (const auto* node = expr.as<hi::Div>(); node != nullptr && node->type.is_float()) {
      const auto [left, right] = operands(*node);
      return ir_.CreateFDiv(left, right);
    }
    using enum Predicate;
    if (const auto* node = expr.as<hi::EQ>()) return compare(*node, ICMP_EQ, ICMP_EQ, FCMP_OEQ);
    if (const auto* node = expr.as<hi::NE>()) return compare(*node, ICMP_NE, ICMP_NE, FCMP_UNE);
    if (const auto* node = expr.as<hi::LT>()) return compare(*node, ICMP_SLT, ICMP_ULT, FCMP_OLT);
    if (const auto* node = expr.as<hi::LE>()) return compare(*node, ICMP_SLE, ICMP_ULE, FCMP_OLE);
    if (const auto* node = expr.as<hi::And>()) {
      const auto [left, right] = operands(*node);
      return ir_.CreateAnd(left, right);
    }
    if (const auto* node = expr.as<hi::Or>()) {
      const auto [left, right] = operands(*node);
      return ir_.CreateOr(left, right);
    }
    if (const auto* node = expr.as<hi::Not>()) return ir_.CreateNot(evaluate(node->a));
    if (const auto* node = expr.as<hi::Select>()) {
      Value* condition = evaluate(node->condition);
      Value* chosen = evaluate(node->true_value);
      return ir_.CreateSelect(condition, chosen, evaluate(node->false_value));
    }
    if (const auto* node = expr.as<hi::Load>(); node != nullptr && hi::is_const_one(node->predicate))
      return ir_.CreateLoad(type, address(node->name, node->type, node->index));
    if (const auto* node = expr.as<hi::Call>()) return call(*node);
    throw outside_contract(expr);
  }

  llvm::Module& module_;
  llvm::IRBuilder<> ir_;
  llvm::Function* function_ = nullptr;
  std::unordered_map<std::string, Value*> values_, memories_;
};

}  // namespace

void add_ptx_entry(llvm::Module& module, const Program& program, const Entry& entry) {
  EntryWriter(module).write(program, entry);
}

}  // namespace kiln::gpu
