#pragma once
// The options that control an accelerator or a GPU, and the report of what it took.

#include <filesystem>
#include <string>
#include <vector>

#include "ir/module.h"
#include "kiln/compile.h"

namespace kiln {

struct LibrarySpec;
struct Target;

/// The report as JSON, without compiling; empty for a target with neither.
std::string offload_report(const std::filesystem::path& model, const CompileOptions& options);

/// Throws Error for options that need one where `best` has neither, or that name no node of the model.
void check_offload_options(const Module& imported, const Target& best, const CompileOptions& options);
/// Throws Error if `require_offload` is not met.
void enforce_offload_options(const LibrarySpec& spec, const std::vector<Remark>& remarks,
                             const CompileOptions& options);
/// Gives the report to whoever asked for it. If nobody did, warns of the layers that missed a constraint.
void publish_offload_report(const LibrarySpec& spec, const std::vector<Remark>& remarks, const CompileOptions& options);

}  // namespace kiln
