#include "codegen/host/routines.h"

#include <cstring>
#include <unordered_map>

#include "runtime/gpu/interface.h"
#include "support/diagnostic.h"

namespace kiln::host {

const Prototype& prototype_of(const std::string& routine) {
  using namespace runtime;
#define KILN_ROUTINE(name)                \
  {                                       \
    #name, Prototype(decltype(&(name)){}) \
  }
  static const std::unordered_map<std::string, Prototype> kRoutines{KILN_ROUTINE(memcpy),
                                                                    KILN_ROUTINE(kiln_rt_allocate),
                                                                    KILN_ROUTINE(kiln_rt_extend),
                                                                    KILN_ROUTINE(kiln_rt_release),
                                                                    KILN_ROUTINE(kiln_rt_output),
                                                                    KILN_ROUTINE(kiln_rt_derived_weights),
                                                                    KILN_ROUTINE(kiln_rt_room),
                                                                    KILN_ROUTINE(kiln_rt_wanted_rows),
                                                                    KILN_ROUTINE(kiln_rt_may_go_on),
                                                                    KILN_ROUTINE(kiln_rt_set_trip),
                                                                    KILN_ROUTINE(kiln_rt_assume),
                                                                    KILN_ROUTINE(kiln_host_run_kernels),
                                                                    KILN_ROUTINE(kiln_host_run_op),
                                                                    KILN_ROUTINE(kiln_host_fail),
                                                                    KILN_ROUTINE(kiln_host_append),
                                                                    KILN_ROUTINE(kiln_host_sum),
                                                                    KILN_ROUTINE(kiln_host_multiply),
                                                                    KILN_ROUTINE(kiln_host_floor_divide),
                                                                    KILN_ROUTINE(kiln_gpu_weights),
                                                                    KILN_ROUTINE(kiln_gpu_arena),
                                                                    KILN_ROUTINE(kiln_gpu_allocate),
                                                                    KILN_ROUTINE(kiln_gpu_release),
                                                                    KILN_ROUTINE(kiln_gpu_run_kernels),
                                                                    KILN_ROUTINE(kiln_gpu_upload),
                                                                    KILN_ROUTINE(kiln_gpu_download),
                                                                    KILN_ROUTINE(kiln_gpu_copy)};
#undef KILN_ROUTINE
  const auto found = kRoutines.find(routine);
  ensure(found != kRoutines.end(), "the host program does not know " + routine);
  return found->second;
}

}  // namespace kiln::host
