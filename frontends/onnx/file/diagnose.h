#pragma once

#include <string>
#include <string_view>

#include "kiln/error.h"

namespace kiln::onnx_frontend {

/// Says why `bytes` are not an ONNX model, and what they are instead if that can be told. `subject` names the file.
Error diagnose(std::string_view bytes, const std::string& subject);

}  // namespace kiln::onnx_frontend
