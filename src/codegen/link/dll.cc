// Libraries for Windows.
#include <llvm/Object/COFF.h>

#include <algorithm>
#include <span>

#include "codegen/link/coff_object.h"
#include "codegen/link/lld.h"
#include "support/diagnostic.h"

namespace kiln {
namespace {

using namespace llvm::object;

constexpr std::string_view kWeights = ".weights", kRelocations = ".reloc";

/// lld's own table would name the DLL after the pipe that it is written to.
std::string export_table(const LinkJob& job) {
  std::vector<std::string> names = exported_names(job.system_files, job.prefix);
  std::ranges::sort(names);  // Windows bisects them.
  using Header = export_directory_table_entry;
  const uint32_t count = names.size(), addresses = sizeof(Header), name_addresses = addresses + 4 * count,
                 ordinals = name_addresses + 4 * count, texts = ordinals + 2 * count;
  CoffObject object{{{".edata", llvm::COFF::IMAGE_SCN_ALIGN_4BYTES, std::string(texts, '\0')}},
                    {{".edata", 1, llvm::COFF::IMAGE_SYM_CLASS_STATIC}}};
  CoffObject::Section& table = object.sections.front();
  const auto put = [&](uint32_t offset, uint32_t value) {
    llvm::support::endian::write32le(&table.bytes[offset], value);
  };
  const auto point = [&](uint32_t offset, uint32_t place) {
    put(offset, place);
    table.references.push_back({offset, 0});
  };
  const auto point_to_text = [&](uint32_t offset, const std::string& text) {
    point(offset, table.bytes.size());
    table.bytes += text + '\0';
  };

  point_to_text(offsetof(Header, NameRVA), job.path.filename());
  put(offsetof(Header, OrdinalBase), 1);
  put(offsetof(Header, AddressTableEntries), count);
  put(offsetof(Header, NumberOfNamePointers), count);
  point(offsetof(Header, ExportAddressTableRVA), addresses);
  point(offsetof(Header, NamePointerRVA), name_addresses);
  point(offsetof(Header, OrdinalTableRVA), ordinals);
  for (uint32_t i = 0; i < count; ++i) {
    table.references.push_back({addresses + 4 * i, static_cast<uint32_t>(object.symbols.size())});
    object.symbols.push_back({std::string(kExportMarker) + names[i], 0, llvm::COFF::IMAGE_SYM_CLASS_EXTERNAL});
    point_to_text(name_addresses + 4 * i, job.prefix + '_' + names[i]);
    llvm::support::endian::write16le(&table.bytes[ordinals + 2 * i], i);
  }
  return object.bytes();
}

std::string link_with_placeholder(const LinkJob& job) {
  Workspace files(job);
  // The objects follow MinGW's conventions, but use none of its libraries.
  std::vector<std::string> arguments{"lld-link",
                                     "-lldmingw",
                                     "-lldignoreenv",
                                     "-dll",
                                     "-threads:1",
                                     "-machine:x64",
                                     "-entry:kiln_dll_main",
                                     "-nodefaultlib",
                                     "-noimplib",
                                     "-exclude-all-symbols",
                                     "-auto-import:no",
                                     "-runtime-pseudo-reloc:no",
                                     "-opt:ref,noicf",
                                     "-dynamicbase",
                                     "-highentropyva",
                                     "-nxcompat",
                                     "-timestamp:0",
                                     fmt::format("-filealign:{}", job.target.platform().largest_page_bytes),
                                     "-wholearchive:" + files.add_all(job.objects),
                                     files.add(export_table(job))};
  for (const std::string_view file : job.system_files) arguments.push_back(files.add(file));
  arguments.insert(
      arguments.end(),
      {files.add(weight_placeholder(job.target, kWeights, job.target.platform().largest_page_bytes)), "-out:"});
  return lld_output(std::move(arguments));
}

bool is_named(const coff_section& section, std::string_view name) {
  return std::string_view(section.Name, strnlen(section.Name, sizeof section.Name)) == name;
}

}  // namespace

// Only the relocations follow the weights, and only the headers say where those are.
void link_dll(const LinkJob& job) {
  std::string image = link_with_placeholder(job);
  char* const start = image.data() + reinterpret_cast<const dos_header*>(image.data())->AddressOfNewExeHeader;
  auto* const file = reinterpret_cast<coff_file_header*>(start + sizeof llvm::COFF::PEMagic);
  auto* const header = reinterpret_cast<pe32plus_header*>(file + 1);
  auto* const directories = reinterpret_cast<data_directory*>(header + 1);
  const std::span sections(reinterpret_cast<coff_section*>(directories + header->NumberOfRvaAndSize),
                           file->NumberOfSections);
  coff_section &weights = sections[sections.size() - 2], &relocations = sections.back();
  ensure(is_named(weights, kWeights) && is_named(relocations, kRelocations), "the linked DLL has an unexpected layout");

  const std::string tail = image.substr(relocations.PointerToRawData);
  weights.VirtualSize = std::max<uint32_t>(job.weight_bytes, weights.VirtualSize);
  const uint32_t growth = llvm::alignTo(weights.VirtualSize, header->FileAlignment) - weights.SizeOfRawData;
  for (auto* field : {&weights.SizeOfRawData, &relocations.VirtualAddress, &relocations.PointerToRawData,
                      &directories[llvm::COFF::BASE_RELOCATION_TABLE].RelativeVirtualAddress, &header->SizeOfImage,
                      &header->SizeOfInitializedData})
    *field += growth;
  write_around_weights(job, std::string_view(image).substr(0, weights.PointerToRawData),
                       std::string(weights.SizeOfRawData - job.weight_bytes, '\0') + tail);
}

}  // namespace kiln
