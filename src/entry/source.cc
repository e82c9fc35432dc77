#include "entry/source.h"

#include "entry/graph_source.h"
#include "entry/tflite_source.h"
#include "frontends/onnx/file/data_files.h"
#include "frontends/onnx/summary.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

class OnnxSource final : public Source {
 public:
  OnnxSource(std::shared_ptr<const onnx_frontend::ModelFile> file, fs::path path)
      : file_(std::move(file)), path_(std::move(path)) {}

  [[nodiscard]] std::vector<Module> import_cases(const ImportOptions& options) const override {
    return onnx_frontend::import_cases(*file_, options);
  }
  [[nodiscard]] Module import_usual(const ImportOptions& options) const override {
    return onnx_frontend::import_model(*file_, options);
  }
  [[nodiscard]] Module import_inputs(const ImportOptions& options) const override {
    return onnx_frontend::import_inputs(*file_, options);
  }
  [[nodiscard]] GraphSummary summarize(const ImportOptions& options) const override {
    return onnx_frontend::summarize(*file_, options.inputs, options.outputs);
  }
  [[nodiscard]] std::vector<onnx_frontend::Cut> post_processing_cuts() const override {
    return onnx_frontend::post_processing_cuts(*file_);
  }
  [[nodiscard]] std::vector<fs::path> data_files() const override {
    return onnx_frontend::external_data_files(*file_, path_);
  }

 private:
  std::shared_ptr<const onnx_frontend::ModelFile> file_;
  fs::path path_;
};

}  // namespace

SourcePtr read_source(const fs::path& path) {
  if (SourcePtr graph = read_graph_source(path)) return graph;
  if (SourcePtr tflite = read_tflite_source(path)) return tflite;
  return std::make_shared<OnnxSource>(onnx_frontend::read_model(path), path);
}

SourcePtr parse_source(std::string_view bytes) {
  if (SourcePtr tflite = parse_tflite_source(bytes)) return tflite;
  return std::make_shared<OnnxSource>(onnx_frontend::parse_model(bytes), fs::path());
}

}  // namespace kiln
