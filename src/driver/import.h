#pragma once

#include <map>
#include <string>

#include "api/plugin/load.h"
#include "fold/evaluate.h"
#include "frontends/onnx/import.h"
#include "kiln/compile.h"

namespace kiln {

inline onnx_frontend::ImportOptions import_options(const std::map<std::string, Ints>& shapes,
                                                   const CompileOptions& options) {
  return {.shapes = shapes,
          .inputs = options.inputs,
          .outputs = options.outputs,
          .strict_resize = options.strict_resize,
          .evaluator = evaluate_constants,
          .plugins = load_plugins(options)};
}

/// The usual case of the model with the inputs in `shapes` fixed, cut and checked as `options` say.
inline Module import_version(const onnx_frontend::ModelFile& file, const std::map<std::string, Ints>& shapes,
                             const CompileOptions& options) {
  return onnx_frontend::import_model(file, import_options(shapes, options));
}

}  // namespace kiln
