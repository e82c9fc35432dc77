// A model as one relocatable object, alone or in an archive.
#include <llvm/ObjCopy/ELF/ELFConfig.h>
#include <llvm/ObjCopy/ELF/ELFObjcopy.h>
#include <llvm/Object/ArchiveWriter.h>
#include <llvm/Object/ELFObjectFile.h>

#include <map>

#include "codegen/link/elf.h"
#include "codegen/link/expect.h"
#include "codegen/link/lld.h"
#include "runtime/host_interface.h"

namespace kiln {
namespace {

// A member's header ends with its size, in ten decimal digits, and two bytes of magic.
constexpr size_t kSizeDigits = 10;
constexpr size_t kMagicBytes = 2;
constexpr int64_t kLargestMember = 9'999'999'998;
constexpr uint64_t kFileAlignment = 64;
/// Every linker defines it.
constexpr const char* kOffsetTable = "_GLOBAL_OFFSET_TABLE_";

std::unique_ptr<llvm::object::ObjectFile> parse(const std::string& object) {
  return expect(llvm::object::ObjectFile::createELFObjectFile(llvm::MemoryBufferRef(object, "model.o")));
}

/// Renames the symbols that `exports` has, and makes all other definitions local, so that a program may hold several
/// models.
std::string keep_only_exports(const std::string& object, const std::map<std::string, std::string>& exports) {
  using namespace llvm::objcopy;
  CommonConfig config;
  const auto pass_on = [](llvm::Error fault) { return fault; };
  llvm::cantFail(
      config.UnneededSymbolsToRemove.addMatcher(NameOrPattern::create(kOffsetTable, MatchStyle::Literal, pass_on)));
  for (const auto& [name, new_name] : exports) {
    llvm::cantFail(config.SymbolsToKeepGlobal.addMatcher(NameOrPattern::create(name, MatchStyle::Literal, pass_on)));
    config.SymbolsToRename[name] = new_name;
  }
  ELFConfig elf_config;
  elf_config.SymbolsToSetVisibility.emplace_back(config.SymbolsToKeepGlobal, llvm::ELF::STV_DEFAULT);

  std::string result;
  llvm::raw_string_ostream stream(result);
  const auto parsed = parse(object);
  if (llvm::Error fault =
          elf::executeObjcopyOnBinary(config, elf_config, llvm::cast<llvm::object::ELFObjectFileBase>(*parsed), stream))
    throw InternalError(llvm::toString(std::move(fault)));
  result.resize(llvm::alignTo(result.size(), kFileAlignment));
  return result;
}

std::string link_with_placeholder(const LinkJob& job, int64_t alignment) {
  Workspace files(job);
  // --force-group-allocation removes COMDAT groups, so that a later link does not merge this runtime's inline functions
  // with those of another model or of the program.
  std::vector<std::string> arguments{"ld.lld",
                                     "--relocatable",
                                     "--threads=1",
                                     "--gc-sections",
                                     "--force-group-allocation",
                                     "--whole-archive",
                                     files.add_all(job.objects),
                                     "--no-whole-archive",
                                     files.add(weight_placeholder(job.target, kWeightSection, alignment))};
  for (const std::string_view file : job.system_files) {
    if (llvm::identify_magic(file) != llvm::file_magic::elf_shared_object) arguments.push_back(files.add(file));
  }
  std::map<std::string, std::string> exports;
  for (const std::string& name : exported_names(job.system_files, job.prefix)) {
    exports[fmt::format("{}{}", kExportMarker, name)] = fmt::format("{}_{}", job.prefix, name);
    arguments.push_back(fmt::format("--undefined={}{}", kExportMarker, name));
  }
  arguments.emplace_back("--output=");
  return keep_only_exports(lld_output(std::move(arguments)), exports);
}

/// Says that the weights follow the object's last byte.
std::string pointing_at_weights(const LinkJob& job, std::string object) {
  const auto point = [&](auto* section) {
    section->sh_offset = object.size();
    section->sh_size = job.weight_bytes;
  };
  if (job.target.pointer_bits() == 64)
    point(ElfHeaders<llvm::object::ELF64LE>(object).weights);
  else
    point(ElfHeaders<llvm::object::ELF32LE>(object).weights);
  return object;
}

}  // namespace

void link_elf_object(const LinkJob& job) {
  // No system maps its weights, so they need no page of their own.
  std::string object = link_with_placeholder(job, runtime::kAlignment);
  const auto parsed = parse(object);
  for (const llvm::object::SymbolRef& symbol : parsed->symbols()) {
    const std::string name = expect(symbol.getName()).str();
    const bool is_undefined = (expect(symbol.getFlags()) & llvm::object::SymbolRef::SF_Undefined) != 0;
    ensure(!is_undefined || name == kOffsetTable, "the object needs " + name + " of a system");
  }
  write_around_weights(job, pointing_at_weights(job, std::move(object)), {});
}

void link_elf_archive(const LinkJob& job) {
  const std::string object = link_with_placeholder(job, job.target.platform().largest_page_bytes);
  const int64_t member_size = std::ssize(object) + job.weight_bytes;
  if (member_size > kLargestMember) {
    throw error("the model takes {} bytes, and a static library holds at most {}", member_size, kLargestMember)
        .help("end the output's name with .so");
  }
  // The archive is made first, since its writer reads the object to index it. Both sizes are even, so it pads nothing.
  std::vector<llvm::NewArchiveMember> members;
  members.emplace_back(llvm::MemoryBufferRef(object, "model.o"));
  std::string head = expect(llvm::writeArchiveToBuffer(members, llvm::SymtabWritingMode::NormalSymtab,
                                                       llvm::object::Archive::K_GNU, /*Deterministic=*/true,
                                                       /*Thin=*/false))
                         ->getBuffer()
                         .str();
  ensure(head.ends_with(object), "the archive has an unexpected layout");
  head.resize(head.size() - object.size());
  head.replace(head.size() - kMagicBytes - kSizeDigits, kSizeDigits, fmt::format("{:<{}}", member_size, kSizeDigits));
  write_around_weights(job, head + pointing_at_weights(job, object), {});
}

}  // namespace kiln
