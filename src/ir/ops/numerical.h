#pragma once
// Numerical algorithms that are a sequence of dependent steps, which the runtime carries out in float64.
//
//   fourier(x)       x is f64[outer, n, inner, 2], of complex numbers; the discrete Fourier transform along axis 1,
//                    with no scaling
//   determinant(x)   x is f64[batch..., n, n]

#include "ir/builder.h"

namespace kiln {

struct FourierAttrs : dmlc::Parameter<FourierAttrs> {
  bool inverse = false;
  DMLC_DECLARE_PARAMETER(FourierAttrs) {
    DMLC_DECLARE_FIELD(inverse).set_default(false).describe("Whether the exponent is positive.");
  }
};

}  // namespace kiln
