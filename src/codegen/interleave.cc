#include "codegen/interleave.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/SmallPtrSet.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/Function.h>
#include <llvm/IR/Instructions.h>

#include <algorithm>
#include <vector>

namespace kiln {
namespace {

/// A chain of dependent instructions is interleaved from this length on. The CPU overlaps shorter ones by itself.
constexpr int kLongChain = 10;
/// Chains interleaved at a time. More would spill registers, and measure slower.
constexpr size_t kChains = 4;

/// Instructions in program order that end in a store, and hold no other effect.
class Run {
 public:
  /// Gives the instruction's distance from the start of the run.
  int add(llvm::Instruction& instruction) {
    int depth = 0;
    for (const llvm::Value* operand : instruction.operand_values()) depth = std::max(depth, depths_.lookup(operand));
    // Address arithmetic takes no part, so that equal chains stay in step.
    depth += instruction.getType()->isVectorTy() ? 1 : 0;
    depths_[&instruction] = depth;
    instructions_.push_back(&instruction);
    if (auto* store = llvm::dyn_cast<llvm::StoreInst>(&instruction)) {
      stored_.insert(llvm::getUnderlyingObject(store->getPointerOperand()));
      stores_.push_back(store);
    }
    return depth;
  }

  [[nodiscard]] size_t stores() const { return stores_.size(); }
  /// The buffers of a kernel never overlap, so a load may pass a store to another.
  [[nodiscard]] bool writes(const llvm::LoadInst& load) const {
    return stored_.contains(llvm::getUnderlyingObject(load.getPointerOperand()));
  }

  /// Orders the run by depth, with its stores at the end in their old order.
  void interleave() {
    if (stores_.size() > 1) {
      while (instructions_.back() != stores_.back()) instructions_.pop_back();
      std::vector<std::pair<int, size_t>> order;
      for (size_t i = 0; i < instructions_.size(); ++i) {
        if (!llvm::isa<llvm::StoreInst>(instructions_[i])) order.emplace_back(depths_[instructions_[i]], i);
      }
      std::ranges::sort(order);
      const auto end = stores_.back()->getIterator();
      for (const auto& [depth, index] : order) instructions_[index]->moveBefore(end);
      for (size_t i = 0; i + 1 < stores_.size(); ++i) stores_[i]->moveBefore(end);
    }
    *this = Run();
  }

 private:
  std::vector<llvm::Instruction*> instructions_;
  std::vector<llvm::StoreInst*> stores_;
  llvm::DenseMap<const llvm::Value*, int> depths_;
  llvm::SmallPtrSet<const llvm::Value*, 4> stored_;
};

void interleave_block(llvm::BasicBlock& block) {
  std::vector<llvm::Instruction*> instructions;
  for (llvm::Instruction& instruction : block) instructions.push_back(&instruction);
  Run run;
  for (llvm::Instruction* instruction : instructions) {
    const auto* load = llvm::dyn_cast<llvm::LoadInst>(instruction);
    const auto* store = llvm::dyn_cast<llvm::StoreInst>(instruction);
    const bool is_barrier = llvm::isa<llvm::PHINode>(instruction) || instruction->isTerminator() ||
                            (load == nullptr && store == nullptr && instruction->mayReadOrWriteMemory());
    if (is_barrier || (load != nullptr && run.writes(*load))) run.interleave();
    if (is_barrier) continue;
    const int depth = run.add(*instruction);
    if (store == nullptr) continue;
    if (depth < kLongChain && run.stores() == 1) run = Run();
    if (run.stores() == kChains) run.interleave();
  }
}

}  // namespace

void interleave_stored_chains(llvm::Function& function) {
  for (llvm::BasicBlock& block : function) interleave_block(block);
}

}  // namespace kiln
