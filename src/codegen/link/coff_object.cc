#include "codegen/link/coff_object.h"

#include <llvm/Object/COFF.h>

namespace kiln {

std::string CoffObject::bytes() const {
  using namespace llvm::object;
  const size_t start = sizeof(coff_file_header) + sections.size() * sizeof(coff_section);
  std::string headers, contents;
  for (const Section& section : sections) {
    coff_section header{};
    section.name.copy(header.Name, sizeof header.Name);
    header.Characteristics =
        section.flags | llvm::COFF::IMAGE_SCN_CNT_INITIALIZED_DATA | llvm::COFF::IMAGE_SCN_MEM_READ;
    header.PointerToRawData = start + contents.size();
    header.SizeOfRawData = section.bytes.size();
    contents += section.bytes;
    header.PointerToRelocations = section.references.empty() ? 0 : start + contents.size();
    header.NumberOfRelocations = section.references.size();
    for (const Reference& reference : section.references) {
      coff_relocation relocation{};
      relocation.VirtualAddress = reference.offset;
      relocation.SymbolTableIndex = reference.symbol;
      relocation.Type = llvm::COFF::IMAGE_REL_AMD64_ADDR32NB;
      contents += record_bytes(relocation);
    }
    headers += record_bytes(header);
  }

  coff_file_header file{};
  file.Machine = llvm::COFF::IMAGE_FILE_MACHINE_AMD64;
  file.NumberOfSections = sections.size();
  file.PointerToSymbolTable = start + contents.size();
  file.NumberOfSymbols = symbols.size();
  std::string names;  // They follow their table's size.
  for (const Symbol& symbol : symbols) {
    coff_symbol16 entry{};
    if (symbol.name.size() <= sizeof entry.Name) {
      symbol.name.copy(entry.Name.ShortName, sizeof entry.Name);
    } else {
      entry.Name.Offset.Offset = sizeof(uint32_t) + names.size();
      names += symbol.name + '\0';
    }
    entry.SectionNumber = symbol.section;
    entry.StorageClass = symbol.storage_class;
    contents += record_bytes(entry);
  }
  const llvm::support::ulittle32_t names_size(sizeof(uint32_t) + names.size());
  return record_bytes(file) + headers + contents + record_bytes(names_size) + names;
}

}  // namespace kiln
