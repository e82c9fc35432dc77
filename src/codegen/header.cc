#include "codegen/header.h"

#include <fmt/format.h>

#include <vector>

#include "codegen/signature.h"
#include "support/diagnostic.h"

namespace kiln {

/// The text of include/kiln/abi.h, from src/runtime/CMakeLists.txt.
extern const char kAbiText[];

namespace {

constexpr std::string_view kFunctions = R"(
/* KilnApi, above, documents these. */
const KilnModelInfo* {0}_describe(void);
KilnStatus {0}_create(const KilnOptions* options, KilnContext** context);
KilnStatus {0}_run(KilnContext* context, const DLTensor* inputs, int32_t input_count,
    DLTensor* outputs, int32_t output_count);
const char* {0}_last_error(const KilnContext* context);
void {0}_destroy(KilnContext* context);
KilnStatus {0}_output_shapes(KilnContext* context, const DLTensor* inputs, int32_t input_count,
    DLTensor* outputs, int32_t output_count);
size_t {0}_memory_needed(const KilnOptions* options, const DLTensor* inputs, int32_t input_count);
const KilnKernelProfile* {0}_profile(KilnContext* context, int32_t* count);
const char* {0}_gpu_name(const KilnContext* context);
KilnStatus {0}_step(KilnContext* context, const DLTensor* inputs, int32_t input_count,
    DLTensor* outputs, int32_t output_count);
KilnStatus {0}_reset_states(KilnContext* context);
KilnStatus {0}_get_state(KilnContext* context, int32_t index, DLTensor* value);
KilnStatus {0}_set_state(KilnContext* context, int32_t index, const DLTensor* value);
KilnStatus {0}_generate(KilnContext* context, const KilnGeneration* generation,
    int (*on_token)(void* user, int64_t token), void* user);
KilnStatus {0}_begin_generation(KilnContext* context, const KilnGeneration* generation);
KilnStatus {0}_next_token(KilnContext* context, int64_t* token);
const KilnApi* {0}_tensorkiln_api(void);
)";

constexpr std::string_view kArena = R"(
/* This object uses no system. Before any other call, give it memory, which it keeps. More may be given later. */
void {0}_give_arena(void* memory, size_t bytes);
/* The size of arena in which the calls so far would have fitted. Of several, all but the last count whole. */
size_t {0}_arena_used(void);
/* {2} */
#define {0}_arena_bytes {1}
)";

/// A comment of one line, in which nothing ends it, opens another or forms a trigraph.
std::string comment(std::string_view text) {
  std::string result = "/* ";
  for (const char c : text) {
    const char last = result.back();
    if ((last == '*' && c == '/') || (last == '/' && c == '*') || (last == '?' && c == '?')) result += '\\';
    result += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
  }
  return result + " */";
}

std::string_view part_name(const Port& port, int part) {
  if (port.is_optional && part == 0) return ", whether it is present";
  if (!port.is_sequence) return "";
  return part + 1 == port.tensor_count() ? ", the shapes of its items" : ", the elements of its items";
}

std::string constants(std::string_view prefix, std::string_view side, const std::vector<Port>& ports,
                      const std::vector<TensorType>& tensors) {
  std::string text = "enum {\n";
  size_t index = 0;
  for (const Port& port : ports) {
    for (int part = 0; part < port.tensor_count(); ++part, ++index) {
      const TensorType& type = tensors.at(index);
      const std::string about =
          fmt::format("{} {} is {}{}: {}", side, index, quote(port.name), part_name(port, part), type);
      text += fmt::format("  {}\n", comment(about));
      if (is_static(type.shape))
        text += fmt::format("  {}_{}{}_elements = {},\n", prefix, side, index, volume(type.shape).value());
    }
  }
  return text + fmt::format("  {}_{}_count = {}\n}};\n\n", prefix, side, index);
}

}  // namespace

std::string header_text(const LibrarySpec& spec, const std::optional<MemoryNeed>& arena) {
  const std::string& prefix = spec.prefix;
  const Signature signature = signature_of(spec);
  std::string text = "/* A model compiled by tensorkiln. Its own declarations are at the end. */\n";
  text += fmt::format("#ifndef KILN_MODEL_{0}_H_\n#define KILN_MODEL_{0}_H_\n\n", prefix);
  text += kAbiText;
  text += "\n#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n";
  text += constants(prefix, "input", spec.inputs, signature.inputs);
  text += constants(prefix, "output", spec.outputs, signature.outputs);
  text += fmt::format(kFunctions.substr(1), prefix);
  if (arena) {
    text += fmt::format(kArena, prefix, arena->bytes,
                        arena->may_grow ? "For one context. Runs of this model take more, which arena_used measures."
                                        : "Enough for one context and its runs.");
  }
  return text + "\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n";
}

}  // namespace kiln
