#pragma once

#include <filesystem>
#include <vector>

namespace kiln::onnx_frontend {

class ModelFile;

/// Every file that the model at `path` names as external data, even for a part that is cut off.
std::vector<std::filesystem::path> external_data_files(const ModelFile& model, const std::filesystem::path& path);

}  // namespace kiln::onnx_frontend
