#pragma once
// What the file says of one tensor: its type, its constant elements and its quantization.

#include <optional>

#include "frontends/tflite/model_file.h"

namespace kiln::tflite_frontend {

/// 4-bit integers are i8 here.
DType dtype_of(const Tensor& tensor);
/// Whether the file holds its elements, of which there may be none.
bool is_constant(const Tensor& tensor);
/// Dense, even if it is stored sparse.
Expr read_constant(const ModelFile& file, const Tensor& tensor);

/// An element q stands for (q - zero) * scale. There is one of each, or one for each index of `axis`.
struct Quantization {
  std::vector<float> scales;
  Ints zeros;
  int axis = 0;
};
/// Empty unless the tensor holds integers of up to 16 bits, and has a scale.
std::optional<Quantization> quantization_of(const Tensor& tensor);

}  // namespace kiln::tflite_frontend
