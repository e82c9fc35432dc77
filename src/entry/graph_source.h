#pragma once
// The Source of a Graph, which is also what a program from torch.export becomes.

#include <filesystem>
#include <functional>

#include "api/graph/recording.h"
#include "entry/source.h"

namespace kiln {

SourcePtr graph_source(Recording recording);
/// Null unless the file is a recording, or a program for which there is a converter.
SourcePtr read_graph_source(const std::filesystem::path& path);

/// Whether torch.export.save wrote the file.
bool is_torch_program(const std::filesystem::path& path);
/// Saves such a program as a recording. Only Python can, so the command sets this.
using ProgramConverter = std::function<void(const std::filesystem::path& program, const std::filesystem::path& graph)>;
ProgramConverter& program_converter();

}  // namespace kiln
