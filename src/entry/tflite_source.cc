#include "entry/tflite_source.h"

#include "frontends/tflite/import.h"
#include "support/mapped_file.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

class TfliteSource final : public Source {
 public:
  explicit TfliteSource(std::shared_ptr<const tflite_frontend::ModelFile> file) : file_(std::move(file)) {}

  [[nodiscard]] std::vector<Module> import_cases(const ImportOptions& options) const override {
    return {tflite_frontend::import_model(*file_, own_part(options))};
  }
  [[nodiscard]] GraphSummary summarize(const ImportOptions& options) const override {
    return tflite_frontend::summarize(*file_, own_part(options));
  }

 private:
  static tflite_frontend::ImportOptions own_part(const ImportOptions& options) {
    return {.shapes = options.shapes,
            .inputs = options.inputs,
            .outputs = options.outputs,
            .strict_resize = options.strict_resize,
            .evaluator = options.evaluator,
            .types = options.types};
  }

  std::shared_ptr<const tflite_frontend::ModelFile> file_;
};

bool is_onnx(const fs::path& path) try {
  onnx_frontend::read_model(path);
  return true;
} catch (const Error&) {
  return false;
}

}  // namespace

bool is_tflite(const fs::path& path) try {
  return tflite_frontend::has_identifier(MappedFile(path).bytes());
} catch (const Error&) {
  return false;
}

SourcePtr read_tflite_source(const fs::path& path) {
  if (!is_tflite(path) && (path.extension() != ".tflite" || is_onnx(path))) return nullptr;
  return std::make_shared<TfliteSource>(tflite_frontend::read_model(path));
}

SourcePtr parse_tflite_source(std::string_view bytes) {
  if (!tflite_frontend::has_identifier(bytes)) return nullptr;
  return std::make_shared<TfliteSource>(tflite_frontend::parse_model(bytes));
}

}  // namespace kiln
