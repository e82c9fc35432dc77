#include "session_support.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "entry/cache_settings.h"
#include "frontends/onnx/signature.h"

namespace kiln::python {
namespace {

using onnx_frontend::DeclaredValue, onnx_frontend::Signature;

nb::list describe(const std::vector<DeclaredValue>& values) {
  nb::list described;
  for (const DeclaredValue& value : values) {
    described.append(nb::make_tuple(value.name, value.element_type, value.shape, value.texts, value.keys));
  }
  return described;
}

nb::dict signature(const nb::bytes& model, bool is_path) {
  const std::string_view source(model.c_str(), model.size());
  const Signature found = [&] {
    const WithoutGil released;
    return signature_of(*(is_path ? onnx_frontend::read_model(source) : onnx_frontend::parse_model(source)));
  }();
  nb::dict described;
  described["inputs"] = describe(found.inputs);
  described["defaulted"] = describe(found.defaulted);
  described["outputs"] = describe(found.outputs);
  described["data_files"] = found.data_files;
  described["descriptions"] = found.descriptions;
  described["metadata"] = found.metadata;
  described["version"] = found.version;
  return described;
}

std::string hexadecimal(XXH128_hash_t hash) { return fmt::format("{:016x}{:016x}", hash.high64, hash.low64); }

std::string digest(const nb::bytes& bytes) {
  const std::string_view view(bytes.c_str(), bytes.size());
  const WithoutGil released;
  return hexadecimal(XXH3_128bits(view.data(), view.size()));
}

/// Reads rather than maps, since another process may cut the file short.
std::optional<std::string> digest_file(int file, int64_t size) {
  constexpr int64_t kBlock = 256 << 10;
  const WithoutGil released;
  std::vector<char> block(kBlock);
  XXH3_state_t state;
  XXH3_128bits_reset(&state);
  for (int64_t done = 0; done < size;) {
    const ssize_t count = pread(file, block.data(), std::min(kBlock, size - done), done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return std::nullopt;
    XXH3_128bits_update(&state, block.data(), count);
    done += count;
  }
  return hexadecimal(XXH3_128bits_digest(&state));
}

nb::tuple settings() {
  const auto [folder, most_bytes, build] = cache_settings();
  return nb::make_tuple(folder.string(), most_bytes, build);
}

}  // namespace

void define_session_support(nb::module_& module) {
  module.def("signature", signature).def("digest", digest).def("digest_file", digest_file);
  module.def("cache_settings", settings).def("target_identity", target_identity);
}

}  // namespace kiln::python
