#include "codegen/armv7/denormals.h"

#include <llvm/ADT/PostOrderIterator.h>
#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/CFG.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/IntrinsicsARM.h>
#include <llvm/IR/PatternMatch.h>

#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

namespace kiln {
namespace {

using llvm::Instruction;
using llvm::Value;
using Instructions = llvm::SmallPtrSet<const Value*, 32>;

/// A number of this size is not changed by adding a denormal, and no sum with it is one.
constexpr float kSwallowing = 0x1p-100F;

bool is_float_vector(const Value* value) {
  return value->getType()->isVectorTy() && value->getType()->getScalarType()->isFloatTy();
}

unsigned lanes_of(const Value* value) { return llvm::cast<llvm::FixedVectorType>(value->getType())->getNumElements(); }

std::optional<float> constant_magnitude(Value* value) {
  const llvm::APFloat* constant = nullptr;
  if (!llvm::PatternMatch::match(value, llvm::PatternMatch::m_APFloatAllowPoison(constant))) return std::nullopt;
  return std::abs(constant->convertToFloat());
}

bool swallows_denormals(Value* value) { return constant_magnitude(value) >= kSwallowing; }

bool is_addition(const Instruction& instruction) {
  return instruction.getOpcode() == Instruction::FAdd || instruction.getOpcode() == Instruction::FSub;
}

bool only_moves_lanes(const Value* value) {
  return llvm::isa<llvm::ShuffleVectorInst, llvm::InsertElementInst, llvm::UnaryOperator>(value);
}

Value* lane_by_lane(llvm::IRBuilder<>& ir, Instruction::BinaryOps operation, Value* a, Value* b) {
  Value* result = llvm::PoisonValue::get(a->getType());
  for (unsigned lane = 0; lane < lanes_of(a); ++lane) {
    Value *first = ir.CreateExtractElement(a, lane), *second = ir.CreateExtractElement(b, lane);
    result = ir.CreateInsertElement(result, ir.CreateBinOp(operation, first, second), lane);
  }
  return result;
}

/// Integers that are ordered as the floats are, unless those are NaN.
Value* ranks(llvm::IRBuilder<>& ir, Value* floats) {
  llvm::Type* type = floats->getType()->getWithNewType(ir.getInt32Ty());
  Value* bits = ir.CreateBitCast(floats, type);
  Value* sign = llvm::ConstantInt::getSigned(type, INT32_MIN);
  return ir.CreateSelect(ir.CreateIsNeg(bits), ir.CreateSub(sign, bits), bits);
}

Value* exact_comparison(llvm::IRBuilder<>& ir, llvm::FCmpInst& comparison) {
  using Compare = llvm::CmpInst;
  static constexpr std::pair<Compare::Predicate, Compare::Predicate> kOnIntegers[] = {
      {Compare::FCMP_OEQ, Compare::ICMP_EQ},  {Compare::FCMP_ONE, Compare::ICMP_NE},
      {Compare::FCMP_OLT, Compare::ICMP_SLT}, {Compare::FCMP_OLE, Compare::ICMP_SLE},
      {Compare::FCMP_OGT, Compare::ICMP_SGT}, {Compare::FCMP_OGE, Compare::ICMP_SGE}};
  Value *a = comparison.getOperand(0), *b = comparison.getOperand(1);
  if (swallows_denormals(a) || swallows_denormals(b)) return nullptr;
  for (const auto& [on_floats, on_integers] : kOnIntegers) {
    if (on_floats != comparison.getOrderedPredicate()) continue;
    Value *first = ranks(ir, a), *second = ranks(ir, b);
    Value* holds = ir.CreateICmp(on_integers, first, second);
    Value* are_numbers = ir.CreateFCmpORD(a, b);
    return comparison.getPredicate() == on_floats ? ir.CreateAnd(holds, are_numbers)
                                                  : ir.CreateOr(holds, ir.CreateNot(are_numbers));
  }
  return nullptr;
}

/// NEON's own maximum or minimum is right unless it is 0.
Value* exact_extreme(llvm::IRBuilder<>& ir, llvm::Intrinsic::ID kind, Value* a, Value* b) {
  Value* flushed = ir.CreateIntrinsic(kind, {a->getType()}, {a, b});
  Value *first = ranks(ir, a), *second = ranks(ir, b);
  if (kind == llvm::Intrinsic::arm_neon_vmins) std::swap(first, second);
  Value* chosen = ir.CreateSelect(ir.CreateICmpSGT(first, second), a, b);
  return ir.CreateSelect(ir.CreateFCmpOEQ(flushed, llvm::Constant::getNullValue(a->getType())), chosen, flushed);
}

Value* without_flushing_intrinsic(llvm::IRBuilder<>& ir, llvm::IntrinsicInst& call) {
  using namespace llvm::Intrinsic;
  const ID kind = call.getIntrinsicID();
  if (kind == arm_neon_vmaxs || kind == arm_neon_vmins)
    return exact_extreme(ir, kind, call.getArgOperand(0), call.getArgOperand(1));
  if (!llvm::is_contained({arm_neon_vpadd, arm_neon_vpmaxs, arm_neon_vpmins}, kind)) return nullptr;
  const auto every_other = [&](unsigned first) {
    return ir.CreateShuffleVector(call.getArgOperand(0), call.getArgOperand(1),
                                  llvm::createStrideMask(first, 2, lanes_of(&call)));
  };
  Value *even = every_other(0), *odd = every_other(1);
  if (kind == arm_neon_vpadd) return lane_by_lane(ir, Instruction::FAdd, even, odd);
  return exact_extreme(ir, kind == arm_neon_vpmaxs ? arm_neon_vmaxs : arm_neon_vmins, even, odd);
}

/// Whether this comes after a sum of products: it is the work of an activation, or of a later node.
bool ends_a_sum(Instruction& instruction) {
  if (auto* choice = llvm::dyn_cast<llvm::SelectInst>(&instruction))
    return llvm::isa<llvm::FCmpInst>(choice->getCondition());
  const auto is_tiny = [](Value* operand) {
    const float magnitude = constant_magnitude(operand).value_or(0);
    return magnitude > 0 && magnitude < kSwallowing;
  };
  return instruction.getOpcode() == Instruction::FDiv || llvm::isa<llvm::FPTruncInst>(instruction) ||
         (llvm::isa<llvm::CallInst>(instruction) && !llvm::isa<llvm::IntrinsicInst>(instruction)) ||
         (is_addition(instruction) && llvm::any_of(instruction.operands(), is_tiny));
}

Instructions that_may_flush(llvm::Function& function, bool sums_products) {
  std::vector<Instruction*> in_order;
  for (llvm::BasicBlock* block : llvm::ReversePostOrderTraversal(&function))
    llvm::append_range(in_order, llvm::make_pointer_range(*block));

  Instructions after_sums, flushing;
  for (Instruction* instruction : in_order) {
    if (!instruction->getType()->getScalarType()->isFloatTy()) continue;
    const auto is_after = [&](Value* operand) { return after_sums.contains(operand); };
    const bool passes_on = is_addition(*instruction) || only_moves_lanes(instruction);
    if (ends_a_sum(*instruction) || (passes_on && llvm::any_of(instruction->operands(), is_after)))
      after_sums.insert(instruction);
    if (is_addition(*instruction) &&
        ((sums_products && !is_after(instruction)) || llvm::any_of(instruction->operands(), swallows_denormals)))
      flushing.insert(instruction);
  }
  for (Instruction* instruction : llvm::reverse(in_order)) {
    if ((instruction->getOpcode() == Instruction::FMul || only_moves_lanes(instruction)) &&
        llvm::all_of(instruction->users(), [&](const Value* user) { return flushing.contains(user); }))
      flushing.insert(instruction);
  }
  return flushing;
}

/// Puts what `replacement` gives, unless that is null, in the place of each instruction of a kind on float32 vectors.
template <typename Kind, typename Replacement>
void replace_each(llvm::Function& function, const Replacement& replacement) {
  for (Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
    auto* found = llvm::dyn_cast<Kind>(&instruction);
    if (found == nullptr || !is_float_vector(found->getOperand(0))) continue;
    llvm::IRBuilder<> ir(found);
    if (Value* exact = replacement(ir, *found)) {
      found->replaceAllUsesWith(exact);
      found->eraseFromParent();
    }
  }
}

}  // namespace

void keep_denormals(llvm::Function& function, bool sums_products) {
  const Instructions flushing = that_may_flush(function, sums_products);
  replace_each<llvm::BinaryOperator>(function, [&](llvm::IRBuilder<>& ir, llvm::BinaryOperator& operation) {
    Value *a = operation.getOperand(0), *b = operation.getOperand(1);
    return flushing.contains(&operation) ? nullptr : lane_by_lane(ir, operation.getOpcode(), a, b);
  });
  replace_each<llvm::FCmpInst>(function, exact_comparison);
  replace_each<llvm::IntrinsicInst>(function, without_flushing_intrinsic);
}

}  // namespace kiln
