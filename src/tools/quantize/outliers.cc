#include "tools/quantize/outliers.h"

#include <cmath>

#include "support/diagnostic.h"

namespace kiln::quantize {
namespace {

/// It costs the other samples three of their eight bits.
constexpr float kGap = 8;

std::string place_of(const Batch& batch) {
  const Batch::Sample& first = batch.samples.front();
  const std::string sample =
      first.placement ? quote(first.file.string()) : fmt::format("row {} of {}", first.row, quote(first.file.string()));
  return batch.samples.size() > 1 ? "the batch that starts at " + sample : sample;
}

}  // namespace

bool Outliers::stretch(float width) const { return width > kGap * usual; }

void Peaks::add(Range extremes, const Batch& batch) {
  const float peak = std::max(-extremes.low, extremes.high);
  if (peak == 0) return;
  ++runs_;
  Octave& octave = octaves_.try_emplace(std::ilogb(peak), Octave{0, peak, peak}).first->second;
  octave = {octave.count + 1, std::min(octave.least, peak), std::max(octave.most, peak)};
  if (peak <= std::abs(extreme_)) return;
  extreme_ = peak == extremes.high ? peak : -peak;
  place_ = place_of(batch);
}

std::optional<Outliers> Peaks::outliers() const {
  int64_t below = 0;
  float usual = 0;
  std::optional<Outliers> found;
  for (const auto& [exponent, octave] : octaves_) {
    if (below > 0 && octave.least > kGap * usual) found = Outliers{runs_ - below, runs_, usual, extreme_, place_};
    if (found && found->are_few()) break;
    below += octave.count;
    usual = octave.most;
  }
  return found;
}

Error outlier_error(const Outliers& outliers, const std::string& tensor, const Cost& cost) {
  return error("outliers in {} of {} runs stretch the range of {} until the rest are lost in rounding", outliers.count,
               outliers.runs, quote(tensor))
      .note(fmt::format("it reaches {:.6g} for {}, and the others stay within {:.3g}", outliers.extreme, outliers.place,
                        outliers.usual))
      .note(fmt::format("{:.3g}% of the samples would be lost, and a typical one would have an error of {:.3g}%",
                        cost.lost, cost.typical_error))
      .help("correct or remove those samples, if such values stand for missing ones or are on another scale")
      .help(fmt::format("or if they are real, {}keep layers in float with --exclude",
                        outliers.are_few() ? "clamp them with --percentile, or " : ""));
}

}  // namespace kiln::quantize
