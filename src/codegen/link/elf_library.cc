// Shared libraries for Linux and Android.
#include "codegen/link/elf.h"
#include "codegen/link/lld.h"

namespace kiln {
namespace {

std::string link_with_placeholder(const LinkJob& job) {
  const Platform& platform = job.target.platform();
  std::string aliases, exports;
  for (const std::string& name : exported_names(job.system_files, job.prefix)) {
    aliases += fmt::format("\"{}_{}\" = {}{};\n", job.prefix, name, kExportMarker, name);
    exports += fmt::format("\"{}_{}\"; ", job.prefix, name);
  }
  Workspace files(job);
  std::vector<std::string> arguments{
      "ld.lld",
      "--shared",
      "--threads=1",
      "--gc-sections",
      "--eh-frame-hdr",
      "--hash-style=gnu",
      "-znow",
      "-znoexecstack",
      "--version-script=" + files.add("{ global: " + exports + "local: *; };"),
      "--whole-archive",
      files.add_all(job.objects),
      "--no-whole-archive",
      files.add(weight_placeholder(job.target, kWeightSection, job.target.platform().largest_page_bytes)),
      files.add(aliases),
      "--as-needed"};
  for (const std::string_view file : job.system_files) arguments.push_back(files.add(file));
  for (const char* option : {"max-page-size", "common-page-size"})
    arguments.push_back(fmt::format("-z{}={}", option, platform.largest_page_bytes));
  // musl's loader is its whole C library, so there is none to name, and it never unloads. Without a name, glibc loads
  // the file too, which lets the commands check and time it.
  arguments.emplace_back(platform.system == System::kMusl ? "-znodelete" : "--no-undefined");
  // An app's own library that is linked with this one would otherwise ask for it by the path of the build.
  if (platform.system == System::kAndroid) arguments.push_back("--soname=" + job.path.filename().string());
  if (platform.architecture == &kArm64) arguments.emplace_back("--fix-cortex-a53-843419");
  // Only on x86-64 does lld know that large data goes last.
  arguments.push_back(platform.architecture == &kX86
                          ? "-zlrodata-after-bss"
                          : "--script=" + files.add(fmt::format("SECTIONS {{ {0} : {{ *({0}) }} }} INSERT AFTER .bss;",
                                                                kWeightSection)));
  arguments.emplace_back("--output=");
  return lld_output(std::move(arguments));
}

/// The weights' offset in the file equals their address, so that the system can map them with huge pages.
template <typename Elf>
void write_with_weights(const LinkJob& job, std::string image) {
  const ElfHeaders<Elf> elf(image);
  typename Elf::Phdr* last = nullptr;
  for (auto& segment : elf.segments)
    if (segment.p_type == llvm::ELF::PT_LOAD) last = &segment;
  ensure(last != nullptr && last->p_vaddr == elf.weights->sh_addr && last->p_memsz == elf.weights->sh_size &&
             last->p_flags == llvm::ELF::PF_R,
         "the weights do not have the last segment to themselves");
  const size_t address = last->p_vaddr, old_start = last->p_offset, old_end = old_start + last->p_filesz;
  ensure(old_start <= address && old_end <= elf.file.e_shoff, "the linked library has an unexpected layout");

  // The sizes are multiples of a word, so what follows stays aligned.
  const size_t shift = address + job.weight_bytes - old_end;
  for (auto& section : elf.sections)
    if (section.sh_offset >= old_end) section.sh_offset += shift;
  elf.file.e_shoff += shift;
  for (auto* offset : {&last->p_offset, &elf.weights->sh_offset}) *offset = address;
  for (auto* size : {&last->p_filesz, &last->p_memsz, &elf.weights->sh_size}) *size = job.weight_bytes;
  std::string head = image.substr(0, old_start);
  head.resize(address);
  write_around_weights(job, head, std::string_view(image).substr(old_end));
}

}  // namespace

void link_elf_library(const LinkJob& job) {
  using namespace llvm::object;
  (job.target.pointer_bits() == 64 ? write_with_weights<ELF64LE>
                                   : write_with_weights<ELF32LE>)(job, link_with_placeholder(job));
}

}  // namespace kiln
