# A stand-in for NVIDIA's driver, which tests reach through LD_LIBRARY_PATH. It is optimised in every build.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(cuda_simulator SHARED ${sources})
set_target_properties(cuda_simulator PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 CXX_VISIBILITY_PRESET hidden
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/cuda_simulator)
target_compile_options(cuda_simulator PRIVATE -O2 -fno-sanitize=all -fwrapv -ffp-contract=off -fno-math-errno -Wall
                       -Wextra -Wno-missing-field-initializers -Wno-pass-failed)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(cuda_simulator PRIVATE -mavx2 -mfma)
endif()
# Its counts outlive a dlclose.
target_link_options(cuda_simulator PRIVATE -fno-sanitize=all LINKER:-z,nodelete)
