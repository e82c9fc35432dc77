#include "codegen/link/archive.h"

#include <llvm/ObjCopy/ELF/ELFConfig.h>
#include <llvm/ObjCopy/ELF/ELFObjcopy.h>
#include <llvm/Object/ArchiveWriter.h>
#include <llvm/Object/ELFObjectFile.h>

#include <cstring>

#include "codegen/link/expect.h"
#include "codegen/link/weights.h"

namespace kiln {
namespace {

using ElfObject = llvm::object::ELF64LEObjectFile;

// A member's header ends with its size, in ten decimal digits, and two bytes of magic.
constexpr size_t kSizeDigits = 10;
constexpr size_t kMagicBytes = 2;
constexpr int64_t kLargestMember = 9'999'999'998;
constexpr uint64_t kFileAlignment = 64;

ElfObject parse(const std::string& object) {
  return expect(ElfObject::create(llvm::MemoryBufferRef(object, "model.o")));
}

/// Where in the object the header of the weights' section is.
size_t weight_header_at(const std::string& object) {
  const ElfObject parsed = parse(object);
  for (const auto& section : expect(parsed.getELFFile().sections())) {
    if (expect(parsed.getELFFile().getSectionName(section)) != kWeightSection) continue;
    ensure(section.sh_size == sizeof(int64_t), "the weights do not have their section to themselves");
    return reinterpret_cast<const char*>(&section) - object.data();
  }
  throw InternalError("the linked object has no section for weights");
}

}  // namespace

std::string keep_only_exports(const std::string& object, const std::map<std::string, std::string>& exports) {
  using namespace llvm::objcopy;
  CommonConfig config;
  for (const auto& [name, new_name] : exports) {
    const auto pass_on = [](llvm::Error fault) { return fault; };
    llvm::cantFail(config.SymbolsToKeepGlobal.addMatcher(NameOrPattern::create(name, MatchStyle::Literal, pass_on)));
    config.SymbolsToRename[name] = new_name;
  }
  ELFConfig elf_config;
  elf_config.SymbolsToSetVisibility.emplace_back(config.SymbolsToKeepGlobal, llvm::ELF::STV_DEFAULT);

  ElfObject parsed = parse(object);
  std::string result;
  llvm::raw_string_ostream stream(result);
  if (llvm::Error fault = elf::executeObjcopyOnBinary(config, elf_config, parsed, stream))
    throw InternalError(llvm::toString(std::move(fault)));
  return result;
}

LibraryParts archive_with_room_for_weights(std::string object, int64_t size) {
  // The archive is made first, since its writer reads the object to index it. Both sizes are even, so it pads nothing.
  object.resize(llvm::alignTo(object.size(), kFileAlignment));
  const int64_t member_size = std::ssize(object) + size;
  if (member_size > kLargestMember) {
    throw error("the model takes {} bytes, and a static library holds at most {}", member_size, kLargestMember)
        .help("end the output's name with .so");
  }
  std::vector<llvm::NewArchiveMember> members;
  members.emplace_back(llvm::MemoryBufferRef(object, "model.o"));
  std::string head = expect(llvm::writeArchiveToBuffer(members, llvm::SymtabWritingMode::NormalSymtab,
                                                       llvm::object::Archive::K_GNU, /*Deterministic=*/true,
                                                       /*Thin=*/false))
                         ->getBuffer()
                         .str();
  ensure(head.ends_with(object), "the archive has an unexpected layout");
  const size_t start = head.size() - object.size();
  head.replace(start - kMagicBytes - kSizeDigits, kSizeDigits, fmt::format("{:<{}}", member_size, kSizeDigits));

  char* const place = head.data() + start + weight_header_at(object);
  llvm::ELF::Elf64_Shdr section;
  std::memcpy(&section, place, sizeof section);
  section.sh_offset = object.size();
  section.sh_size = size;
  std::memcpy(place, &section, sizeof section);
  const int64_t end = std::ssize(head) + size;
  return {std::move(head), {}, end};
}

}  // namespace kiln
