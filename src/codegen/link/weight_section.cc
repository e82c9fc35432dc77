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

}  // namespace

int64_t enlarge_weight_section(std::string& image, int64_t size) {
  const auto file = read_header<Elf64_Ehdr>(image, 0);
  size_t start = (image.size() + kWeightSectionAlignment - 1) / kWeightSectionAlignment * kWeightSectionAlignment;

  size_t segment_at = 0;
  for (size_t i = 0; i < file.e_phnum; ++i) {
    const size_t at = file.e_phoff + i * file.e_phentsize;
    if (read_header<Elf64_Phdr>(image, at).p_type == PT_LOAD) segment_at = at;
  }
  auto segment = read_header<Elf64_Phdr>(image, segment_at);
  // A file is mapped in huge pages only where its offsets and its addresses agree within one.
  constexpr int64_t kHugePage = 2 << 20;
  if (size >= 2 * kHugePage) start += (segment.p_vaddr - start) % kHugePage;

  const auto names = read_header<Elf64_Shdr>(image, file.e_shoff + size_t{file.e_shstrndx} * file.e_shentsize);
  for (size_t i = 0; i < file.e_shnum; ++i) {
    const size_t at = file.e_shoff + i * file.e_shentsize;
    auto section = read_header<Elf64_Shdr>(image, at);
    if (std::string_view(&image.at(names.sh_offset + section.sh_name)) != kWeightSection) continue;
    ensure(section.sh_addr == segment.p_vaddr && section.sh_size == segment.p_memsz && segment.p_flags == PF_R,
           "the weights do not have the last segment to themselves");
    section.sh_offset = segment.p_offset = start;
    section.sh_size = segment.p_filesz = segment.p_memsz = size;
    write_header(image, at, section);
    write_header(image, segment_at, segment);
    return static_cast<int64_t>(start);
  }
  throw InternalError("the linked library has no weight section");
}

}  // namespace kiln
