#pragma once

#include <onnx/onnx_pb.h>

#include <string_view>

namespace kiln::onnx_frontend {

namespace pb = ::kiln_onnx;

/// The default domain has two spellings.
inline std::string_view canonical_domain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

}  // namespace kiln::onnx_frontend
