#include "tools/quantize/weights/weights.h"

#include <map>
#include <set>

#include "driver/errors.h"
#include "frontends/onnx/file/data_files.h"
#include "frontends/onnx/file/read_proto.h"
#include "support/diagnostic.h"
#include "tools/quantize/inline_functions.h"
#include "tools/quantize/upgrade.h"
#include "tools/quantize/weights/blocks.h"
#include "tools/quantize/weights/choice.h"
#include "tools/quantize/weights/rewrite.h"

namespace kiln::quantize {
namespace {

namespace fs = std::filesystem;

/// The first in which an initializer need not be an input.
constexpr int64_t kOldestIrVersion = 4;
/// A model that came with external data is written as one file only up to this size, which bounds the memory.
constexpr double kMostEmbeddedBytes = 256e6;

int64_t total_size(const Paths& files) {
  std::set<fs::path> distinct;
  std::error_code ignored;
  for (const fs::path& file : files) {
    if (fs::is_regular_file(file, ignored)) distinct.insert(fs::canonical(file));
  }
  int64_t size = 0;
  for (const fs::path& file : distinct) size += static_cast<int64_t>(fs::file_size(file));
  return size;
}

void require_matrices(const Choice& choice) {
  if (!choice.matrices.empty()) return;
  Error fault = error("the model has no weights to quantize");
  for (const auto& [reason, nodes] : choice.in_float) {
    fault = std::move(fault).note(
        fmt::format("{} in float, such as {}: {}", nodes.size(), quote(nodes.front().name), reason));
  }
  throw std::move(fault)
      .help("--weights rounds the constant matrices of MatMul, Gemm and Gather nodes")
      .help("for a network of convolutions, calibrate with --data instead");
}

/// Also finds missing or short external data before any work is done.
bool needs_data_file(pb::GraphProto& graph, const Choice& choice, const SourceTensors& source) {
  std::set<const pb::TensorProto*> replaced;
  int64_t bytes = 0;
  for (const Chosen& matrix : choice.matrices) {
    const Use& first = matrix.uses.front();
    bytes += first.rows() * count_blocks(first.depth()) * (kBlockSize * matrix.bits / 8 + byte_size(first.dtype));
    for (const Use& use : matrix.uses) replaced.insert(use.tensor);
  }
  bool has_external = false;
  for_each_external(graph, [&](const pb::TensorProto& tensor) {
    has_external = true;
    if (!replaced.contains(&tensor)) bytes += std::ssize(source.external_bytes(tensor).view);
  });
  return has_external && static_cast<double>(bytes) > kMostEmbeddedBytes;
}

/// Rounds matrices, and collects the initializers and replacements that they need.
struct Rounder {
  RoundedMatrix round(const Chosen& chosen) {
    const Use& first = chosen.uses.front();
    const Matrix matrix(source.constant(*first.tensor), first.is_transposed);
    const Blocks blocks = round_to_blocks(matrix, chosen.bits, chosen.scale_type, threads);
    const std::string& stem = first.node->input(first.is_lookup() ? 0 : 1);
    const int64_t rows = matrix.rows(), row_blocks = count_blocks(matrix.depth());
    const std::string codes =
        add(stem + "_codes", DType::kU8, {rows, row_blocks, kBlockSize * chosen.bits / 8}, blocks.codes);

    RoundedMatrix rounded{.bits = chosen.bits, .weights = rows * matrix.depth(), .error = blocks.error};
    std::map<DType, std::string> scales;
    for (const Use& use : chosen.uses) {
      std::string& name = scales[use.dtype];
      if (name.empty()) name = add(stem + "_scales", use.dtype, {rows, row_blocks}, scale_bytes(blocks, use.dtype));
      rewrite.replacements[use.node] = {codes, name, chosen.bits, rows, matrix.depth(), use.dtype};
      rounded.nodes.push_back(name_of(*use.node));
    }
    return rounded;
  }

  std::string add(const std::string& name, DType dtype, const Ints& shape, std::string_view bytes) {
    pb::TensorProto& tensor = initializers.emplace_back();
    tensor.set_name(names.fresh(name));
    tensor.set_data_type(static_cast<int>(dtype));
    tensor.mutable_dims()->Add(shape.begin(), shape.end());
    writer.store(tensor, bytes);
    return tensor.name();
  }

  const SourceTensors& source;
  ModelWriter& writer;
  Names& names;
  int threads;
  Rewrite rewrite;
  std::vector<pb::TensorProto> initializers;
};

void update_header(pb::ModelProto& model) {
  model.set_producer_name("tensorkiln");
  model.clear_producer_version();
  model.clear_training_info();
  if (std::ranges::count(model.opset_import(), kMicrosoftDomain, &pb::OperatorSetIdProto::domain) == 0) {
    pb::OperatorSetIdProto& set = *model.add_opset_import();
    set.set_domain(kMicrosoftDomain);
    set.set_version(1);
  }
  if (model.ir_version() >= kOldestIrVersion) return;
  model.set_ir_version(kOldestIrVersion);
  // From here on, ONNX Runtime would take those that are also inputs for mere defaults.
  auto& inputs = *model.mutable_graph()->mutable_input();
  for (int i = inputs.size(); i-- > 0;) {
    if (std::ranges::count(model.graph().initializer(), inputs[i].name(), &pb::TensorProto::name) > 0)
      inputs.DeleteSubrange(i, 1);
  }
}

}  // namespace

WeightReport quantize_weights(const WeightOptions& options) try {
  const std::shared_ptr<pb::ModelProto> model = onnx_frontend::read_proto(options.model);
  Paths inputs = onnx_frontend::external_data_files({model, options.model}, options.model);
  inputs.push_back(options.model);
  require_usable_opset(*model);
  inline_functions(*model);
  pb::GraphProto& graph = *model->mutable_graph();
  prune(graph);
  refuse_if_quantized(all_nodes(graph), {"DequantizeLinear"});

  const SourceTensors source(model, options.model);
  const Choice choice = choose_matrices(graph, source, options);
  require_matrices(choice);
  ModelWriter writer(options.output, needs_data_file(graph, choice, source), inputs);
  Names names(graph);
  Rounder rounder{source, writer, names, options.threads,
                  Rewrite{.rounds_activations = options.rounds_activations, .opset = default_opset(*model)}};
  WeightReport report{.in_float = choice.in_float, .bytes_before = total_size(inputs), .data_file = writer.data_path()};
  for (const Chosen& chosen : choice.matrices) {
    report.matrices.push_back(rounder.round(chosen));
    if (options.progress)
      options.progress(static_cast<int>(report.matrices.size()), static_cast<int>(choice.matrices.size()));
  }

  replace_nodes(graph, rounder.rewrite, names);
  std::set<std::string> added;
  for (pb::TensorProto& tensor : rounder.initializers) {
    added.insert(tensor.name());
    *graph.add_initializer() = std::move(tensor);
  }
  prune(graph);
  for_each_external(graph, [&](pb::TensorProto& tensor) {
    if (added.contains(tensor.name())) return;
    const Bytes bytes = source.external_bytes(tensor);
    writer.store(tensor, {reinterpret_cast<const char*>(bytes.view.data()), bytes.view.size()});
  });
  update_header(*model);
  writer.commit(*model);
  report.bytes_after = total_size({options.output, report.data_file});
  return report;
} catch (...) {
  rethrow_as_kiln_error();
}

}  // namespace kiln::quantize
