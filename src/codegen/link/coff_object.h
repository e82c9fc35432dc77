#pragma once
// Small object files for x86-64 Windows that hold tables and no code.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

struct CoffObject {
  /// The linker adds a symbol's address within the image to the 32 bits at `offset`.
  struct Reference {
    uint32_t offset, symbol;
  };
  struct Section {
    /// Of at most 8 characters.
    std::string_view name;
    /// Besides those of readable data.
    uint32_t flags;
    std::string bytes;
    std::vector<Reference> references;
  };
  /// Stands at the start of a section. Those count from 1, and 0 is for a symbol that is defined elsewhere.
  struct Symbol {
    std::string name;
    uint16_t section;
    uint8_t storage_class;
  };

  [[nodiscard]] std::string bytes() const;

  std::vector<Section> sections;
  std::vector<Symbol> symbols;
};

/// Those of one of LLVM's little-endian records.
template <typename Record>
std::string record_bytes(const Record& record) {
  return {reinterpret_cast<const char*>(&record), sizeof record};
}

}  // namespace kiln
