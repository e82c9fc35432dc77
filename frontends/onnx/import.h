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

namespace kiln::onnx_frontend {

struct Converter;
/// By operator, named as for KILN_ONNX_CONVERTER.
using ConverterTable = std::map<std::string, std::shared_ptr<const Converter>>;

struct ImportOptions {
  /// Fixes the sizes of inputs, by name.
  std::map<std::string, Ints> shapes;
  /// Tensors at which to cut the graph; empty for the model's own.
  std::vector<std::string> inputs, outputs;
  /// Makes a Resize that misses a constraint of `upsampling` an error.
  bool strict_resize = false;
  Evaluator evaluator;
  /// These come before the model's functions and the built-in converters.
  ConverterTable plugins;
  /// If set, gets the type of each tensor in the usual case; after an Error, of those that came before the fault.
  TensorTypes* types = nullptr;
};

/// A file that has been read and validated. Modules imported from one file share its weights.
class ModelFile;

std::shared_ptr<const ModelFile> read_model(const std::filesystem::path& path);
/// For a serialized ModelProto in memory.
std::shared_ptr<const ModelFile> parse_model(std::string_view bytes);

/// The model for each case of the ranks and equalities of sizes that the file leaves open, the usual one first. A run
/// is to take the first whose parameters fit and whose guards hold.
std::vector<Module> import_cases(const ModelFile& file, const ImportOptions& options);
/// The first of those.
Module import_model(const ModelFile& file, const ImportOptions& options);
/// Only the inputs and parameters of that one. No node is converted, unless an input's type must be inferred.
Module import_inputs(const ModelFile& file, const ImportOptions& options);

}  // namespace kiln::onnx_frontend
