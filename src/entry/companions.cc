#include "entry/companions.h"

#include "codegen/header.h"
#include "codegen/library_kind.h"
#include "codegen/link/import_library.h"
#include "codegen/web_module.h"

namespace kiln {
namespace {

std::string c_header(const BuiltLibrary& library) {
  const bool takes_arena = kind_of(library.path) == LibraryKind::kObject;
  return header_text(library.spec, takes_arena ? std::optional(library.memory) : std::nullopt);
}

std::string imports(const BuiltLibrary& library) {
  return import_library(library.path, library.spec.versions.back().target, library.spec.prefix);
}

std::string web_module(const BuiltLibrary& library) { return web_module_text(library.path); }
std::string web_types(const BuiltLibrary& library) { return web_types_text(library.spec); }

struct Row {
  /// The suffix of the platform's shared libraries.
  std::string_view platform;
  /// Takes the place of the library's own.
  std::string_view suffix;
  FileKind kind;
  decltype(Companion::content) content;
};

constexpr Row kRows[] = {
    {".wasm", ".mjs", FileKind::kWebModule, web_module}, {".wasm", ".d.mts", FileKind::kWebTypes, web_types},

    {".so", ".h", FileKind::kHeader, c_header},

    {".dylib", ".h", FileKind::kHeader, c_header},

    {".dll", ".h", FileKind::kHeader, c_header},         {".dll", ".lib", FileKind::kImportLibrary, imports},
};

}  // namespace

std::vector<Companion> library_companions(const std::filesystem::path& library, const CompileOptions& options) {
  const std::string_view platform = Target::library_suffix(options.targets);
  std::vector<Companion> companions;
  for (const Row& row : kRows) {
    if (row.platform != platform) continue;
    companions.push_back({{std::filesystem::path(library).replace_extension(row.suffix), row.kind}, row.content});
  }
  return companions;
}

}  // namespace kiln
