#include "codegen/web_module.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/JSON.h>

#include <algorithm>

#include "codegen/link/embedded.h"
#include "codegen/signature.h"

namespace kiln {
namespace {

constexpr std::string_view kMark = "// A model compiled by tensorkiln.";

std::string embedded_text(std::string_view key) { return fmt::to_string(fmt::join(embedded_files(key), "\n")); }

/// Every visitor of a page downloads the module, and its comments are a tenth of it.
std::string without_comment_lines(const std::string& script) {
  std::string code;
  for (const llvm::StringRef line : llvm::split(llvm::StringRef(script).rtrim(), '\n')) {
    const llvm::StringRef text = line.trim();
    if (!text.starts_with("//") && !(text.starts_with("/**") && text.ends_with("*/"))) code.append(line).append("\n");
  }
  return code;
}

std::string relative_url(const std::string& file_name) {
  std::string url = "./";
  for (const char c : file_name) {
    const bool is_plain = llvm::isAlnum(c) || c == '.' || c == '-' || c == '_';
    url += is_plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return url;
}

std::string string_literal(const std::string& text) {
  std::string json;
  llvm::raw_string_ostream(json) << llvm::json::Value(llvm::json::isUTF8(text) ? text : llvm::json::fixUTF8(text));
  // TypeScript ends a line at these too.
  for (const auto& [raw, escaped] :
       {std::pair{"\u0085", "\\u0085"}, std::pair{"\u2028", "\\u2028"}, std::pair{"\u2029", "\\u2029"}})
    json = llvm::join(llvm::split(json, raw), escaped);
  return json;
}

/// As in runtime/web/ports.js.
std::string_view array_class(DType dtype) {
  switch (dtype) {
    case DType::kF32:
      return "Float32Array";
    case DType::kF64:
      return "Float64Array";
    case DType::kI8:
      return "Int8Array";
    case DType::kI16:
      return "Int16Array";
    case DType::kI32:
      return "Int32Array";
    case DType::kI64:
      return "BigInt64Array";
    case DType::kU32:
      return "Uint32Array";
    case DType::kU64:
      return "BigUint64Array";
    default:
      return byte_size(dtype) == 2 ? "Uint16Array" : "Uint8Array";
  }
}

struct TypedPort {
  const Port* port;
  /// Of the value, or of a sequence's elements.
  TensorType type;
  int first_tensor;
};

std::vector<TypedPort> typed(const std::vector<Port>& ports, const std::vector<TensorType>& tensors) {
  std::vector<TypedPort> result;
  for (int first = 0; const Port& port : ports) {
    result.push_back({&port, tensors.at(first + (port.is_optional ? 1 : 0)), first});
    first += port.tensor_count();
  }
  return result;
}

std::string input_member(const TypedPort& input) {
  const auto& [port, type, first] = input;
  const std::string data =
      fmt::format("{}{}", array_class(type.dtype), type.dtype == DType::kU8 ? " | Uint8ClampedArray" : "");
  std::string value = fmt::format("Tensor<{}>", data);
  if (port->is_sequence) {
    value = fmt::format("readonly {}[]", value);
  } else if (std::ranges::count_if(type.shape, [](const Dim& size) { return !size.is_static(); }) <= 1) {
    value += " | " + data;
  }
  return fmt::format(fmt::runtime(port->is_optional ? "  {}?: {} | null;\n" : "  {}: {};\n"),
                     string_literal(port->name), value);
}

std::string output_member(const TypedPort& output, bool has_one_rank) {
  const auto& [port, type, first] = output;
  std::vector<std::string> sizes;
  for (const Dim& size : type.shape) sizes.push_back(size.is_static() ? std::to_string(size.value()) : "number");
  const std::string shape =
      has_one_rank && !port->is_sequence ? fmt::format(", readonly [{}]", fmt::join(sizes, ", ")) : "";
  return fmt::format("  {}: Tensor<{}{}>{}{};\n", string_literal(port->name), array_class(type.dtype), shape,
                     port->is_sequence ? "[]" : "", port->is_optional ? " | null" : "");
}

}  // namespace

std::string web_module_text(const std::filesystem::path& library) {
  // In this form, bundlers see that the file is needed.
  return fmt::format(
      "{} It exports `load`, which is at the end.\n\n"
      "const defaultSource = () => new URL(\"{}\", import.meta.url);\n\n{}",
      kMark, relative_url(library.filename()), without_comment_lines(embedded_text("web_module")));
}

std::string web_types_text(const LibrarySpec& spec) {
  const Signature signature = signature_of(spec);
  const std::vector<TypedPort> inputs = typed(spec.inputs, signature.inputs),
                               outputs = typed(spec.outputs, signature.outputs);
  const bool has_one_rank = std::ranges::none_of(spec.versions, &Version::is_alternative);

  std::string text = fmt::format("{}\n\nexport interface Inputs {{\n", kMark);
  for (const TypedPort& input : inputs) text += input_member(input);
  text += "}\n\nexport interface Outputs {\n";
  for (const TypedPort& output : outputs) text += output_member(output, has_one_rank);

  text += "}\n\nexport interface StateValues {\n";
  std::string state_outputs = "never";
  for (const State& state : spec.states) {
    text += output_member(*std::ranges::find(inputs, state.input, &TypedPort::first_tensor), false);
    state_outputs +=
        " | " + string_literal(std::ranges::find(outputs, state.output, &TypedPort::first_tensor)->port->name);
  }
  text +=
      fmt::format("}}\n\nexport type StateInput = keyof StateValues;\nexport type StateOutput = {};\n", state_outputs);
  text += fmt::format("export type Model = PlainModel{}{};\n\n", spec.states.empty() ? "" : " & States",
                      spec.decoder.logits < 0 ? "" : " & Generation");
  return text + embedded_text("web_types");
}

}  // namespace kiln
