#include "codegen/machine.h"

#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/TargetSelect.h>

#include <mutex>

#include "support/diagnostic.h"
#include "target/accel/device.h"

namespace kiln {
namespace {

#define KILN_INITIALIZE_BACKEND(name)                                                                   \
  LLVMInitialize##name##TargetInfo(), LLVMInitialize##name##Target(), LLVMInitialize##name##TargetMC(), \
      LLVMInitialize##name##AsmPrinter()

const llvm::Target& find_backend(const llvm::Triple& triple) {
  static std::once_flag initialised;
  std::call_once(initialised, [] {
    KILN_INITIALIZE_BACKEND(X86);
    KILN_INITIALIZE_BACKEND(AArch64);
    KILN_INITIALIZE_BACKEND(ARM);
    KILN_INITIALIZE_BACKEND(WebAssembly);
    KILN_INITIALIZE_BACKEND(NVPTX);
    LLVMInitializeARMAsmParser();  // Halide writes some of NEON as assembly.
  });
  std::string problem;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(triple, problem);
  ensure(backend != nullptr, problem);
  return *backend;
}

/// This rule of LLVM 22's register coalescer crashes on armv7, for vectors with an undefined lane. The switch is one
/// for the whole process, so it is left alone until then.
void turn_off_terminal_rule() {
  static std::once_flag done;
  std::call_once(done, [] {
    if (llvm::cl::Option* rule = llvm::cl::getRegisteredOptions().lookup("terminal-rule"))
      rule->addOccurrence(0, rule->ArgStr, "false");
  });
}

std::unique_ptr<llvm::TargetMachine> create_machine(const Target& target, std::string_view cpu,
                                                    std::vector<std::string_view> features,
                                                    llvm::CodeGenOptLevel effort) {
  // Only code with no extensions can run on a Cortex-A53, so only it needs the fix for that core's erratum.
  if (target.isa == &kAarch64 && features.empty()) features.emplace_back("+fix-cortex-a53-835769");
  if (target.isa == &kArmV7) turn_off_terminal_rule();
  if (!target.isa->llvm.empty()) features.push_back(target.isa->llvm);
  const llvm::Triple triple{llvm::Twine(target.platform().triple)};
  // A WebAssembly module has its memory to itself.
  const llvm::Reloc::Model addresses = triple.isWasm() ? llvm::Reloc::Static : llvm::Reloc::PIC_;
  return std::unique_ptr<llvm::TargetMachine>(find_backend(triple).createTargetMachine(
      triple, cpu, fmt::to_string(fmt::join(features, ",")), {}, addresses, llvm::CodeModel::Small, effort));
}

std::string emit(llvm::TargetMachine& machine, llvm::Module& module, llvm::CodeGenFileType type) {
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  llvm::legacy::PassManager passes;
  const bool refused = machine.addPassesToEmitFile(passes, stream, nullptr, type);
  ensure(!refused, "LLVM cannot write such files for the target");
  passes.run(module);
  return std::string(bytes);
}

}  // namespace

std::unique_ptr<llvm::TargetMachine> make_machine(const Target& target, llvm::CodeGenOptLevel effort) {
  std::vector<std::string_view> features;
  for (const Extension& extension : kExtensions) {
    if (target.has(extension.feature)) features.emplace_back(extension.llvm);
  }
  // LLVM would split vpdpwssd into a product and a sum, to shorten a chain that is no limit in a register tile.
  if (target.has(runtime::kAvx512Vnni) || target.has(runtime::kAvxVnni)) features.emplace_back("+fast-dpwssd");
  const accel::Device* device = accel::find_device(target.accelerator);
  if (device != nullptr && !device->description.llvm_features.empty()) {
    features.emplace_back(device->description.llvm_features);
  }
  return create_machine(target, target.isa->llvm_cpu, features, effort);
}

std::unique_ptr<llvm::TargetMachine> make_baseline_machine(const Target& target, llvm::CodeGenOptLevel effort) {
  return create_machine(target, "generic", {}, effort);
}

std::unique_ptr<llvm::TargetMachine> make_ptx_machine(int sm) {
  const llvm::Triple triple("nvptx64-nvidia-cuda");
  // When no feature names a version of PTX, LLVM takes the first that has this GPU.
  return std::unique_ptr<llvm::TargetMachine>(
      find_backend(triple).createTargetMachine(triple, fmt::format("sm_{}", sm), "", {}, std::nullopt));
}

runtime::CpuFeatures required_features(const Target& target) {
  CpuFeatures features = target.features();
  const accel::Device* device = accel::find_device(target.accelerator);
  if (device != nullptr && device->description.llvm_features.find("+amx-") != std::string::npos)
    features |= runtime::kAmx;
  return features;
}

void set_machine(llvm::Module& module, const llvm::TargetMachine& machine) {
  module.setTargetTriple(machine.getTargetTriple());
  module.setDataLayout(machine.createDataLayout());
}

std::string emit_object(llvm::TargetMachine& machine, llvm::Module& module) {
  return emit(machine, module, llvm::CodeGenFileType::ObjectFile);
}

std::string emit_assembly(llvm::TargetMachine& machine, llvm::Module& module) {
  return emit(machine, module, llvm::CodeGenFileType::AssemblyFile);
}

}  // namespace kiln
