#include "codegen/gpu/ptx.h"

#include <llvm/IR/Verifier.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Transforms/Scalar/LoopUnrollPass.h>

#include "codegen/gpu/ptx_alignment.h"
#include "codegen/gpu/ptx_divisions.h"
#include "codegen/gpu/ptx_entry.h"
#include "codegen/gpu/ptx_math.h"
#include "codegen/machine.h"
#include "support/diagnostic.h"

namespace kiln::gpu {
namespace {

/// A launch has 4 KB for its arguments, at 8 bytes each.
constexpr size_t kMostArguments = 512;

void optimize(llvm::TargetMachine& machine, llvm::Module& module) {
  // The schedule has said what to unroll, ptxas unrolls further, and threads are the only vectors worth having.
  llvm::PipelineTuningOptions options;
  options.LoopUnrolling = false;
  options.LoopInterleaving = false;
  options.LoopVectorization = false;
  options.SLPVectorization = false;

  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager call_graph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine, options);
  // Short loops are the exception: a local array can live in registers only if every index into it is a constant.
  builder.registerLoopOptimizerEndEPCallback([](llvm::LoopPassManager& passes, llvm::OptimizationLevel level) {
    passes.addPass(llvm::LoopFullUnrollPass(static_cast<int>(level.getSpeedupLevel())));
  });
  builder.registerPeepholeEPCallback(
      [](llvm::FunctionPassManager& passes, llvm::OptimizationLevel) { passes.addPass(MultiplyForSmallDivisions()); });
  builder.registerVectorizerEndEPCallback(
      [](llvm::FunctionPassManager& passes, llvm::OptimizationLevel) { passes.addPass(InferDeepAlignment()); });
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(call_graph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, call_graph, modules);
  builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O2).run(module, modules);
}

void translate(const Program& program, llvm::TargetMachine& machine, llvm::Module& module) {
  if (const size_t count = program.buffers.size() + program.scalars.size(); count > kMostArguments) {
    throw error("a kernel takes {} arguments, and CUDA allows {}", count, kMostArguments)
        .help("split the operator that has so many inputs into several");
  }
  set_machine(module, machine);
  for (const Entry& entry : program.entries) add_ptx_entry(module, program, entry);
  std::string problems;
  if (llvm::raw_string_ostream stream(problems); llvm::verifyModule(module, &stream))
    throw InternalError("a GPU program is ill-formed: " + problems);
  link_math(module);
  optimize(machine, module);
}

}  // namespace

std::string write_ptx(const Program& program, int sm) {
  const auto machine = make_ptx_machine(sm);
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  llvm::Module module("kernel", context);
  translate(program, *machine, module);
  return emit_assembly(*machine, module);
}

std::string write_ptx_llvm(const Program& program, int sm) {
  const auto machine = make_ptx_machine(sm);
  llvm::LLVMContext context;
  llvm::Module module("kernel", context);
  translate(program, *machine, module);
  std::string text;
  llvm::raw_string_ostream(text) << module;
  return text;
}

}  // namespace kiln::gpu
