#include "loader/library.h"

#include <windows.h>

#include <fstream>
#include <vector>

#include "kiln/error.h"

namespace kiln {
namespace {

class DllFile {
 public:
  explicit DllFile(const std::string& path)
      : path_(path), file_(path, std::ios::binary | std::ios::ate), size_(file_.tellg()) {
    const uint64_t start = static_cast<DWORD>(read<IMAGE_DOS_HEADER>(0).e_lfanew);
    if (read<DWORD>(start) != IMAGE_NT_SIGNATURE) throw foreign("it is not a DLL");
    headers_ = read<IMAGE_NT_HEADERS64>(start);
    const IMAGE_FILE_HEADER& file = headers_.FileHeader;
    if ((file.Characteristics & IMAGE_FILE_DLL) == 0) throw foreign("it is a program for Windows, and not a DLL");
    if (file.Machine != IMAGE_FILE_MACHINE_AMD64) throw foreign("it is a DLL for a CPU other than x86-64");
    const uint64_t table = start + offsetof(IMAGE_NT_HEADERS64, OptionalHeader) + file.SizeOfOptionalHeader;
    uint64_t end = 0;
    for (size_t i = 0; i < file.NumberOfSections; ++i) {
      const auto& section = sections_.emplace_back(read<IMAGE_SECTION_HEADER>(table + i * sizeof sections_[0]));
      end = std::max(end, uint64_t{section.PointerToRawData} + section.SizeOfRawData);
    }
    require_bytes(end);
  }

  std::string api_symbol() {
    if (const DWORD address = headers_.OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_EXPORT].VirtualAddress) {
      const auto exports = read<IMAGE_EXPORT_DIRECTORY>(offset_of(address));
      for (uint64_t i = 0; i < exports.NumberOfNames; ++i) {
        const uint64_t offset = offset_of(read<DWORD>(offset_of(exports.AddressOfNames + i * sizeof(DWORD))));
        std::string name;
        std::getline(file_.seekg(static_cast<std::streamoff>(offset)), name, '\0');
        if (name.ends_with("_tensorkiln_api")) return name;
      }
    }
    throw foreign("it is a DLL that tensorkiln did not make");
  }

 private:
  [[nodiscard]] Error foreign(const std::string& reason) const {
    return Error(path_ + " is not a compiled model: " + reason)
        .help("make one with `kiln compile model.onnx --target x86_64-windows` or tensorkiln.compile");
  }

  void require_bytes(uint64_t count) const {
    if (count <= size_) return;
    throw Error(path_ + " is truncated: it has " + std::to_string(size_) + " bytes and needs at least " +
                std::to_string(count))
        .help("copy or compile it again");
  }

  template <typename Item>
  Item read(uint64_t offset) {
    require_bytes(offset + sizeof(Item));
    Item item{};
    file_.seekg(static_cast<std::streamoff>(offset)).read(reinterpret_cast<char*>(&item), sizeof item);
    return item;
  }

  [[nodiscard]] uint64_t offset_of(uint64_t address) const {
    for (const IMAGE_SECTION_HEADER& section : sections_) {
      if (const uint64_t within = address - section.VirtualAddress; within < section.SizeOfRawData)
        return section.PointerToRawData + within;
    }
    throw foreign("its table of exports is damaged");
  }

  std::string path_;
  std::ifstream file_;
  uint64_t size_;
  IMAGE_NT_HEADERS64 headers_{};
  std::vector<IMAGE_SECTION_HEADER> sections_;
};

}  // namespace

Library load_library(const std::string& path) {
  const std::string symbol = DllFile(path).api_symbol();
  const HMODULE module = LoadLibraryA(path.c_str());
  const auto get_api = module == nullptr ? nullptr : reinterpret_cast<void*>(GetProcAddress(module, symbol.c_str()));
  if (get_api == nullptr) {
    const DWORD code = GetLastError();
    throw Error("cannot load " + path + ": Windows error " + std::to_string(code)).help("copy or compile it again");
  }
  return {std::shared_ptr<HINSTANCE__>(module, FreeLibrary), reinterpret_cast<const KilnApi* (*)()>(get_api)()};
}

}  // namespace kiln
