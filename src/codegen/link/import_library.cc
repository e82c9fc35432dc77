// LLVM can write one only to a file, for which it would install its signal handlers in the caller's process.
#include "codegen/link/import_library.h"

#include <llvm/Object/COFF.h>

#include "codegen/library_kind.h"
#include "codegen/link/coff_object.h"
#include "codegen/link/lld.h"

namespace kiln {
namespace {

using namespace llvm::COFF;

/// Linkers sort the sections .idata$N by name, which puts each DLL's functions between these objects' parts.
std::vector<std::string> table_ends(const std::filesystem::path& dll) {
  using Entry = llvm::object::coff_import_directory_table_entry;
  const std::string stem = dll.stem(), no_entry(sizeof(Entry), '\0'), no_function(sizeof(uint64_t), '\0');
  const std::string last_entry = "__NULL_IMPORT_DESCRIPTOR", last_function = '\x7f' + stem + "_NULL_THUNK_DATA";
  const auto aligned = [](uint32_t alignment) { return alignment | IMAGE_SCN_MEM_WRITE; };
  const CoffObject entry{{{".idata$2",
                           aligned(IMAGE_SCN_ALIGN_4BYTES),
                           no_entry,
                           {{offsetof(Entry, NameRVA), 2},
                            {offsetof(Entry, ImportLookupTableRVA), 3},
                            {offsetof(Entry, ImportAddressTableRVA), 4}}},
                          {".idata$6", aligned(IMAGE_SCN_ALIGN_2BYTES), dll.filename().string() + '\0'}},
                         {{"__IMPORT_DESCRIPTOR_" + stem, 1, IMAGE_SYM_CLASS_EXTERNAL},
                          {".idata$2", 1, IMAGE_SYM_CLASS_SECTION},
                          {".idata$6", 2, IMAGE_SYM_CLASS_STATIC},
                          {".idata$4", 0, IMAGE_SYM_CLASS_SECTION},
                          {".idata$5", 0, IMAGE_SYM_CLASS_SECTION},
                          {last_entry, 0, IMAGE_SYM_CLASS_EXTERNAL},
                          {last_function, 0, IMAGE_SYM_CLASS_EXTERNAL}}};
  const CoffObject end_of_entries{{{".idata$3", aligned(IMAGE_SCN_ALIGN_4BYTES), no_entry}},
                                  {{last_entry, 1, IMAGE_SYM_CLASS_EXTERNAL}}};
  const CoffObject end_of_functions{{{".idata$5", aligned(IMAGE_SCN_ALIGN_8BYTES), no_function},
                                     {".idata$4", aligned(IMAGE_SCN_ALIGN_8BYTES), no_function}},
                                    {{last_function, 1, IMAGE_SYM_CLASS_EXTERNAL}}};
  return {entry.bytes(), end_of_entries.bytes(), end_of_functions.bytes()};
}

std::string import_of(const std::string& function, const std::filesystem::path& dll) {
  const std::string names = function + '\0' + dll.filename().string() + '\0';
  llvm::object::coff_import_header header{};
  header.Sig2 = UINT16_MAX;
  header.Machine = IMAGE_FILE_MACHINE_AMD64;
  header.SizeOfData = names.size();
  header.TypeInfo = IMPORT_NAME << 2;
  return record_bytes(header) + names;
}

}  // namespace

std::string import_library(const std::filesystem::path& dll, const Target& target, const std::string& prefix) {
  std::vector<std::string> members = table_ends(dll);
  for (const std::string& name : exported_names(system_files(LibraryKind::kShared, target), prefix))
    members.push_back(import_of(prefix + '_' + name, dll));
  // GNU ld puts them in order only if they have one name, with this suffix.
  return archive_of({members.begin(), members.end()}, dll.stem().string() + ".dll");
}

}  // namespace kiln
