#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/placement.h"
#include "target/target.h"

namespace kiln {

// Each is described at the head of its file.
Function keep_quantized(const Function& function, const Target& target);
Function find_integer_kernels(const Function& function, const Target& target);
Function find_narrow_weights(const Function& function, const Target& target);
Function fold_constants(const Function& function, const Target& target);
Function simplify(const Function& function, const Target& target);
Function eliminate_common_subexpressions(const Function& function, const Target& target);
Function recognize_normalize(const Function& function, const Target& target);
Function recognize_attention(const Function& function, const Target& target);
Function narrow_exact_weights(const Function& function, const Target& target);
Function normalize_channels(const Function& function, const Target& target);
Function choose_layout(const Function& function, const Target& target);
Function rejoin_slices(const Function& function, const Target& target);
Function fold_scale(const Function& function, const Target& target);
Function split_taps(const Function& function, const Target& target);
Function upsample_planes(const Function& function, const Target& target);
Function flush_softmax(const Function& function, const Target& target);
Function repeat_dequantize(const Function& function, const Target& target);
Function fuse(const Function& function, const Target& target);
Function fold_requantization(const Function& function, const Target& target);
Function partition(const Function& function, const Target& target);

/// A rewrite of the IR that keeps its meaning, so any one can be switched off.
struct Pass {
  std::string name;
  std::function<Function(const Function&, const Target&)> body;
  std::string description;
};

/// In the order in which they run.
std::vector<const Pass*> all_passes();
/// It must exist. A test may replace its body, to plant a fault.
Pass& find_pass(std::string_view name);

/// The last step before code generation: wraps each call that no pass fused in a kernel of its own, and decides where
/// each value lives. With `use_views` off, every value is dense in storage of its own. For a target with a GPU, it
/// also adds the copies to and from that.
PlacedFunction place(const Function& function, bool use_views, const Target& target = {});

}  // namespace kiln
