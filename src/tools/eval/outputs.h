#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kiln/abi.h"

namespace kiln::eval {

/// A copy of one of a model's outputs, whatever its type.
struct Output {
  std::string name;
  std::vector<int64_t> shape;
  std::vector<float> values;
  bool is_integer = false;
};
using Outputs = std::vector<Output>;

/// Leaves out sequences, optionals and types of under 16 bits that are not integers.
Outputs copy_outputs(const KilnSignature& signature, const std::vector<DLTensor>& tensors);

/// The part of each output that belongs to sample `row` of a batch, with a first axis of 1. An output that has no batch
/// axis is an Error, unless the batch is of one.
Outputs sample_outputs(const Outputs& outputs, int64_t row, int64_t batch_size);

/// `"boxes" [1, 100, 4], "scores" [1, 100]`.
std::string to_string(const Outputs& outputs);

}  // namespace kiln::eval
