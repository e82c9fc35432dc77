# What keeps a build short: ccache, precompiled headers, and no optimiser where speed does not matter.

find_program(KILN_CCACHE ccache)
if(KILN_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  # With relative paths in its keys, one checkout reuses the objects of another.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_DEPEND=1 CCACHE_PCH_EXTSUM=1
      CCACHE_SLOPPINESS=pch_defines,time_macros ${KILN_CCACHE})
endif()

function(kiln_unoptimized target)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O0>)
endfunction()

# Makes the precompiled header of that kind, from other people's headers alone so that it is never rebuilt.
function(kiln_add_precompiled_header kind)
  set(target kiln_${kind}_headers)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cc CONTENT "")
  add_library(${target} OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/empty.cc)
  target_link_libraries(${target} PRIVATE kiln_base Halide::Halide)
  target_precompile_headers(${target} PRIVATE ${ARGN})
  # The file holds absolute paths. So it must not come from ccache, and ccache must hash a summary in its place.
  set_target_properties(${target} PROPERTIES CXX_COMPILER_LAUNCHER "" EXPORT_COMPILE_COMMANDS OFF)
  file(SHA256 ${KILN_SITE_PACKAGES}/halide/include/Halide.h halide)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/CMakeFiles/${target}.dir/cmake_pch.hxx.pch.sum
       CONTENT "${ARGN} ${halide} ${fmt_VERSION} ${nlohmann_json_VERSION} ${GTest_VERSION}\n")
endfunction()

if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
  set(common_headers <bits/stdc++.h> <dmlc/parameter.h> <dmlc/registry.h> <fmt/format.h> <fmt/ranges.h> <Halide.h>
                     <nlohmann/json.hpp>)
  kiln_add_precompiled_header(compiler ${common_headers})
  kiln_add_precompiled_header(test ${common_headers} <gmock/gmock.h>)
  kiln_unoptimized(kiln_test_headers)
endif()

# `kind` is "compiler" or "test".
function(kiln_precompiled_headers target kind)
  if(CMAKE_DISABLE_PRECOMPILE_HEADERS)
    return()
  endif()
  target_precompile_headers(${target} REUSE_FROM kiln_${kind}_headers)
  # The header was compiled with -fPIC, and a program would get -fPIE.
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${target} PRIVATE -fPIC)
endfunction()
