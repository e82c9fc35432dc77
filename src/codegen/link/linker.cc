#include "codegen/link/linker.h"

#include <lld/Common/Driver.h>
#include <llvm/Object/Archive.h>
#include <llvm/Object/ArchiveWriter.h>
#include <llvm/Support/raw_ostream.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <list>
#include <mutex>
#include <system_error>

#include "codegen/link/embedded.h"
#include "ir/diagnostic.h"

LLD_HAS_DRIVER(elf)

namespace kiln {
namespace {

constexpr std::string_view kExportMarker = "kiln_export_";

/// lld reads its inputs by path. These have one, without a temporary folder to need or to leave behind.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view bytes) : descriptor_(memfd_create("kiln", MFD_CLOEXEC)) {
    if (descriptor_ < 0) fail(errno);
    llvm::raw_fd_ostream out(descriptor_, false, true);
    out << bytes;
    const std::error_code problem = out.error();
    out.clear_error();
    const int code = problem ? problem.value() : (access(path().c_str(), R_OK) == 0 ? 0 : errno);
    if (code == 0) return;
    close(descriptor_);
    fail(code);
  }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() { close(descriptor_); }

  [[nodiscard]] std::string path() const { return fmt::format("/proc/self/fd/{}", descriptor_); }

 private:
  [[noreturn]] static void fail(int code) {
    throw error("cannot hand the linker its inputs: {}", std::generic_category().message(code))
        .help("compiling needs /proc, a few free file descriptors and memory for the code");
  }

  int descriptor_;
};

template <typename T>
T expect(llvm::Expected<T> value) {
  if (!value) throw InternalError(llvm::toString(value.takeError()));
  return std::move(*value);
}

/// One archive takes one file descriptor, however many kernels there are.
std::unique_ptr<llvm::MemoryBuffer> bundle(const std::vector<std::string_view>& objects) {
  std::vector<llvm::NewArchiveMember> members;
  members.reserve(objects.size());
  for (const std::string_view object : objects) members.emplace_back(llvm::MemoryBufferRef(object, "model.o"));
  return expect(llvm::writeArchiveToBuffer(members, llvm::SymtabWritingMode::NoSymtab, llvm::object::Archive::K_GNU,
                                           /*Deterministic=*/true, /*Thin=*/false));
}

/// The ABI's functions, without a prefix.
std::vector<std::string> exported_names() {
  const auto archive = expect(llvm::object::Archive::create(llvm::MemoryBufferRef(runtime_archive(), "runtime")));
  std::vector<std::string> names;
  for (const auto& symbol : archive->symbols()) {
    llvm::StringRef name = symbol.getName();
    if (name.consume_front(kExportMarker)) names.push_back(name.str());
  }
  return names;
}

std::string run_lld(const std::vector<std::string>& arguments) {
  static std::mutex mutex;  // lld keeps state in globals.
  const std::lock_guard lock(mutex);
  std::vector<const char*> argv;
  argv.reserve(arguments.size());
  for (const std::string& argument : arguments) argv.push_back(argument.c_str());
  std::string image;
  std::string problems;
  llvm::raw_string_ostream image_stream(image);
  llvm::raw_string_ostream problem_stream(problems);
  const lld::Result result = lld::lldMain(argv, image_stream, problem_stream, {{lld::Gnu, &lld::elf::link}});
  if (result.retCode != 0) throw InternalError("the library does not link:\n" + problems);
  return image;
}

}  // namespace

std::string link_library(const std::vector<std::string_view>& objects, const std::string& prefix) {
  std::list<MemoryFile> files;
  const auto file = [&](std::string_view bytes) { return files.emplace_back(bytes).path(); };

  std::string aliases;
  std::string exports;
  for (const std::string& name : exported_names()) {
    aliases += fmt::format("\"{}_{}\" = {}{};\n", prefix, name, kExportMarker, name);
    exports += fmt::format("\"{}_{}\"; ", prefix, name);
  }
  std::vector<std::string> arguments{"ld.lld",
                                     "--shared",
                                     "--output=-",
                                     "--threads=1",
                                     "--gc-sections",
                                     "--no-undefined",
                                     "--eh-frame-hdr",
                                     "--hash-style=gnu",
                                     "-znow",
                                     "-znoexecstack",
                                     "-zlrodata-after-bss",
                                     "--version-script=" + file("{ global: " + exports + "local: *; };"),
                                     "--whole-archive",
                                     file(bundle(objects)->getBuffer()),
                                     "--no-whole-archive",
                                     file(aliases),
                                     file(runtime_archive()),
                                     "--as-needed"};
  for (const std::string_view stub : stub_libraries()) arguments.push_back(file(stub));
  return run_lld(arguments);
}

}  // namespace kiln
