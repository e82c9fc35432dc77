#include "codegen/scalar_addresses.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/Transforms/Utils/Local.h>

#include <vector>

namespace kiln {
namespace {

/// Gives one lane of an integer vector as scalar arithmetic, placed where the vector's is, so outside the same loops.
class Lanes {
 public:
  llvm::Value* get(llvm::Value* vector, unsigned lane, int depth = 0) {
    if (llvm::Value* known = known_.lookup({vector, lane})) return known;
    llvm::Value* scalar = make(vector, lane, depth + 1);
    return known_[{vector, lane}] = scalar;
  }

 private:
  static constexpr int kDeepest = 32;

  llvm::Value* make(llvm::Value* vector, unsigned lane, int depth) {
    if (auto* constant = llvm::dyn_cast<llvm::Constant>(vector)) return constant->getAggregateElement(lane);
    auto* instruction = llvm::dyn_cast<llvm::Instruction>(vector);
    if (instruction == nullptr) return nullptr;
    if (llvm::Value* scalar = depth < kDeepest ? split(*instruction, lane, depth) : nullptr) return scalar;
    const auto after = instruction->getInsertionPointAfterDef();
    if (!after) return nullptr;
    return llvm::IRBuilder<>(instruction->getParent(), *after).CreateExtractElement(vector, lane);
  }

  llvm::Value* split(llvm::Instruction& instruction, unsigned lane, int depth) {
    const auto operand = [&](unsigned index, unsigned at) { return get(instruction.getOperand(index), at, depth); };
    if (auto* insert = llvm::dyn_cast<llvm::InsertElementInst>(&instruction)) {
      const auto* position = llvm::dyn_cast<llvm::ConstantInt>(insert->getOperand(2));
      if (position == nullptr) return nullptr;
      return position->equalsInt(lane) ? insert->getOperand(1) : operand(0, lane);
    }
    if (auto* shuffle = llvm::dyn_cast<llvm::ShuffleVectorInst>(&instruction)) {
      const int source = shuffle->getMaskValue(lane);
      const unsigned count = llvm::cast<llvm::FixedVectorType>(shuffle->getOperand(0)->getType())->getNumElements();
      return source < 0 ? nullptr : operand(source / count, source % count);
    }
    if (!llvm::isa<llvm::BinaryOperator, llvm::SExtInst, llvm::ZExtInst, llvm::TruncInst>(instruction)) return nullptr;
    std::vector<llvm::Value*> operands;
    for (unsigned i = 0; i < instruction.getNumOperands(); ++i) {
      if (operands.emplace_back(operand(i, lane)) == nullptr) return nullptr;
    }
    llvm::Instruction* scalar = instruction.clone();
    scalar->mutateType(instruction.getType()->getScalarType());
    for (unsigned i = 0; i < operands.size(); ++i) scalar->setOperand(i, operands[i]);
    scalar->insertBefore(instruction.getIterator());
    return scalar;
  }

  llvm::DenseMap<std::pair<llvm::Value*, unsigned>, llvm::WeakTrackingVH> known_;
};

/// A true gather has a lane for each element of a data vector, and is better left as it is.
bool feeds_broadcast(const llvm::Value& value, int steps = 5) {
  if (const auto* shuffle = llvm::dyn_cast<llvm::ShuffleVectorInst>(&value))
    return llvm::all_of(shuffle->getShuffleMask(), [](int lane) { return lane == 0; });
  return steps > 0 &&
         llvm::any_of(value.users(), [&](const llvm::User* user) { return feeds_broadcast(*user, steps - 1); });
}

}  // namespace

void keep_addresses_scalar(llvm::Function& function) {
  std::vector<llvm::ExtractElementInst*> addresses;
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    auto* extract = llvm::dyn_cast<llvm::ExtractElementInst>(&instruction);
    if (extract == nullptr || !extract->getType()->isIntegerTy() ||
        !llvm::isa<llvm::ConstantInt>(extract->getIndexOperand()))
      continue;
    if (feeds_broadcast(*extract)) addresses.push_back(extract);
  }
  Lanes lanes;
  llvm::SmallVector<llvm::WeakTrackingVH> replaced;
  for (llvm::ExtractElementInst* address : addresses) {
    const auto lane = llvm::cast<llvm::ConstantInt>(address->getIndexOperand())->getZExtValue();
    if (llvm::Value* scalar = lanes.get(address->getVectorOperand(), lane)) {
      address->replaceAllUsesWith(scalar);
      replaced.emplace_back(address);
    }
  }
  llvm::RecursivelyDeleteTriviallyDeadInstructionsPermissive(replaced);
}

}  // namespace kiln
