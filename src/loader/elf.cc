#include "loader/elf.h"

#include <ar.h>
#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string_view>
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

Elf64_Ehdr read_header(const ElfFile& elf) {
  if (elf.size() == 0) throw elf.foreign("it is empty");
  if (elf.size() >= SARMAG && std::memcmp(elf.read<char>(0, SARMAG).data(), ARMAG, SARMAG) == 0)
    throw elf.foreign("it is a static library, which can be linked into a program but not loaded");
  if (elf.size() < SELFMAG || std::memcmp(elf.read<char>(0, SELFMAG).data(), ELFMAG, SELFMAG) != 0)
    throw elf.foreign("it is not a shared library");
  const Elf64_Ehdr header = elf.read<Elf64_Ehdr>(0, 1)[0];
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_type != ET_DYN)
    throw elf.foreign("it is not a 64-bit shared library");
  return header;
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
  const Elf64_Ehdr header = read_header(elf);
  if (header.e_machine == EM_X86_64) return "x86-64";
  if (header.e_machine == EM_AARCH64) return "aarch64";
  throw elf.foreign("it is for neither x86-64 nor aarch64");
}

std::string find_api_symbol(int file, const std::string& path) {
  const ElfFile elf(file, path);
  const Elf64_Ehdr header = read_header(elf);
  for (const Elf64_Phdr& segment : elf.read<Elf64_Phdr>(header.e_phoff, header.e_phnum))
    elf.require_bytes(segment.p_offset, segment.p_filesz);

  const auto sections = elf.read<Elf64_Shdr>(header.e_shoff, header.e_shnum);
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_DYNSYM || section.sh_link >= sections.size()) continue;
    auto names = elf.read<char>(sections[section.sh_link].sh_offset, sections[section.sh_link].sh_size);
    names.push_back('\0');
    for (const Elf64_Sym& symbol : elf.read<Elf64_Sym>(section.sh_offset, section.sh_size / sizeof(Elf64_Sym))) {
      if (symbol.st_shndx == SHN_UNDEF || symbol.st_name >= names.size()) continue;
      const std::string_view name = &names[symbol.st_name];
      if (name.ends_with(kApiSuffix)) return std::string(name);
    }
  }
  throw elf.foreign("it is a shared library that tensorkiln did not make");
}

WeightSegment find_weights(int file, const std::string& path) {
  const ElfFile elf(file, path);
  const Elf64_Ehdr header = read_header(elf);
  Elf64_Phdr last{};
  for (const Elf64_Phdr& segment : elf.read<Elf64_Phdr>(header.e_phoff, header.e_phnum))
    if (segment.p_type == PT_LOAD) last = segment;
  const bool is_weights = last.p_flags == PF_R && last.p_offset == last.p_vaddr && last.p_filesz == last.p_memsz &&
                          last.p_vaddr != 0 && last.p_vaddr % sysconf(_SC_PAGESIZE) == 0;
  return is_weights ? WeightSegment{last.p_vaddr, last.p_memsz} : WeightSegment{};
}

}  // namespace kiln
