#pragma once

#include <filesystem>
#include <memory>

#include "frontends/onnx/file/proto.h"

namespace kiln::onnx_frontend {

/// What read_model parses, for a tool that edits a model in place and so needs no copy of its weights.
std::shared_ptr<pb::ModelProto> read_proto(const std::filesystem::path& path);

}  // namespace kiln::onnx_frontend
