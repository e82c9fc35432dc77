#include "loader/elf.h"

#include <ar.h>
#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "kiln/error.h"

namespace kiln {
namespace {

constexpr std::string_view kApiSuffix = "_tensorkiln_api";
constexpr const char* kCompileHelp = "make one with `kiln compile model.onnx -o model.so` or tensorkiln.compile";

class ElfFile {
 public:
  ElfFile(int file, std::string path) : file_(file), path_(std::move(path)) {
    struct stat status{};
    if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode)) throw foreign("it is not a regular file");
    size_ = status.st_size;
  }

  [[nodiscard]] uint64_t size() const { return size_; }

  [[nodiscard]] Error foreign(const std::string& reason) const {
    return Error(path_ + " is not a compiled model: " + reason).help(kCompileHelp);
  }

  void require_bytes(uint64_t offset, uint64_t count) const {
    if (offset <= size_ && count <= size_ - offset) return;
    throw Error(path_ + " is truncated: it has " + std::to_string(size_) + " bytes and needs at least " +
                std::to_string(std::max({offset, count, offset + count})))
        .help("copy or compile it again");
  }

  template <typename Item>
  [[nodiscard]] std::vector<Item> read(uint64_t offset, uint64_t count) const {
    const uint64_t bytes = count * sizeof(Item);
    require_bytes(offset, bytes);
    std::vector<Item> items(count);
    if (std::cmp_not_equal(pread(file_, items.data(), bytes, static_cast<off_t>(offset)), bytes))
      throw Error("cannot read " + path_);
    return items;
  }

 private:
  int file_;
  std::string path_;
  uint64_t size_ = 0;
};

template <typename FileHeader, typename SegmentHeader, typename SectionHeader, typename SymbolEntry>
struct ElfClass {
  using Header = FileHeader;
  using Segment = SegmentHeader;
  using Section = SectionHeader;
  using Symbol = SymbolEntry;
};
using Elf32 = ElfClass<Elf32_Ehdr, Elf32_Phdr, Elf32_Shdr, Elf32_Sym>;
using Elf64 = ElfClass<Elf64_Ehdr, Elf64_Phdr, Elf64_Shdr, Elf64_Sym>;
using HostElf = std::conditional_t<sizeof(void*) == 8, Elf64, Elf32>;

/// Only there does the C library's name have no version.
bool is_for_android(const ElfFile& elf) {
  const Elf64_Ehdr header = elf.read<Elf64_Ehdr>(0, 1)[0];
  return std::ranges::any_of(elf.read<Elf64_Shdr>(header.e_shoff, header.e_shnum), [&](const Elf64_Shdr& section) {
    if (section.sh_type != SHT_STRTAB || (section.sh_flags & SHF_ALLOC) == 0) return false;
    const std::vector<char> names = elf.read<char>(section.sh_offset, section.sh_size);
    return std::string_view(names.data(), names.size()).find({"\0libc.so", sizeof "\0libc.so"}) !=
           std::string_view::npos;
  });
}

/// Of a file that starts as an ELF file does. Up to the machine, both classes have the same header.
std::string elf_architecture(const ElfFile& elf) {
  const Elf32_Ehdr header = elf.read<Elf32_Ehdr>(0, 1)[0];
  if (header.e_type == ET_REL)
    throw elf.foreign("it is an object file, which can be linked into a program but not loaded");
  if (header.e_type != ET_DYN) throw elf.foreign("it is not a shared library");
  const bool is_wide = header.e_ident[EI_CLASS] == ELFCLASS64;
  if (is_wide && header.e_machine == EM_X86_64) return "x86-64";
  if (is_wide && header.e_machine == EM_AARCH64) return is_for_android(elf) ? "aarch64-android" : "aarch64";
  if (!is_wide && header.e_machine == EM_ARM) return "armv7";
  throw elf.foreign("it is for none of x86-64, aarch64 and armv7");
}

template <typename Elf>
std::string api_symbol(const ElfFile& elf) {
  const auto header = elf.read<typename Elf::Header>(0, 1)[0];
  for (const auto& segment : elf.read<typename Elf::Segment>(header.e_phoff, header.e_phnum))
    elf.require_bytes(segment.p_offset, segment.p_filesz);

  using Symbol = Elf::Symbol;
  const auto sections = elf.read<typename Elf::Section>(header.e_shoff, header.e_shnum);
  for (const auto& section : sections) {
    if (section.sh_type != SHT_DYNSYM || section.sh_link >= sections.size()) continue;
    auto names = elf.read<char>(sections[section.sh_link].sh_offset, sections[section.sh_link].sh_size);
    names.push_back('\0');
    for (const Symbol& symbol : elf.read<Symbol>(section.sh_offset, section.sh_size / sizeof(Symbol))) {
      if (symbol.st_shndx == SHN_UNDEF || symbol.st_name >= names.size()) continue;
      const std::string_view name = &names[symbol.st_name];
      if (name.ends_with(kApiSuffix)) return std::string(name);
    }
  }
  throw elf.foreign("it is a shared library that tensorkiln did not make");
}

}  // namespace

Descriptor open_library(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file.is_open()) throw system_failure("open " + path);
  return file;
}

std::string library_architecture(int file, const std::string& path) {
  const ElfFile elf(file, path);
  if (elf.size() == 0) throw elf.foreign("it is empty");
  const std::vector<char> bytes = elf.read<char>(0, std::min<uint64_t>(elf.size(), SARMAG));
  const std::string_view start(bytes.data(), bytes.size());
  if (start == ARMAG) throw elf.foreign("it is a static library, which can be linked into a program but not loaded");
  if (start.starts_with(ELFMAG)) return elf_architecture(elf);
  for (const OtherFormat& format : kOtherFormats)
    if (start.starts_with(format.magic)) return std::string(format.platform);
  throw elf.foreign("it is not a shared library");
}

std::string_view engine_for(std::string_view architecture) {
  const auto* const format = std::ranges::find(kOtherFormats, architecture, &OtherFormat::platform);
  if (format != std::end(kOtherFormats)) return format->engine;
  return architecture == kHostArchitecture || architecture == "aarch64-android" ? "" : "qemu";
}

std::string how_to_run(const std::string& architecture) {
  if (architecture == kHostArchitecture) return "run it here, without --on";
  const std::string engine(engine_for(architecture));
  if (engine.empty())
    return "call it from a program on that system; to check or time the same kernels, compile for aarch64";
  return "run it with --on " + (engine == "qemu" ? "ssh://HOST or --on qemu" : engine) +
         " (in Python, load it with on=), or compile it without --target";
}

std::string find_api_symbol(int file, const std::string& path) {
  const ElfFile elf(file, path);
  return library_architecture(file, path) == "armv7" ? api_symbol<Elf32>(elf) : api_symbol<Elf64>(elf);
}

WeightSegment find_weights(int file, const std::string& path) {
  const ElfFile elf(file, path);
  const auto header = elf.read<HostElf::Header>(0, 1)[0];
  HostElf::Segment last{};
  for (const auto& segment : elf.read<HostElf::Segment>(header.e_phoff, header.e_phnum))
    if (segment.p_type == PT_LOAD) last = segment;
  const bool is_weights = last.p_flags == PF_R && last.p_offset == last.p_vaddr && last.p_filesz == last.p_memsz &&
                          last.p_vaddr != 0 && last.p_vaddr % sysconf(_SC_PAGESIZE) == 0;
  return is_weights ? WeightSegment{last.p_vaddr, last.p_memsz} : WeightSegment{};
}

}  // namespace kiln
