#include <elf.h>

#include <cstring>

#include "codegen/link/linker.h"
#include "codegen/link/weights.h"

namespace kiln {
namespace {

template <typename Header>
Header read_header(const std::string& image, size_t offset) {
  ensure(offset + sizeof(Header) <= image.size(), "the linked library is truncated");
  Header header;
  std::memcpy(&header, image.data() + offset, sizeof header);
  return header;
}

template <typename Header>
void write_header(std::string& image, size_t offset, const Header& header) {
  std::memcpy(image.data() + offset, &header, sizeof header);
}

size_t last_segment_at(const std::string& image) {
  const auto file = read_header<Elf64_Ehdr>(image, 0);
  size_t last = 0;
  for (size_t i = 0; i < file.e_phnum; ++i) {
    const size_t at = file.e_phoff + i * file.e_phentsize;
    if (read_header<Elf64_Phdr>(image, at).p_type == PT_LOAD) last = at;
  }
  return last;
}

}  // namespace

LibraryParts make_room_for_weights(const std::string& image, int64_t size) {
  std::string patched = image;
  auto file = read_header<Elf64_Ehdr>(image, 0);
  auto segment = read_header<Elf64_Phdr>(image, last_segment_at(image));
  const size_t old_start = segment.p_offset;
  const size_t old_end = old_start + segment.p_filesz;
  ensure(old_start <= segment.p_vaddr && old_end <= file.e_shoff, "the linked library has an unexpected layout");
  // The sizes are multiples of a word, so what follows stays aligned.
  const size_t shift = segment.p_vaddr + size - old_end;

  bool found = false;
  const auto names = read_header<Elf64_Shdr>(image, file.e_shoff + size_t{file.e_shstrndx} * file.e_shentsize);
  for (size_t i = 0; i < file.e_shnum; ++i) {
    const size_t at = file.e_shoff + i * file.e_shentsize;
    auto section = read_header<Elf64_Shdr>(image, at);
    if (std::string_view(&image.at(names.sh_offset + section.sh_name)) == kWeightSection) {
      found = section.sh_addr == segment.p_vaddr && section.sh_size == segment.p_memsz && segment.p_flags == PF_R;
      section.sh_offset = segment.p_vaddr;
      section.sh_size = size;
    } else if (section.sh_offset >= old_end) {
      section.sh_offset += shift;
    }
    write_header(patched, at, section);
  }
  ensure(found, "the weights do not have the last segment to themselves");

  segment.p_offset = segment.p_vaddr;
  segment.p_filesz = segment.p_memsz = size;
  write_header(patched, last_segment_at(image), segment);
  file.e_shoff += shift;
  write_header(patched, 0, file);
  LibraryParts parts{patched.substr(0, old_start), patched.substr(old_end), static_cast<int64_t>(old_end + shift)};
  parts.head.resize(segment.p_offset);
  return parts;
}

}  // namespace kiln
