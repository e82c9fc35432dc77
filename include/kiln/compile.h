#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/error.h"

namespace kiln {

class Converters;

struct CompileOptions {
  /// "native", "x86-64-v2", "x86-64-v3" or "x86-64-v4"; empty for "native". Given several, the library holds code for
  /// each and runs the best that the CPU has.
  std::vector<std::string> targets;
  /// Shapes of inputs, by name. One shape fixes the input. Several make a specialised version for each, beside the
  /// general one; version N takes the Nth shape of every input that has several. A size of -1 is left open.
  std::map<std::string, std::vector<std::vector<int64_t>>> shapes;
  /// Tensors at which to cut the graph; empty for the model's own inputs and outputs.
  std::vector<std::string> inputs, outputs;
  /// For an input, the output that is its value in the next step, beside the pairs that are found without being told.
  /// An empty name says that the input is no state.
  std::map<std::string, std::string> states;
  /// Passes to leave out, as `kiln inspect --passes` names them.
  std::vector<std::string> disabled_passes;
  /// Refuses a Resize or Upsample that needs the general, slower operator.
  bool strict_resize = false;
  /// Compiles every kernel from its reference compute, by the automatic scheduler.
  bool no_templates = false;
  /// A C identifier that starts the name of every function that the library exports.
  std::string prefix = "kiln";
  /// The folder of compiled kernels. Unset for $KILN_CACHE, or else tensorkiln in the user's cache folder; an empty
  /// path for no cache.
  std::optional<std::filesystem::path> cache;
  /// Called from one thread at a time, though not always the caller's. An exception that it throws ends the compile.
  std::function<void(std::string_view phase, int done, int total)> progress;
  /// Called, as `progress` is, with anything that was ignored or replaced. Unset to print it on the standard error.
  std::function<void(const std::string& message)> warn;

  /// A file of traces, as `kiln schedule` prints them. A fault in one is an Error.
  std::filesystem::path schedules;
  /// A log that `kiln tune` wrote, for the kernels that `schedules` leaves out. An entry that cannot be used is a
  /// warning.
  std::filesystem::path tuning_log;

  /// Refuses a model with a matrix product or convolution that the target's accelerator does not take.
  bool require_offload = false;
  /// Nodes that the accelerator must not take.
  std::vector<std::string> keep_on_cpu;
  /// Where to write what the accelerator took, as text, or as JSON or a graph if the name ends in .json or .dot.
  std::vector<std::filesystem::path> offload_reports;
  /// Given that report as JSON, for a target with an accelerator.
  std::function<void(std::string_view json)> offloaded;

  /// A preprocessing config, or the preset "imagenet", "yolo" or "unit", to build into the library, which then takes
  /// uint8 frames of any size.
  std::filesystem::path preprocess;
  /// Shared libraries that add converters or accelerators.
  std::vector<std::filesystem::path> plugins;
  /// Converters that the calling program has made itself (see plugin.h).
  std::shared_ptr<const Converters> converters;
};

/// Compiles an ONNX file to the shared library `output`, and writes its C header beside it, with the extension ".h".
///
/// Throws Error for a fault in the model, the options or the paths, as when the header would replace one that
/// tensorkiln did not write. Earlier files of those names are then left as they were.
void compile_file(const std::filesystem::path& model, const std::filesystem::path& output,
                  const CompileOptions& options = {});

/// As compile_file, for a serialized ModelProto that holds all its weights.
void compile_bytes(std::string_view model, const std::filesystem::path& output, const CompileOptions& options = {});

}  // namespace kiln
