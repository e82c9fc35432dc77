#include "codegen/link/linker.h"

#include <fcntl.h>
#include <lld/Common/Driver.h>
#include <llvm/Object/Archive.h>
#include <llvm/Object/ArchiveWriter.h>
#include <llvm/Support/raw_ostream.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <mutex>

#include "codegen/link/archive.h"
#include "codegen/link/embedded.h"
#include "codegen/link/expect.h"
#include "codegen/link/weights.h"
#include "support/descriptor.h"
#include "support/diagnostic.h"
#include "support/output_file.h"
#include "support/temporary_folder.h"

LLD_HAS_DRIVER(elf)

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExportMarker = "kiln_export_";

/// lld takes its inputs by path. This holds them for the few milliseconds of a link.
class Workspace {
 public:
  explicit Workspace(const fs::path& parent)
      : folder_(parent, ".kiln-link-", "choose a folder that has room and that you may write to") {}

  std::string add(std::string_view bytes) {
    std::string path = folder_.path() / std::to_string(file_count_++);
    OutputFile file(path, fs::perms::owner_all);
    file.write(0, std::as_bytes(std::span(bytes)));
    file.commit();
    return path;
  }

 private:
  TemporaryFolder folder_;
  int file_count_ = 0;
};

/// One file is quicker to write than one for each kernel.
std::unique_ptr<llvm::MemoryBuffer> bundle(const std::vector<std::string_view>& objects) {
  std::vector<llvm::NewArchiveMember> members;
  members.reserve(objects.size());
  for (const std::string_view object : objects) members.emplace_back(llvm::MemoryBufferRef(object, "model.o"));
  return expect(llvm::writeArchiveToBuffer(members, llvm::SymtabWritingMode::NoSymtab, llvm::object::Archive::K_GNU,
                                           /*Deterministic=*/true, /*Thin=*/false));
}

/// The ABI's functions, without a prefix.
std::vector<std::string> exported_names(const Target& target) {
  const auto archive = expect(llvm::object::Archive::create(llvm::MemoryBufferRef(runtime_archive(target), "runtime")));
  std::vector<std::string> names;
  for (const auto& symbol : archive->symbols()) {
    llvm::StringRef name = symbol.getName();
    if (name.consume_front(kExportMarker)) names.push_back(name.str());
  }
  return names;
}

/// Refuses a prefix that would export a name that the runtime uses. The library would then call its own export.
void check_name_is_free(const Target& target, const std::string& prefix, const std::string& name) {
  const std::string exported = prefix + "_" + name;
  const auto mentions_it = [&](std::string_view file) { return file.find('\0' + exported + '\0') != file.npos; };
  if (mentions_it(runtime_archive(target)) || std::ranges::any_of(stub_libraries(target), mentions_it)) {
    throw error("the prefix {} would export {}, a function that the library itself calls", quote(prefix), exported)
        .help("choose another prefix");
  }
}

void run_lld(const std::vector<std::string>& arguments) {
  static std::mutex mutex;  // lld keeps state in globals.
  const std::lock_guard lock(mutex);
  std::vector<const char*> argv;
  argv.reserve(arguments.size());
  for (const std::string& argument : arguments) argv.push_back(argument.c_str());
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  const lld::Result result = lld::lldMain(argv, stream, stream, {{lld::Gnu, &lld::elf::link}});
  if (result.retCode != 0) throw InternalError("the library does not link:\n" + messages);
}

/// Runs lld and reads its output from a pipe. To write a regular file, lld would install LLVM's signal handlers in the
/// caller's process.
std::string lld_output(std::vector<std::string> arguments) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) throw system_failure("make a pipe for the linker");
  const Descriptor reading(ends[0]), writing(ends[1]);
  arguments.push_back("--output=" + writing.path());
  std::future<void> link = std::async(std::launch::async, run_lld, std::move(arguments));

  // The pipe's end is no sign that lld is done, since a child that another thread forks would hold it open.
  std::string output;
  for (bool is_done = false; !is_done;) {
    is_done = link.wait_for(std::chrono::milliseconds(1)) == std::future_status::ready;
    char block[1 << 16];
    for (ssize_t count = 0; (count = read(reading.get(), block, sizeof block)) > 0;) output.append(block, count);
  }
  link.get();
  return output;
}

}  // namespace

std::string link_library(const std::vector<std::string_view>& objects, const Target& target, const std::string& prefix,
                         const fs::path& folder) {
  Workspace files(folder);

  std::string aliases;
  std::string exports;
  for (const std::string& name : exported_names(target)) {
    check_name_is_free(target, prefix, name);
    aliases += fmt::format("\"{}_{}\" = {}{};\n", prefix, name, kExportMarker, name);
    exports += fmt::format("\"{}_{}\"; ", prefix, name);
  }
  std::vector<std::string> arguments{"ld.lld",
                                     "--shared",
                                     "--threads=1",
                                     "--gc-sections",
                                     "--no-undefined",
                                     "--eh-frame-hdr",
                                     "--hash-style=gnu",
                                     "-znow",
                                     "-znoexecstack",
                                     "--version-script=" + files.add("{ global: " + exports + "local: *; };"),
                                     "--whole-archive",
                                     files.add(bundle(objects)->getBuffer()),
                                     "--no-whole-archive",
                                     files.add(aliases),
                                     files.add(runtime_archive(target)),
                                     "--as-needed"};
  for (const std::string_view stub : stub_libraries(target)) arguments.push_back(files.add(stub));
  for (const char* option : {"max-page-size", "common-page-size"}) {
    arguments.push_back(fmt::format("-z{}={}", option, target.platform().largest_page_bytes));
  }
  if (target.is_arm()) {
    // Only on x86-64 does lld know that large data goes last.
    arguments.push_back("--script=" +
                        files.add(fmt::format("SECTIONS {{ {0} : {{ *({0}) }} }} INSERT AFTER .bss;", kWeightSection)));
    arguments.emplace_back("--fix-cortex-a53-843419");
  } else {
    arguments.emplace_back("-zlrodata-after-bss");
  }
  return lld_output(std::move(arguments));
}

std::string link_object(const std::vector<std::string_view>& objects, const Target& target, const std::string& prefix,
                        const fs::path& folder) {
  Workspace files(folder);
  // --force-group-allocation removes COMDAT groups, so that a later link does not merge this runtime's inline functions
  // with those of another model or of the program.
  std::vector<std::string> arguments{"ld.lld",
                                     "--relocatable",
                                     "--threads=1",
                                     "--gc-sections",
                                     "--force-group-allocation",
                                     "--whole-archive",
                                     files.add(bundle(objects)->getBuffer()),
                                     "--no-whole-archive",
                                     files.add(runtime_archive(target))};
  std::map<std::string, std::string> exports;
  for (const std::string& name : exported_names(target)) {
    check_name_is_free(target, prefix, name);
    exports[fmt::format("{}{}", kExportMarker, name)] = fmt::format("{}_{}", prefix, name);
    arguments.push_back(fmt::format("--undefined={}{}", kExportMarker, name));
  }
  return keep_only_exports(lld_output(std::move(arguments)), exports);
}

}  // namespace kiln
