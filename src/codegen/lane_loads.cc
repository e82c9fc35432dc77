#include "codegen/lane_loads.h"

#include <llvm/Analysis/ScalarEvolution.h>
#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/Local.h>

#include <algorithm>
#include <map>
#include <vector>

#include "codegen/address_analysis.h"

namespace kiln {
namespace {

constexpr int64_t kElementBytes = 4;

/// A load whose only use is to fill a vector.
struct Broadcast {
  llvm::LoadInst* load;
  llvm::ShuffleVectorInst* splat;
};

/// Broadcasts whose addresses are a constant number of bytes from the first one's.
struct Family {
  const llvm::SCEV* origin;
  std::map<int64_t, Broadcast> members;
};

llvm::ShuffleVectorInst* splat_of(llvm::LoadInst& load) {
  const bool is_word = load.getType()->isFloatTy() || load.getType()->isIntegerTy(8 * kElementBytes);
  if (!load.isSimple() || !is_word || !load.hasOneUse()) return nullptr;
  auto* insert = llvm::dyn_cast<llvm::InsertElementInst>(load.user_back());
  if (insert == nullptr || !insert->hasOneUse()) return nullptr;
  auto* splat = llvm::dyn_cast<llvm::ShuffleVectorInst>(insert->user_back());
  return splat != nullptr && llvm::getSplatValue(splat) == &load ? splat : nullptr;
}

class LaneLoads {
 public:
  explicit LaneLoads(llvm::ScalarEvolution& addresses) : addresses_(addresses) {}

  void rewrite(llvm::BasicBlock& block) {
    for (llvm::Instruction& instruction : block) {
      if (auto* load = llvm::dyn_cast<llvm::LoadInst>(&instruction)) {
        if (llvm::ShuffleVectorInst* splat = splat_of(*load)) add({load, splat});
        continue;
      }
      const auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
      const bool is_prefetch = call != nullptr && call->getIntrinsicID() == llvm::Intrinsic::prefetch;
      if (instruction.isTerminator() || (instruction.mayWriteToMemory() && !is_prefetch)) merge_families();
    }
  }

  bool delete_replaced() { return llvm::RecursivelyDeleteTriviallyDeadInstructionsPermissive(replaced_); }

 private:
  void add(const Broadcast& broadcast) {
    const llvm::SCEV* address = addresses_.getSCEV(broadcast.load->getPointerOperand());
    for (Family& family : families_) {
      if (family.members.begin()->second.load->getType() != broadcast.load->getType()) continue;
      if (const auto distance = addresses_.computeConstantDifference(address, family.origin)) {
        family.members.emplace(distance->getSExtValue(), broadcast);
        return;
      }
    }
    families_.push_back({address, {{0, broadcast}}});
  }

  void merge_families() {
    for (const Family& family : families_) {
      for (auto next = family.members.begin(); next != family.members.end();) {
        const int64_t start = next->first;
        std::vector<Broadcast> run;
        for (; run.size() < 4 && next != family.members.end() && next->first == start + std::ssize(run) * kElementBytes;
             ++next) {
          run.push_back(next->second);
        }
        run.resize(run.size() & ~size_t{1});  // Nothing is read that the kernel would not have read.
        if (!run.empty()) merge(run);
      }
    }
    families_.clear();
  }

  void merge(const std::vector<Broadcast>& run) {
    const auto first = std::ranges::min_element(
        run, [](const Broadcast& a, const Broadcast& b) { return a.load->comesBefore(b.load); });
    llvm::IRBuilder<> ir(first->load);
    llvm::Value* address =
        ir.CreatePtrAdd(first->load->getPointerOperand(), ir.getInt64((run.begin() - first) * kElementBytes));
    llvm::Value* elements = ir.CreateAlignedLoad(llvm::FixedVectorType::get(first->load->getType(), run.size()),
                                                 address, llvm::Align(kElementBytes));
    for (int lane = 0; const Broadcast& broadcast : run) {
      ir.SetInsertPoint(broadcast.splat);
      const std::vector<int> mask(broadcast.splat->getShuffleMask().size(), lane++);
      broadcast.splat->replaceAllUsesWith(ir.CreateShuffleVector(elements, mask));
      replaced_.emplace_back(broadcast.splat);
    }
  }

  llvm::ScalarEvolution& addresses_;
  std::vector<Family> families_;
  llvm::SmallVector<llvm::WeakTrackingVH> replaced_;
};

}  // namespace

bool load_broadcasts_together(llvm::Function& function) {
  AddressAnalysis addresses(function);
  LaneLoads lane_loads(addresses.evolution());
  for (llvm::BasicBlock& block : function) lane_loads.rewrite(block);
  return lane_loads.delete_replaced();
}

}  // namespace kiln
