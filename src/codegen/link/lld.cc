#include "codegen/link/lld.h"

#include <fcntl.h>
#include <lld/Common/Driver.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/Object/Archive.h>
#include <llvm/Object/ArchiveWriter.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <mutex>

#include "codegen/link/expect.h"
#include "codegen/link/weights.h"
#include "codegen/machine.h"
#include "support/descriptor.h"
#include "support/diagnostic.h"

LLD_HAS_DRIVER(coff)
LLD_HAS_DRIVER(elf)
LLD_HAS_DRIVER(macho)
LLD_HAS_DRIVER(wasm)

namespace kiln {
namespace {

void run_lld(const std::vector<std::string>& arguments) {
  static std::mutex mutex;  // lld keeps state in globals.
  const std::lock_guard lock(mutex);
  std::vector<const char*> argv;
  argv.reserve(arguments.size());
  for (const std::string& argument : arguments) argv.push_back(argument.c_str());
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  const lld::Result result = lld::lldMain(argv, stream, stream,
                                          {{lld::Gnu, &lld::elf::link},
                                           {lld::Darwin, &lld::macho::link},
                                           {lld::WinLink, &lld::coff::link},
                                           {lld::Wasm, &lld::wasm::link}});
  if (result.retCode != 0) throw InternalError("the library does not link:\n" + messages);
}

}  // namespace

Workspace::Workspace(const LinkJob& job)
    : folder_(job.path.parent_path(), ".kiln-link-", "choose a folder that has room and that you may write to") {}

std::string Workspace::add(std::string_view bytes) {
  const std::filesystem::path path = new_path();
  OutputFile file(path, std::filesystem::perms::owner_all);
  file.write(0, std::as_bytes(std::span(bytes)));
  file.commit();
  return path;
}

std::string archive_of(const std::vector<std::string_view>& objects, std::string_view name) {
  std::vector<llvm::NewArchiveMember> members;
  members.reserve(objects.size());
  for (const std::string_view object : objects) members.emplace_back(llvm::MemoryBufferRef(object, name));
  return expect(llvm::writeArchiveToBuffer(members, llvm::SymtabWritingMode::NormalSymtab, llvm::object::Archive::K_GNU,
                                           /*Deterministic=*/true, /*Thin=*/false))
      ->getBuffer()
      .str();
}

std::vector<std::string> exported_names(const std::vector<std::string_view>& files, const std::string& prefix) {
  std::vector<std::string> names;
  for (const std::string_view file : files) {
    if (!file.starts_with(llvm::object::ArchiveMagic)) continue;
    const auto archive = expect(llvm::object::Archive::create(llvm::MemoryBufferRef(file, "runtime")));
    for (const auto& symbol : archive->symbols()) {
      llvm::StringRef name = symbol.getName();
      name.consume_front("_");  // As Mach-O spells it.
      if (name.consume_front(kExportMarker)) names.push_back(name.str());
    }
  }
  for (const std::string& name : names) {
    const std::string exported = fmt::format("{}_{}", prefix, name);
    const auto mentions_it = [&](std::string_view file) {
      return file.find('\0' + exported + '\0') != file.npos || file.find('\0' + ('_' + exported) + '\0') != file.npos;
    };
    if (std::ranges::none_of(files, mentions_it)) continue;
    throw error("the prefix {} would export {}, a function that the library itself calls", quote(prefix), exported)
        .help("choose another prefix");
  }
  return names;
}

std::string weight_placeholder(const Target& target, std::string_view section, int64_t alignment) {
  llvm::LLVMContext context;
  llvm::Module module("weights", context);
  const auto machine = make_baseline_machine(target, llvm::CodeGenOptLevel::None);
  set_machine(module, *machine);
  llvm::Constant* word = llvm::IRBuilder<>(context).getInt64(1);
  auto* weights = llvm::cast<llvm::GlobalVariable>(module.getOrInsertGlobal(weight_symbol(target), word->getType()));
  weights->setInitializer(word);
  weights->setConstant(true);
  weights->setVisibility(llvm::GlobalValue::HiddenVisibility);
  weights->setSection(section);
  weights->setAlignment(llvm::Align(alignment));
  return emit_object(*machine, module);
}

// Through a pipe. To write a regular file, lld would install LLVM's signal handlers in the caller's process.
std::string lld_output(std::vector<std::string> arguments) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) throw system_failure("make a pipe for the linker");
  const Descriptor reading(ends[0]), writing(ends[1]);
  arguments.back() += writing.path();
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

void write_around_weights(const LinkJob& job, std::string_view head, std::string_view tail) {
  job.file.resize(std::ssize(head) + job.weight_bytes + std::ssize(tail));
  job.write_weights(job.file, std::ssize(head));
  job.file.write(0, std::as_bytes(std::span(head)));
  job.file.write(std::ssize(head) + job.weight_bytes, std::as_bytes(std::span(tail)));
}

}  // namespace kiln
