#pragma once

#include <string>

#include "codegen/gpu/program.h"

namespace kiln::gpu {

/// OpenCL C 1.2 that defines the program's entries and nothing else. It starts with the pragma for cl_khr_fp64 if it
/// needs that.
std::string write_opencl(const Program& program);

}  // namespace kiln::gpu
