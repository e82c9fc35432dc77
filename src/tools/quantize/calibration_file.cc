// The calibration file: JSON, with a line for each tensor so that it can be read, edited and diffed.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "support/diagnostic.h"
#include "support/mapped_file.h"
#include "tools/quantize/calibration.h"

namespace kiln::quantize {
namespace {

/// With floats, which print in fewer digits than doubles and read back the same.
using Json = nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool, int64_t, uint64_t, float>;

constexpr std::string_view kFormat = "tensorkiln-calibration";
constexpr int kVersion = 1;

/// A name need not be UTF-8.
std::string text_of(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }
std::string key_of(const std::string& name) { return Json::parse(text_of(name)); }

Calibration parse(const Json& file, const std::vector<Layer>& layers, const Plan& plan) {
  if (file.value("format", "") != kFormat) throw error("it is not a calibration file");
  if (file.at("version") != kVersion) {
    throw error("it has version {}, and this tensorkiln reads version {}", text_of(file.at("version")), kVersion)
        .help("upgrade tensorkiln");
  }
  Calibration calibration{file.at("model"), file.at("samples"), file.at("preprocessing"), file.at("percentile")};
  if (calibration.model != fingerprint(layers)) throw error("it was made for another model, or other weights");
  for (const std::string& name : plan.quantized) {
    for (const std::string& method : kMethodNames) {
      const auto [low, high] = file.at("ranges").at(key_of(name)).at(method).get<std::array<float, 2>>();
      if (low > 0 || high < 0 || !std::isfinite(high - low)) {
        throw error("the {} range of {} is [{}, {}], and a range must be finite and hold 0", method, quote(name), low,
                    high);
      }
      calibration.ranges[name].push_back({low, high});
    }
  }
  for (const Layer& layer : layers) {
    if (plan.roles[layer.index] != Role::kLayer) continue;
    const Json& entry = file.at("inputs").at(key_of(layer.node.name()));
    const LayerInput input{entry.at("shape"), entry.at("means")};
    const bool has_shape = input.shape.empty() || !layer.is_convolution() || input.shape.size() == layer.shape.size();
    const bool has_sizes =
        std::ranges::all_of(input.shape, [](int64_t size) { return size > 0 && size <= Dim::kMaxExtent; });
    if (!has_shape || !has_sizes || std::ssize(input.means) != layer.input_channels()) {
      throw error("its entry for {} does not fit that layer", quote(layer.node.name()));
    }
    calibration.inputs[layer.node.name()] = input;
  }
  return calibration;
}

}  // namespace

std::string fingerprint(const std::vector<Layer>& layers) {
  XXH64_hash_t hash = 0;
  for (const Layer& layer : layers) {
    hash = XXH64(layer.output.data(), layer.output.size(), hash);
    for (const std::vector<float>* values : {&layer.weights, &layer.bias})
      hash = XXH64(values->data(), values->size() * sizeof(float), hash);
  }
  return fmt::format("{:016x}", hash);
}

std::string calibration_text(const Calibration& calibration) {
  std::vector<std::string> ranges, inputs;
  for (const auto& [name, choices] : calibration.ranges) {
    Json entry;
    for (size_t i = 0; i < choices.size(); ++i) entry[kMethodNames[i]] = {choices[i].low, choices[i].high};
    ranges.push_back(text_of(name) + ": " + text_of(entry));
  }
  for (const auto& [name, input] : calibration.inputs) {
    inputs.push_back(text_of(name) + ": " + text_of({{"shape", input.shape}, {"means", input.means}}));
  }
  return fmt::format(R"({{
  "format": "{}",
  "version": {},
  "model": "{}",
  "samples": {},
  "preprocessing": {},
  "percentile": {},
  "ranges": {{
    {}
  }},
  "inputs": {{
    {}
  }})",
                     kFormat, kVersion, calibration.model, calibration.samples, text_of(calibration.preprocessing),
                     calibration.percentile, fmt::join(ranges, ",\n    "), fmt::join(inputs, ",\n    "));
}

Calibration read_calibration(const std::filesystem::path& path, const std::vector<Layer>& layers, const Plan& plan) {
  constexpr const char* kRemedy = "leave --calibration out, to calibrate again on --data";
  const MappedFile file(path);
  try {
    return parse(Json::parse(file.bytes()), layers, plan);
  } catch (const Json::exception& fault) {
    const std::string_view reason = fault.what();
    throw error("cannot use {}: it is not a whole calibration file", quote(path.string()))
        .note(quote(reason.substr(reason.find(']') + 2, 200)))
        .help(kRemedy);
  } catch (const Error& fault) {
    throw error("cannot use {}: {}", quote(path.string()), fault.what()).help(kRemedy);
  }
}

}  // namespace kiln::quantize
