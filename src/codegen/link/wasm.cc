// WebAssembly modules. The memory holds the caller's stack, which traps when it overflows, then the weights, the
// runtime's own data, and the heap. It is imported, so that runtime/web can choose one that threads share.
#include <llvm/ADT/StringExtras.h>
#include <llvm/BinaryFormat/Wasm.h>
#include <llvm/Support/LEB128.h>
#include <llvm/Support/MathExtras.h>

#include "codegen/link/lld.h"
#include "runtime/os/web.h"
#include "support/diagnostic.h"

namespace kiln {
namespace {

using runtime::os::kWebStackBytes;

/// Past this, addresses would be negative in JavaScript and in C's signed sizes.
constexpr int64_t kMostMemoryBytes = int64_t{1} << 31;
/// The magic number and the version.
constexpr size_t kPreambleBytes = 8;

/// Only what runtime/web calls, since a page downloads all that these reach. Each module has its names to itself, so
/// they need no prefix.
constexpr std::string_view kExports =
    "__stack_pointer __wasm_call_ctors kiln_web_allocate kiln_web_release kiln_web_allow_blocking "
    "kiln_web_report_crash "
    "kiln_web_create kiln_web_new_seat kiln_web_offer_seat kiln_web_serve kiln_export_describe kiln_export_run "
    "kiln_export_last_error kiln_export_destroy kiln_export_output_shapes kiln_export_profile kiln_export_step "
    "kiln_export_reset_states kiln_export_get_state kiln_export_set_state";
constexpr std::string_view kGenerationExports = " kiln_export_begin_generation kiln_export_next_token";

uint64_t take_number(std::string_view& bytes) {
  unsigned length = 0;
  const uint64_t number = llvm::decodeULEB128(reinterpret_cast<const uint8_t*>(bytes.data()), &length);
  bytes.remove_prefix(length);
  return number;
}

/// Writes the module with one more segment at the end of its data: the weights.
void write_with_weights(const LinkJob& job, std::string_view module) {
  std::string head(module.substr(0, kPreambleBytes));
  llvm::raw_string_ostream out(head);
  for (std::string_view rest = module.substr(kPreambleBytes); !rest.empty();) {
    const char id = rest.front();
    rest.remove_prefix(1);
    const uint64_t size = take_number(rest);
    std::string_view section = rest.substr(0, size);
    rest.remove_prefix(size);
    ensure(id != llvm::wasm::WASM_SEC_DATACOUNT, "the module's code names a segment of data");
    out << id;
    if (id != llvm::wasm::WASM_SEC_DATA) {
      llvm::encodeULEB128(size, out);
      out << section;
      continue;
    }
    std::string segments;
    llvm::raw_string_ostream data(segments);
    llvm::encodeULEB128(take_number(section) + 1, data);
    data << section << '\0' << char{llvm::wasm::WASM_OPCODE_I32_CONST};
    llvm::encodeSLEB128(kWebStackBytes, data);
    data << char{llvm::wasm::WASM_OPCODE_END};
    llvm::encodeULEB128(job.weight_bytes, data);
    llvm::encodeULEB128(segments.size() + job.weight_bytes, out);
    out << segments;
    return write_around_weights(job, head, rest);
  }
  throw InternalError("the module has no data");
}

}  // namespace

void link_wasm(const LinkJob& job) {
  Workspace files(job);
  std::vector<std::string> arguments{
      "wasm-ld",
      "--threads=1",
      "--no-entry",
      "--strip-all",
      "--compress-relocations",
      "--import-memory",
      fmt::format("--max-memory={}", kMostMemoryBytes),
      "--stack-first",
      fmt::format("-zstack-size={}", kWebStackBytes),
      fmt::format("--global-base={}", kWebStackBytes + llvm::alignTo(job.weight_bytes, 64)),
      "--fatal-warnings",
      "--whole-archive",
      files.add_all(job.objects),
      "--no-whole-archive"};
  for (const std::string_view file : job.system_files) arguments.push_back(files.add(file));
  const std::string exports = fmt::format("{}{}", kExports, job.can_generate ? kGenerationExports : "");
  for (const llvm::StringRef name : llvm::split(exports, ' ')) arguments.push_back("--export=" + name.str());
  arguments.insert(arguments.end(), {"-o", ""});
  write_with_weights(job, lld_output(std::move(arguments)));
}

}  // namespace kiln
