#pragma once
// Operators on 8-bit tensors, whose element q stands for (q - zero) * scale.

#include "ir/builder.h"

namespace kiln {

inline bool is_byte(DType dtype) { return dtype == DType::kU8 || dtype == DType::kI8; }
/// The least value of u8 or i8. The greatest is 255 more.
inline int lowest_byte(DType dtype) { return dtype == DType::kU8 ? 0 : -128; }

/// `weights - zero` for 8-bit constants, as i8 if that holds them and else as i16. `zero` has rank 0 or broadcasts.
Expr centered_weights(const Expr& weights, const Expr& zero);

namespace op {

/// These broadcast as numpy does.
Expr quantize(Builder& b, const Expr& x, const Expr& scale, const Expr& zero);
Expr dequantize(Builder& b, const Expr& q, const Expr& scale, const Expr& zero);
struct DynamicallyQuantized {
  Expr bytes, scale, zero;
};
/// To u8, with the one scale and zero point that span 0 and all of `x`.
DynamicallyQuantized quantize_dynamically(Builder& b, const Expr& x);
/// With the vectors and broadcasting of op::matmul.
Expr integer_matmul(Builder& b, const Expr& x, const Expr& w, const Expr& zero);

}  // namespace op
}  // namespace kiln
