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
  # The file holds absolute paths. So it must not come from ccache, and ccache must hash a summary in its place. The
  # headers in it are hashed anyway, as dependencies of each object.
  set_target_properties(${target} PROPERTIES CXX_COMPILER_LAUNCHER "" EXPORT_COMPILE_COMMANDS OFF)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/CMakeFiles/${target}.dir/cmake_pch.hxx.pch.sum CONTENT "${ARGN}\n")
  # Compiling waits for a custom target that it depends on, but not for a library.
  add_custom_target(${target}_ready)
  add_dependencies(${target}_ready ${target})
endfunction()

if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
  set(common_headers <bits/stdc++.h> <dmlc/parameter.h> <dmlc/registry.h> <fmt/format.h> <fmt/ranges.h> <Halide.h>
                     <nlohmann/json.hpp>)
  kiln_add_precompiled_header(compiler ${common_headers})
  kiln_add_precompiled_header(test ${common_headers} <gmock/gmock.h>)
  target_link_libraries(kiln_test_headers PRIVATE GTest::gmock)
  kiln_unoptimized(kiln_test_headers)
endif()

# `kind` is "compiler", or "test" for a target that is also kiln_unoptimized.
function(kiln_precompiled_headers target kind)
  if(CMAKE_DISABLE_PRECOMPILE_HEADERS)
    return()
  endif()
  # REUSE_FROM would add a path that ccache cannot make relative. The header has -fPIC, and a program would get -fPIE.
  set(header ${PROJECT_BINARY_DIR}/CMakeFiles/kiln_${kind}_headers.dir/cmake_pch.hxx.pch)
  target_compile_options(${target} PRIVATE -fPIC -include-pch ${header})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  add_dependencies(${target} kiln_${kind}_headers_ready)
endfunction()
