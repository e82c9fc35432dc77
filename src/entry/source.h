#pragma once
// A model as one of the frontends has read it.

#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include "frontends/onnx/import.h"
#include "frontends/onnx/post_processing.h"

namespace kiln {

using ImportOptions = onnx_frontend::ImportOptions;

class Source {
 public:
  virtual ~Source() = default;

  /// The model for each case of its ranks, the usual one first.
  [[nodiscard]] virtual std::vector<Module> import_cases(const ImportOptions& options) const = 0;
  [[nodiscard]] virtual Module import_usual(const ImportOptions& options) const {
    return std::move(import_cases(options).front());
  }
  /// At least the inputs and parameters of that.
  [[nodiscard]] virtual Module import_inputs(const ImportOptions& options) const { return import_usual(options); }
  /// The part between `options.inputs` and `options.outputs`.
  [[nodiscard]] virtual GraphSummary summarize(const ImportOptions& options) const = 0;
  [[nodiscard]] virtual std::vector<onnx_frontend::Cut> post_processing_cuts() const { return {}; }
  /// The files beside the model's own that it reads.
  [[nodiscard]] virtual std::vector<std::filesystem::path> data_files() const { return {}; }
};
using SourcePtr = std::shared_ptr<const Source>;

/// These choose the frontend by the model's first bytes.
SourcePtr read_source(const std::filesystem::path& path);
SourcePtr parse_source(std::string_view bytes);

}  // namespace kiln
