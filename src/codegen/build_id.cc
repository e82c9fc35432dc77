#include "codegen/build_id.h"

#include <Halide.h>
#include <link.h>
#include <llvm-c/Core.h>
#include <llvm/Support/MathExtras.h>

#include <algorithm>
#include <span>
#include <string_view>

namespace kiln {
namespace {

std::string_view find_build_id(const char* notes, const Elf64_Phdr& segment) {
  const uint64_t alignment = std::max<uint64_t>(segment.p_align, 4);
  for (uint64_t at = 0; at + sizeof(Elf64_Nhdr) <= segment.p_memsz;) {
    const auto& note = *reinterpret_cast<const Elf64_Nhdr*>(notes + at);
    const uint64_t value = llvm::alignTo(at + sizeof note + note.n_namesz, alignment);
    if (note.n_type == NT_GNU_BUILD_ID && std::string_view(notes + at + sizeof note) == ELF_NOTE_GNU)
      return {notes + value, note.n_descsz};
    at = llvm::alignTo(value + note.n_descsz, alignment);
  }
  return {};
}

/// The build id of the library that holds this function. It is read from memory, as the file may have been replaced.
template <typename Function>
std::string_view build_id_of(Function* function) {
  struct Query {
    uintptr_t address;
    std::string_view id;
  } query{reinterpret_cast<uintptr_t>(function)};
  const auto visit = [](dl_phdr_info* library, size_t, void* data) {
    auto& [address, id] = *static_cast<Query*>(data);
    const std::span segments(library->dlpi_phdr, library->dlpi_phnum);
    const auto holds_it = [&](const Elf64_Phdr& segment) {
      return segment.p_type == PT_LOAD && address - library->dlpi_addr - segment.p_vaddr < segment.p_memsz;
    };
    if (std::ranges::none_of(segments, holds_it)) return 0;
    for (const Elf64_Phdr& segment : segments) {
      if (segment.p_type != PT_NOTE || !id.empty()) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      id = find_build_id(reinterpret_cast<const char*>(library->dlpi_addr + segment.p_vaddr), segment);
    }
    return 1;
  };
  dl_iterate_phdr(visit, &query);
  return query.id;
}

std::string joined_ids() {
  const std::string_view ids[] = {build_id_of(joined_ids), build_id_of(Halide::get_host_target),
                                  build_id_of(LLVMContextCreate)};
  std::string all;
  for (const std::string_view id : ids) {
    if (id.empty()) return {};
    all += id;
  }
  return all;
}

}  // namespace

const std::string& compiler_build_id() {
  static const std::string kId = joined_ids();
  return kId;
}

}  // namespace kiln
