// Compiles only if the runtime's declarations of CUDA's driver API agree with cuda.h.
#include <cuda.h>

#include <type_traits>

#include "runtime/gpu/cuda_api.h"

// cuda.h now maps this name to a variant that drivers before CUDA 12.8 lack, with the same parameters.
#undef cuEventElapsedTime
constexpr auto cuEventElapsedTime = cuEventElapsedTime_v2;
// Likewise these, from CUDA 12 on. It declares what their own symbols take only for the driver's build, as here.
#undef cuGraphAddKernelNode
#undef cuGraphInstantiate
CUresult cuGraphAddKernelNode(CUgraphNode*, CUgraph, const CUgraphNode*, size_t, const kiln::runtime::cuda::Kernel*);
CUresult cuGraphInstantiate(CUgraphExec*, CUgraph, CUgraphNode*, char*, size_t);

namespace kiln::runtime::cuda {

static_assert(sizeof(Kernel) == sizeof(CUDA_KERNEL_NODE_PARAMS_v1));
static_assert(offsetof(Kernel, block) == offsetof(CUDA_KERNEL_NODE_PARAMS_v1, blockDimX));
static_assert(offsetof(Kernel, parameters) == offsetof(CUDA_KERNEL_NODE_PARAMS_v1, kernelParams));

template <typename T>
struct Plain : std::type_identity<T> {};
template <typename T>
  requires std::is_enum_v<T>
struct Plain<T> : std::underlying_type<T> {};
template <typename T>
struct Plain<T*> : std::type_identity<typename Plain<T>::type*> {};
template <typename Result, typename... Parameters>
struct Plain<Result(Parameters...)>
    : std::type_identity<typename Plain<Result>::type(typename Plain<Parameters>::type...)> {};

constexpr bool same(const char* a, const char* b) { return __builtin_strcmp(a, b) == 0; }
#define SPELLING(name) #name

// A name that cuda.h maps to another, as it does cuMemAlloc, is an obsolete function with other parameters.
#define CHECK_FUNCTION(symbol, ...)                                                                               \
  static_assert(std::is_same_v<Plain<std::decay_t<decltype(::symbol)>>::type, Result (*)(__VA_ARGS__)>, #symbol); \
  static_assert(same(#symbol, SPELLING(symbol)), #symbol);
KILN_CUDA_FUNCTIONS(CHECK_FUNCTION)

#define CHECK_CONSTANT(name, original, value) static_assert(name == original, #original);
KILN_CUDA_CONSTANTS(CHECK_CONSTANT)

static_assert(__builtin_constant_p(CU_STREAM_PER_THREAD) ? size_t(CU_STREAM_PER_THREAD) == kLastDefaultStream : false);

}  // namespace kiln::runtime::cuda
