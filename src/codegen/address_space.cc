#include "codegen/address_space.h"

#include "codegen/signature.h"
#include "support/diagnostic.h"

namespace kiln {
namespace {

/// A 32-bit Linux process has 3 GB of addresses for everything, and differences of pointers there are signed.
constexpr int64_t kMostIn32Bits = 2'000'000'000;
/// Offsets in such a file have 32 bits.
constexpr int64_t kMostInMachO = 4'000'000'000;
/// Windows loads no image of more than 0x77000000 bytes, and the code needs some of those.
constexpr int64_t kMostInDll = 1'900'000'000;

}  // namespace

void check_fits(const LibrarySpec& spec, int64_t weight_bytes, int64_t memory_bytes) {
  const Target& target = spec.versions.back().target;
  for (const TensorType& input : signature_of(spec).inputs)
    memory_bytes += volume(input.shape).value_or(0) * byte_size(input.dtype);
  const char* narrow = "narrow its weights with `kiln quantize --weights int4`, or compile for 64-bit Linux";
  if (target.pointer_bits() == 32 && weight_bytes + memory_bytes > kMostIn32Bits) {
    throw error("the model needs {} bytes, and {} has 32-bit addresses, with room for {}",
                with_separators(weight_bytes + memory_bytes), target.platform().name, with_separators(kMostIn32Bits))
        .note(fmt::format("{} of them are its weights, and the rest is for a run", with_separators(weight_bytes)))
        .help(weight_bytes > memory_bytes ? narrow
                                          : "give its inputs a smaller --shape, or compile for a 64-bit target");
  }
  const System system = target.platform().system;
  const int64_t most = system == System::kMacOs ? kMostInMachO : system == System::kWindows ? kMostInDll : INT64_MAX;
  if (weight_bytes > most) {
    Error fault = error("the model's weights take {} bytes, and a library for {} holds {}",
                        with_separators(weight_bytes), target.platform().name, with_separators(most));
    if (system == System::kWindows && spec.versions.front().target.isa != target.isa)
      fault = std::move(fault).help("each processor has a copy, so name one: --target x86_64-windows+x86-64-v3");
    throw std::move(fault).help(narrow);
  }
}

}  // namespace kiln
