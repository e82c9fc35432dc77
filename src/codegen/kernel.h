#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/placement.h"
#include "schedule/trace.h"
#include "target/target.h"
#include "topi/panel_layout.h"

namespace kiln {

/// Weights rearranged for one kernel.
struct PackedWeights {
  /// The constant that they come from, and the arrangement: equal pairs give equal bytes.
  Expr source;
  std::string format;
  size_t size = 0;
  /// Writes all `size` bytes, to memory aligned to its elements. May be called from any thread.
  std::function<void(std::byte*)> write;
  DType dtype = DType::kU8;
  std::optional<topi::PanelLayout> panels;

  /// Differs from `size` after a transform.
  [[nodiscard]] size_t bytes_read() const {
    if (!panels || panels->transform.points == 0) return size;
    return panels->transformed.size() * panels->transform.result_bytes();
  }
};

/// A pointer that a kernel takes: to the first element of `value`, or if that is null, to `packed`.
/// Packed weights must be aligned to 64 bytes. No pointer may be null, even for a tensor with no elements: one element
/// must be readable there.
struct KernelBuffer {
  Expr value;
  PackedWeights packed;
};

/// An object file that defines the hidden function
///
///   int32_t <Kernel::symbol>(void* user_context, const int64_t* buffers, const int64_t* scalars)
///
/// which gives 0, or 1 if a hook failed; the caller then frees its temporaries. It may call libm, memcpy, memset, and
/// Halide's hooks halide_do_par_for, halide_malloc, halide_free and halide_error_out_of_memory. Parallel loops do not
/// nest, and a task allocates through the user context that halide_do_par_for hands it.
///
/// For a kernel with launches, `bytes` is PTX or OpenCL C in place of that, as runtime/gpu/interface.h describes.
struct KernelObject {
  std::string bytes;
  /// For static shapes, the most that it has from halide_malloc at once outside parallel loops and in one task of one,
  /// with each block rounded up to 64 bytes and 64 more added. Allocations of dynamic size are not counted.
  int64_t shared_scratch = 0;
  int64_t task_scratch = 0;
};

/// One call of a function on a GPU, by `blocks` blocks of `threads` threads. It is given all the kernel's arguments.
struct Launch {
  std::string function;
  Dim blocks;
  int64_t threads = 1;
};

/// One `kernel` call, scheduled but not yet compiled.
struct Kernel {
  /// Made from a hash of everything that the code depends on: kernels with one symbol are the same code.
  std::string symbol;
  /// Says what it does, such as "conv_add_relu.winograd4".
  std::string name;
  /// Inputs, then outputs. On a GPU, then new values that only this call uses, for what one launch leaves to the next.
  std::vector<KernelBuffer> buffers;
  std::vector<Dim> scalars;
  /// In order. Empty for a kernel that runs on the CPU.
  std::vector<Launch> launches;
  /// The floating-point operations of the reference computes.
  Dim flops;
  /// The algorithm, every knob with its choices, and the steps.
  Trace trace;
  /// Whether the automatic scheduler chose its steps.
  bool is_automatic = false;
  /// Set if the kernel is far slower than it should be.
  std::string warning;
  /// Slow. Different kernels may compile on different threads at once. Some faults of a wanted trace show only here.
  std::function<KernelObject()> compile;
};

/// Whether the partition has given this `kernel` call to the target's GPU.
bool runs_on_gpu(const Binding& call, const Target& target);

/// The kernel must not be called when all its results are empty. A fault in `wanted` is an Error.
Kernel lower_kernel(const Binding& call, const Placements& placements, const Target& target,
                    const Trace* wanted = nullptr);

/// The last resort for a kernel whose automatic schedule has been refused.
Kernel lower_to_plain_loops(const Binding& call, const Placements& placements, const Target& target,
                            const std::string& refusal);

/// Names a kernel's operators, types and strides in 16 hexadecimal digits, and whether templates are forbidden; but
/// not its weights, its machine or its schedule. Stored schedules are found by it, so it must stay the same from
/// release to release.
std::string workload_of(const Binding& call, const Placements& placements, const Target& target);

/// What a trace may name as the kernel's algorithm; the reference is last.
Names algorithms_for(const Binding& call, const Placements& placements, const Target& target);

/// For OpenCL, the last two both give its source. For CUDA, the assembly is PTX.
enum class KernelView : uint8_t { kCompute, kLoops, kLlvm, kAssembly };
std::string show_kernel(const Binding& call, const Placements& placements, const Target& target, const Trace* wanted,
                        KernelView view);

}  // namespace kiln
