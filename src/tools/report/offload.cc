#include "tools/report/offload.h"

#include <algorithm>

#include "tools/report/offload_layers.h"

namespace kiln {
namespace {

/// The most general version for the accelerator or the GPU, or null.
const Version* reported_version(const LibrarySpec& spec) {
  const auto found = std::find_if(spec.versions.rbegin(), spec.versions.rend(), [](const Version& version) {
    return offloads(version.target) && !version.is_alternative;
  });
  return found == spec.versions.rend() ? nullptr : &*found;
}

std::vector<OffloadLayer> missed_layers(const LibrarySpec& spec, const Version& version, const Plan& plan) {
  std::vector<OffloadLayer> layers = list_layers(version, spec.remarks, plan);
  std::erase_if(layers, [](const OffloadLayer& layer) { return !layer.has_missed(); });
  return layers;
}

/// `headline`, with a note for each of the first few layers.
Error about_missed(const std::string& headline, const std::vector<OffloadLayer>& missed) {
  constexpr size_t kMostShown = 10;
  Error message(headline);
  for (size_t i = 0; i < std::min(missed.size(), kMostShown); ++i) {
    message = std::move(message).note(fmt::format(
        "{}: {}", missed[i].call->span.empty() ? "the operator" : describe(missed[i].call->span), missed[i].reason));
  }
  if (missed.size() <= kMostShown) return message;
  return std::move(message).note(fmt::format("and {} more, which `kiln inspect` lists", missed.size() - kMostShown));
}

std::string count_of(const std::vector<OffloadLayer>& missed) {
  return missed.size() == 1 ? "1 layer stays" : fmt::format("{} layers stay", missed.size());
}

}  // namespace

std::string offload_report(const LibrarySpec& spec, const Plan& plan) {
  const Version* version = reported_version(spec);
  return version == nullptr ? "" : offload_json(spec, *version, list_layers(*version, spec.remarks, plan));
}

void warn_of_missed_layers(const LibrarySpec& spec, const Plan& plan) {
  const Version* version = reported_version(spec);
  if (version == nullptr) return;
  const std::vector<OffloadLayer> missed = missed_layers(spec, *version, plan);
  if (!missed.empty()) spec.warn(about_missed(count_of(missed) + " on the CPU", missed).what());
}

void refuse_missed_layers(const LibrarySpec& spec, const Plan& plan) {
  for (const Version& version : spec.versions) {
    if (!offloads(version.target)) continue;
    const std::vector<OffloadLayer> missed = missed_layers(spec, version, plan);
    if (missed.empty()) continue;
    throw about_missed(fmt::format("{} on the CPU, which --require-offload forbids", count_of(missed)), missed)
        .help("change the model to meet the constraints, or accept these nodes by naming them in --keep-on-cpu");
  }
}

}  // namespace kiln
