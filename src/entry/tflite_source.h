#pragma once

#include "entry/source.h"

namespace kiln {

/// Goes by the file's first bytes. False if it cannot be read.
bool is_tflite(const std::filesystem::path& path);

/// These give null for another format. A file named .tflite that is neither that nor ONNX is refused as TFLite.
SourcePtr read_tflite_source(const std::filesystem::path& path);
SourcePtr parse_tflite_source(std::string_view bytes);

}  // namespace kiln
