#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ir/builder.h"
#include "ir/module.h"
#include "ir/summary.h"

namespace kiln::tflite_frontend {

struct ImportOptions {
  /// Fixes the sizes of inputs, by name.
  std::map<std::string, Ints> shapes;
  /// Tensors at which to cut the graph; empty for the model's own. Among `outputs`, a signature's key chooses it.
  std::vector<std::string> inputs, outputs;
  /// Makes a resize that misses a constraint of `upsampling` an error.
  bool strict_resize = false;
  Evaluator evaluator;
  /// If set, gets the type of each tensor; after an Error, of those that came before the fault.
  TensorTypes* types = nullptr;
};

/// A file that has been verified. Modules imported from one file share its weights.
class ModelFile;

/// Whether the bytes start as a TFLite file's do.
bool has_identifier(std::string_view bytes);
/// Says what bytes without that start are instead. `subject` names them.
Error foreign_file(std::string_view bytes, const std::string& subject);

std::shared_ptr<const ModelFile> read_model(const std::filesystem::path& path);
std::shared_ptr<const ModelFile> parse_model(std::string_view bytes);

Module import_model(const ModelFile& file, const ImportOptions& options);
/// The part between `options.inputs` and `options.outputs`.
GraphSummary summarize(const ModelFile& file, const ImportOptions& options);

}  // namespace kiln::tflite_frontend
