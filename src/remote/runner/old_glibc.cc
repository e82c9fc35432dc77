// Lets the runner start on the oldest glibc that models need, though it is linked against a newer one. It, and the
// static libstdc++ and libgcc in it, find these definitions, and those of src/backports, first.
#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <span>

#ifdef __aarch64__
#define KILN_FIRST_VERSION "GLIBC_2.17"
#define KILN_DLINFO_VERSION "GLIBC_2.17"
#define KILN_JUMP "b first_\\name"
#elif defined(__arm__)
#define KILN_FIRST_VERSION "GLIBC_2.4"
#define KILN_DLINFO_VERSION "GLIBC_2.4"
#define KILN_JUMP "b first_\\name"
#else
#define KILN_FIRST_VERSION "GLIBC_2.2.5"
#define KILN_DLINFO_VERSION "GLIBC_2.3.3"
#define KILN_JUMP "jmp first_\\name@PLT"
#endif

// These got new versions when glibc 2.34 moved them into libc, which keeps the first ones too.
__asm__(".macro use_first name, version=" KILN_FIRST_VERSION
        "\n"
        ".symver first_\\name, \\name@\\version\n"
        ".text\n.globl \\name\n.hidden \\name\n.type \\name, %function\n"
        "\\name: " KILN_JUMP
        "\n"
        ".endm\n"
        ".irp name, dlclose dlerror dlopen dlsym pthread_create pthread_detach pthread_join pthread_once "
        "__pthread_key_create\n"
        "use_first \\name\n"
        ".endr\n"
        "use_first dlinfo, " KILN_DLINFO_VERSION);

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

#ifdef __arm__
// src/backports has it only for 64 bits.
int fstat64(int file, struct stat64* status) noexcept { return static_cast<int>(syscall(SYS_fstat64, file, status)); }
#else
/// The unwinder reads only where the tables of the object that holds `address` are.
int _dl_find_object(void* address, dl_find_object* result) noexcept {
  *result = {.dlfo_map_start = address};
  const auto visit = [](dl_phdr_info* object, size_t, void* data) {
    auto& found = *static_cast<dl_find_object*>(data);
    const uintptr_t offset = reinterpret_cast<uintptr_t>(found.dlfo_map_start) - object->dlpi_addr;
    bool holds_it = false;
    found.dlfo_eh_frame = nullptr;
    for (const Elf64_Phdr& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      holds_it |= segment.p_type == PT_LOAD && offset - segment.p_vaddr < segment.p_memsz;
      if (segment.p_type == PT_GNU_EH_FRAME)
        found.dlfo_eh_frame = reinterpret_cast<void*>(object->dlpi_addr + segment.p_vaddr);  // NOLINT(performance-*)
    }
    return holds_it ? 1 : 0;
  };
  return dl_iterate_phdr(visit, result) != 0 ? 0 : -1;
}
#endif
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
