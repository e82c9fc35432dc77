#include "codegen/wasm/offsets.h"

#include <llvm/Analysis/ScalarEvolution.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/Module.h>

#include <algorithm>
#include <ranges>
#include <vector>

#include "codegen/address_analysis.h"

namespace kiln {
namespace {

/// Keeps the search linear in a block of unrelated accesses, such as a gather's.
constexpr int kRecentGroups = 32;

struct Access {
  llvm::Instruction* instruction;
  /// From the first of its group.
  int64_t distance;
};

struct Group {
  const llvm::SCEV* first_address;
  std::vector<Access> accesses;
};

std::vector<Group> groups_in(llvm::BasicBlock& block, llvm::ScalarEvolution& evolution) {
  std::vector<Group> groups;
  for (llvm::Instruction& instruction : block) {
    llvm::Value* pointer = llvm::getLoadStorePointerOperand(&instruction);
    if (pointer == nullptr || llvm::isa<llvm::AllocaInst>(pointer->stripInBoundsConstantOffsets())) continue;
    const llvm::SCEV* address = evolution.getSCEV(pointer);
    const auto takes_it = [&](Group& group) {
      const std::optional<llvm::APInt> distance = evolution.computeConstantDifference(address, group.first_address);
      if (distance) group.accesses.push_back({&instruction, distance->getSExtValue()});
      return distance.has_value();
    };
    if (std::ranges::none_of(groups | std::views::reverse | std::views::take(kRecentGroups), takes_it))
      groups.push_back({address, {{&instruction, 0}}});
  }
  return groups;
}

/// The shared address is the lowest that is accessed, so no offset from it wraps.
void share(const Group& group) {
  llvm::Instruction* first = group.accesses.front().instruction;
  const int64_t lowest = std::ranges::min(group.accesses, {}, &Access::distance).distance;
  llvm::IRBuilder<> ir(first);
  llvm::Value* address = ir.CreatePtrAdd(llvm::getLoadStorePointerOperand(first), ir.getInt32(lowest));
  // Empty assembly, through which the loop optimiser cannot see.
  auto* identity = llvm::InlineAsm::get(llvm::FunctionType::get(ir.getPtrTy(), {ir.getPtrTy()}, false), "", "=r,0",
                                        /*hasSideEffects=*/false);
  llvm::CallInst* shared = ir.CreateCall(identity, {address});
  shared->setDoesNotAccessMemory();
  for (const auto& [instruction, distance] : group.accesses) {
    ir.SetInsertPoint(instruction);
    instruction->setOperand(llvm::isa<llvm::StoreInst>(instruction) ? 1 : 0,
                            ir.CreatePtrAdd(shared, ir.getInt32(distance - lowest), "",
                                            llvm::GEPNoWrapFlags::inBounds() | llvm::GEPNoWrapFlags::noUnsignedWrap()));
  }
}

}  // namespace

void share_addresses(llvm::Function& function) {
  AddressAnalysis addresses(function);
  for (llvm::BasicBlock& block : function) {
    for (const Group& group : groups_in(block, addresses.evolution()))
      if (group.accesses.size() > 1) share(group);
  }
}

}  // namespace kiln
