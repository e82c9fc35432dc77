#pragma once

#include "binding.h"

namespace kiln::python {

/// What InferenceSession needs of the compiler: a file's signature, and the keys of its cache.
void define_session_support(nb::module_& module);

}  // namespace kiln::python
