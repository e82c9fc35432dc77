#pragma once

#include <llvm/Support/Error.h>

#include <utility>

#include "support/diagnostic.h"

namespace kiln {

/// The result of a call into LLVM that only a fault of ours could make fail.
template <typename T>
T expect(llvm::Expected<T> value) {
  if (!value) throw InternalError(llvm::toString(value.takeError()));
  return std::move(*value);
}

}  // namespace kiln
