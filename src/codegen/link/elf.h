#pragma once

#include <llvm/Object/ELFTypes.h>

#include <span>
#include <string>
#include <string_view>

#include "support/diagnostic.h"

namespace kiln {

/// The linker puts a section of this name after all others, so no distance between code and data grows with it.
inline constexpr std::string_view kWeightSection = ".lrodata";

/// The headers of a linked ELF file, to change in place. `Elf` is ELF32LE or ELF64LE.
template <typename Elf>
struct ElfHeaders {
  explicit ElfHeaders(std::string& image)
      : file(*reinterpret_cast<Elf::Ehdr*>(image.data())),
        segments(reinterpret_cast<Elf::Phdr*>(&image.at(file.e_phoff)), file.e_phnum),
        sections(reinterpret_cast<Elf::Shdr*>(&image.at(file.e_shoff)), file.e_shnum) {
    // With very many sections, the first one's header holds their number and that of their names.
    if (sections.empty()) sections = {sections.data(), static_cast<size_t>(sections.data()->sh_size)};
    const size_t names = file.e_shstrndx == llvm::ELF::SHN_XINDEX ? +sections[0].sh_link : +file.e_shstrndx;
    for (auto& section : sections)
      if (&image.at(sections[names].sh_offset + section.sh_name) == kWeightSection) weights = &section;
    ensure(weights != nullptr && weights->sh_size == sizeof(int64_t),
           "the weights do not have a section to themselves");
  }

  Elf::Ehdr& file;
  std::span<typename Elf::Phdr> segments;
  std::span<typename Elf::Shdr> sections;
  Elf::Shdr* weights = nullptr;
};

}  // namespace kiln
