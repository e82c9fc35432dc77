#include "passes/passes.h"

#include <algorithm>

#include "passes/integer/bytes.h"
#include "passes/state.h"
#include "support/diagnostic.h"

namespace kiln {
namespace {

std::vector<Pass>& pass_list() {
  static std::vector<Pass> list = {
      {"choose-signedness", choose_signedness, "Gives quantized activations the sign that the CPU's products take."},
      // These come before folding, which would turn quantized weights into floats.
      {"keep-quantized", keep_quantized, "Has max pools, concatenations, resizes and views work on 8-bit tensors."},
      {"integer-kernels", find_integer_kernels,
       "Turns convolutions, matrix products and averages of dequantized tensors into integer ones."},
      {"narrow-weights", find_narrow_weights,
       "Has products and embeddings read quantized and 16-bit weights as they are."},
      // Clean-ups, which expose the weights and patterns that later passes look for.
      {"fold-constants", fold_constants, "Computes the calls whose operands are all constants."},
      {"simplify", simplify, "Removes calls that change nothing, and makes others cheaper."},
      {"offset-weights", offset_weights, "Takes an offset out of asymmetric 8-bit weights, so that they fit int8."},
      {"eliminate-common-subexpressions", eliminate_common_subexpressions, "Computes equal calls once."},
      {"recognize-normalize", recognize_normalize, "Turns a spelt-out layer or RMS normalization into one operator."},
      {"recognize-attention", recognize_attention,
       "Turns spelt-out attention into one operator, and its masks into ranges of keys."},
      // Rewrites for speed.
      {"narrow-exact-weights", narrow_exact_weights,
       "Stores float32 weights in 16 bits where that is exact, and a tied embedding once."},
      {"normalize-channels", normalize_channels,
       "Spells out instance and group normalizations of images, so that they stay channels-last."},
      {"layout", choose_layout, "Cancels transposes, so that a network stays channels-last throughout."},
      {"rejoin-slices", rejoin_slices, "Concatenates a tensor itself instead of all its pieces."},
      {"fold-scale", fold_scale, "Folds batch norms and other scales into the weights before them."},
      {"split-taps", split_taps, "Turns a convolution that is mostly padding into a product for each tap."},
      {"upsample-planes", upsample_planes, "Transposes an image before it is enlarged, rather than after."},
      {"flush-softmax", flush_softmax, "Lets a softmax that only feeds matrix products give 0 for a denormal."},
      {"last-rows", hoist_last_rows, "Lets generation compute only the last row of a prompt's logits."},
      // From here on, calls become kernels.
      {"repeat-dequantize", repeat_dequantize,
       "Has each kernel read a quantized tensor's bytes, rather than share a float copy."},
      {"fuse", fuse, "Groups each heavy operator with the elementwise ones after it, into one kernel."},
      {"fold-requantization", fold_requantization,
       "Merges the scales and bounds between a kernel's integers and its 8-bit result."},
      {"partition", partition, "Gives the target's accelerator or GPU the kernels that suit it."},
  };
  return list;
}

}  // namespace

std::vector<const Pass*> all_passes() {
  std::vector<const Pass*> passes;
  for (const Pass& pass : pass_list()) passes.push_back(&pass);
  return passes;
}

Pass& find_pass(std::string_view name) {
  const auto found = std::ranges::find(pass_list(), name, &Pass::name);
  ensure(found != pass_list().end(), fmt::format("no pass is named {}", name));
  return *found;
}

}  // namespace kiln
