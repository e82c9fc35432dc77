#include "tools/eval/outputs.h"

#include <bit>
#include <functional>
#include <numeric>
#include <span>

#include "support/diagnostic.h"

namespace kiln::eval {
namespace {

template <typename T>
bool read_as(const DLTensor& tensor, uint8_t code, std::vector<float>& values) {
  if (tensor.dtype.code != code || tensor.dtype.bits != 8 * sizeof(T)) return false;
  const auto* next = reinterpret_cast<const T*>(static_cast<const char*>(tensor.data) + tensor.byte_offset);
  for (float& value : values) {
    value = code == KILN_BFLOAT ? std::bit_cast<float>(static_cast<uint32_t>(*next) << 16) : static_cast<float>(*next);
    ++next;
  }
  return true;
}

template <typename... Types>
bool read_as_any(const DLTensor& tensor, uint8_t code, std::vector<float>& values) {
  return (read_as<Types>(tensor, code, values) || ...);
}

}  // namespace

Outputs copy_outputs(const KilnSignature& signature, const std::vector<DLTensor>& tensors) {
  Outputs outputs;
  for (const KilnPort& port : std::span(signature.ports, signature.port_count)) {
    if (port.is_sequence != 0 || port.is_optional != 0) continue;
    const DLTensor& tensor = tensors[port.first_tensor];
    Output output{port.name, {tensor.shape, tensor.shape + tensor.ndim}};
    output.values.resize(std::reduce(output.shape.begin(), output.shape.end(), int64_t{1}, std::multiplies<>()));
    output.is_integer = read_as_any<int8_t, int16_t, int32_t, int64_t>(tensor, KILN_INT, output.values) ||
                        read_as_any<uint8_t, uint16_t, uint32_t, uint64_t>(tensor, KILN_UINT, output.values);
    if (output.is_integer || read_as_any<float, _Float16, double>(tensor, KILN_FLOAT, output.values) ||
        read_as<uint16_t>(tensor, KILN_BFLOAT, output.values)) {
      outputs.push_back(std::move(output));
    }
  }
  return outputs;
}

Outputs sample_outputs(const Outputs& outputs, int64_t row, int64_t batch_size) {
  if (batch_size == 1) return outputs;
  Outputs parts;
  for (const Output& output : outputs) {
    if (output.shape.empty() || output.shape.front() != batch_size) {
      throw error("the output {} is [{}], which does not divide among a batch of {}", quote(output.name),
                  fmt::join(output.shape, ", "), batch_size)
          .help("export the model with a batch size of 1, or choose other outputs with --outputs");
    }
    const int64_t count = std::ssize(output.values) / batch_size;
    const auto first = output.values.begin() + row * count;
    parts.push_back({output.name, output.shape, {first, first + count}, output.is_integer});
    parts.back().shape.front() = 1;
  }
  return parts;
}

std::string to_string(const Outputs& outputs) {
  std::vector<std::string> parts;
  for (const Output& output : outputs)
    parts.push_back(fmt::format("{} [{}]", quote(output.name), fmt::join(output.shape, ", ")));
  return fmt::to_string(fmt::join(parts, ", "));
}

}  // namespace kiln::eval
