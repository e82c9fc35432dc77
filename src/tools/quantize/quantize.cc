#include "tools/quantize/quantize.h"

#include "driver/errors.h"
#include "entry/input_files.h"
#include "entry/seal.h"
#include "support/diagnostic.h"
#include "tools/quantize/comparable.h"
#include "tools/quantize/measure.h"
#include "tools/quantize/upgrade.h"

namespace kiln::quantize {
namespace {

namespace fs = std::filesystem;
using Exclusions = std::map<int, std::string>;

/// In percent: of an error, a drop, or the samples that are lost.
constexpr double kHarmful = 5;

fs::path calibration_path(const Options& options) {
  return options.calibration.empty() ? fs::path(options.output).replace_extension(".calibration.json")
                                     : options.calibration;
}

void check_outputs(const Options& options) {
  Paths inputs = input_files(options.model, options.compile);
  inputs.push_back(options.calibration);
  if (options.preprocess) inputs.emplace_back(options.preprocess->source);
  if (!options.data.empty()) std::ranges::copy(list_data_files(options.data), std::back_inserter(inputs));
  std::vector<Destination> destinations{{options.output, FileKind::kQuantizedModel}};
  if (options.calibration.empty()) destinations.push_back({calibration_path(options), FileKind::kCalibration});
  check_destinations(destinations, inputs);
}

void require_layers(const Plan& plan) {
  if (std::ranges::count(plan.roles, Role::kLayer) > 0) return;
  Error fault = error("the model has no layer to quantize");
  for (const auto& [reason, nodes] : plan.in_float) {
    fault = std::move(fault).note(
        fmt::format("{} in float, such as {}: {}", nodes.size(), quote(nodes.front().name), reason));
  }
  throw std::move(fault).help(
      "a layer is a Conv, ConvTranspose, Gemm or MatMul with constant float32 weights, outside any subgraph");
}

Calibration reuse_calibration(Session& session, const Plan& plan) {
  const Options& options = session.options;
  Report& report = session.report;
  Calibration calibration = read_calibration(options.calibration, session.layers, plan);
  if (options.method == Method::kPercentile &&
      static_cast<float>(options.percentile) != static_cast<float>(calibration.percentile)) {
    throw error("{} holds the percentile {:.7g}, and not {:.7g}", quote(options.calibration.string()),
                calibration.percentile, options.percentile)
        .help("give that one with --percentile, or leave --calibration out to calibrate again");
  }
  if (!report.preprocessing.empty() && !calibration.preprocessing.empty() &&
      report.preprocessing != calibration.preprocessing) {
    report.warnings.push_back("the calibration file was made with other preprocessing: " +
                              quote(calibration.preprocessing));
  }
  return calibration;
}

Recipe make_recipe(const Session& session, const Calibration& calibration, const Exclusions& excluded) {
  const Options& options = session.options;
  Recipe recipe{make_plan(session.graph, session.layers, excluded)};
  recipe.scales = choose_scales(session.graph, recipe.plan, calibration, options.method);
  for (const Layer& layer : session.layers) {
    if (recipe.plan.roles[layer.index] != Role::kLayer) continue;
    const LayerInput* input = options.correct_bias ? &calibration.inputs.at(layer.node.name()) : nullptr;
    recipe.layers[layer.index] = quantize_layer(layer, recipe.scales.at(layer.input()), options.per_channel, input);
  }
  return recipe;
}

/// Gives the indices of the layers' nodes, the worst first.
std::vector<int> rank_layers(Session& session, Meter& meter, const Recipe& recipe) {
  const std::map<int, double> errors = meter.sensitivity(recipe);
  std::vector<int> ranking;
  for (const auto& [index, error] : errors) ranking.push_back(index);
  std::ranges::sort(ranking, {}, [&](int index) { return std::pair(-errors.at(index), index); });
  for (const int index : ranking) {
    const Node& node = *session.graph.nodes[index];
    session.report.sensitivity.push_back({{node.name(), node.op_type()}, errors.at(index)});
  }
  return ranking;
}

bool meets_targets(const Cost& cost, const Options& options) {
  return cost.drop() <= options.max_drop.value_or(cost.drop()) &&
         cost.error() <= options.max_error.value_or(cost.error());
}

/// Finds how many of the worst layers must stay in float: doubling, since a few usually do, and then halving. Each
/// trial is the real model, so the cost that is reported is that of the file.
Recipe meet_target(Session& session, Meter& meter, const Calibration& calibration, const Exclusions& excluded,
                   const std::vector<int>& ranking) {
  Report& report = session.report;
  const std::string flag = session.options.max_drop ? "--max-drop" : "--max-error";
  const size_t most = ranking.size() - 1;
  std::optional<Recipe> best;

  size_t too_few = 0, enough = most + 1;
  while (too_few + 1 < enough) {
    const size_t count = best ? (too_few + enough) / 2 : std::clamp<size_t>(2 * too_few, 1, most);
    Exclusions more = excluded;
    for (size_t i = 0; i < count; ++i) more[ranking[i]] = "kept by " + flag;
    Recipe recipe = make_recipe(session, calibration, more);
    const Cost cost = meter.cost(recipe);

    if (!meets_targets(cost, session.options)) {
      if (!best) report.cost = cost;
      too_few = count;
      continue;
    }
    enough = count;
    best = std::move(recipe);
    report.cost = cost;
  }
  if (!best) {
    throw error("{} cannot be met with any layer in int8", flag)
        .note(fmt::format("the least sensitive layer alone gives a drop of {:.3g} and an error of {:.3g}%",
                          report.cost->drop(), report.cost->error()))
        .help("allow more, or check the preprocessing");
  }
  for (size_t i = 0; i < enough; ++i) report.sensitivity[i].is_kept_in_float = true;
  return std::move(*best);
}

/// Samples that dwarf the rest stretch the ranges, and also hide the harm in the error of all samples together.
void refuse_if_ruined(const Session& session, const Calibration& calibration, const Recipe& recipe, const Cost& cost) {
  for (const std::vector<std::string>& reads : session.graph.reads) {
    for (const std::string& name : reads) {
      const auto found = calibration.outliers.find(name);
      if (found == calibration.outliers.end() || !recipe.scales.contains(name)) continue;
      const Outliers& outliers = found->second;
      // Where they are the majority, the typical sample is one of them, and a drop may have any cause.
      const double others = 100 - 100 * static_cast<double>(outliers.count) / static_cast<double>(outliers.runs);
      const double harm =
          outliers.are_few() ? std::max({cost.typical_error, cost.drop(), cost.lost}) : std::min(cost.lost, others);
      if (harm > kHarmful && outliers.stretch(recipe.scales.at(name).step * UINT8_MAX))
        throw outlier_error(outliers, name, cost);
    }
  }
}

void warn_of_harm(Report& report, const Cost& cost) {
  constexpr double kLargeDrop = 25;
  if (cost.lost <= kHarmful && cost.drop() <= kLargeDrop) return;
  const std::string harm = cost.lost > kHarmful ? fmt::format("{:.3g}% of the samples are lost in rounding", cost.lost)
                                                : fmt::format("the drop is {:.3g}%", cost.drop());
  report.warnings.push_back("the model may be unfit for use: " + harm +
                            "; look in the data for values such as -9999, or keep layers in float with --max-error");
}

void warn_of_unmeasured_layers(Session& session, const Recipe& recipe, const std::vector<std::string>& compared) {
  const std::vector<bool> is_measured = nodes_behind(session.graph, compared);
  const auto count = std::ranges::count_if(recipe.layers, [&](const auto& layer) { return !is_measured[layer.first]; });
  if (count == 0) return;
  session.report.warnings.push_back(fmt::format(
      "the error leaves out {} int8 layers that come after TopK, NMS or the like; score the model with `kiln eval`",
      count));
}

void describe(Session& session, const Recipe& recipe) {
  Report& report = session.report;
  report.layers = static_cast<int>(
      std::ranges::count_if(session.graph.nodes, [](const Node* node) { return is_layer_operator(*node); }));
  for (const auto& [index, layer] : recipe.layers)
    report.quantized_layers.push_back({session.graph.nodes[index]->name(), session.graph.nodes[index]->op_type()});
  report.calibration = calibration_path(session.options);
  report.is_calibration_reused = !session.options.calibration.empty();
  report.in_float = recipe.plan.in_float;
  report.opset_before = session.graph.opset;
  report.opset_after = default_opset(session.graph.file->proto());
}

void write_calibration(Report& report, const Calibration& calibration) {
  const Destination file{report.calibration, FileKind::kCalibration};
  if (is_ours(file.path, file.kind) && find_seal(file.path, file.kind) == Seal::kAbsent) {
    report.warnings.push_back(fmt::format("{} has no seal and may have been edited, so it is kept as {}",
                                          quote(file.path.string()), quote(keep_copy(file.path).string())));
  }
  write_file(file, {calibration_text(calibration)});
}

}  // namespace

Report quantize_model(const Options& options) try {
  check_outputs(options);
  Session session(options);
  Exclusions excluded;
  for (const int index : match_nodes(session.graph.nodes, options.exclude)) excluded[index] = "named by --exclude";
  require_layers(make_plan(session.graph, session.layers, excluded));

  const Plan whole = make_plan(session.graph, session.layers, {});
  std::optional<Reference> reference;
  if (options.calibration.empty())
    reference.emplace(session, std::vector(whole.quantized.begin(), whole.quantized.end()));
  const Calibration calibration = reference ? calibrate(session, *reference, whole) : reuse_calibration(session, whole);
  session.report.samples = calibration.samples;
  Recipe recipe = make_recipe(session, calibration, excluded);
  if (!session.files.empty()) {
    if (!reference) reference.emplace(session, std::vector<std::string>());
    Meter meter(session, *reference);
    session.report.cost = meter.cost(recipe);
    const std::vector<int> ranking = options.sensitivity || options.max_drop || options.max_error
                                         ? rank_layers(session, meter, recipe)
                                         : std::vector<int>();
    if (!meets_targets(*session.report.cost, options))
      recipe = meet_target(session, meter, calibration, excluded, ranking);
    refuse_if_ruined(session, calibration, recipe, *session.report.cost);
    warn_of_harm(session.report, *session.report.cost);
    warn_of_unmeasured_layers(session, recipe, reference->compared());
  }
  describe(session, recipe);
  const std::string model = write_qdq_model(session.graph, session.layers, recipe);
  if (options.calibration.empty()) write_calibration(session.report, calibration);
  write_file({options.output, FileKind::kQuantizedModel}, {model});
  return std::move(session.report);
} catch (...) {
  rethrow_as_kiln_error();
}

}  // namespace kiln::quantize
