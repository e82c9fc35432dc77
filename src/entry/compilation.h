#pragma once
// Gives each layer below the part of CompileOptions that it reads.

#include <optional>

#include "driver/pipeline.h"
#include "entry/files.h"
#include "entry/source.h"
#include "kiln/compile.h"
#include "tools/data/preprocess_config.h"
#include "tools/tune/tuned_schedules.h"

namespace kiln {

using ShapeSet = std::map<std::string, Ints>;

/// What a compilation comes across on its way, for reports. After an Error it holds what was found before.
struct Findings {
  /// For the first set of shapes.
  TensorTypes types;
  std::vector<TunedKernel> tuned;
  /// The offload report as JSON; empty for a target with no accelerator or GPU.
  std::string offload;
};

/// The steps of a compile with these options, for commands that stop or look on in between.
struct Compilation {
  /// Loads the plugins. Throws Error for a fault in the options.
  explicit Compilation(const CompileOptions& given);

  /// Throws Error unless each of `destinations` may be written without harm to a file that the compile reads.
  [[nodiscard]] SourcePtr read(const std::filesystem::path& model,
                               const std::vector<Destination>& destinations = {}) const;
  /// Converts the file once for each set of shapes. Move it in, so that each weight lives only while it is used.
  [[nodiscard]] Modules import(SourcePtr file, Findings* findings = nullptr) const;
  /// prepare_library, with the stored schedules that the options name, and their demands on an accelerator checked.
  [[nodiscard]] LibrarySpec prepare(Modules modules, Findings* findings = nullptr) const;

  CompileOptions options;
  ImportOptions frontend;
  Plan plan;
  /// The specialised ones, then the general one.
  std::vector<ShapeSet> shape_sets;
  /// To be built into the library.
  std::optional<PreprocessConfig> preprocess;
};

/// Sees what is about to be written, with its offload report, and throws to prevent that.
using Approval = std::function<void(const LibrarySpec& spec, const std::string& offload)>;

/// compile_file, once `approve` has returned. That may be empty.
void compile_approved(const std::filesystem::path& model, const std::filesystem::path& output,
                      const CompileOptions& options, const Approval& approve);

/// The usual case of the model with the inputs in `shapes` fixed, cut and checked as `options` say.
Module import_version(const onnx_frontend::ModelFile& file, const ShapeSet& shapes, const CompileOptions& options);

}  // namespace kiln
