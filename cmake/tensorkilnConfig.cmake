# find_package(tensorkiln) gives kiln_add_model() and these targets:
#
#   tensorkiln::kiln      The command.
#   tensorkiln::loader    kiln/model.h, which loads compiled models. Static, with none of the compiler.
#   tensorkiln::compiler  The other headers: for programs that compile, and for plugins.
if(CMAKE_VERSION VERSION_LESS 3.20)
  set(tensorkiln_FOUND FALSE)
  set(tensorkiln_NOT_FOUND_MESSAGE "tensorkiln needs CMake 3.20 or later")
  return()
endif()

function(_kiln_import_targets)
  get_filename_component(prefix "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../.." REALPATH)
  add_executable(tensorkiln::kiln IMPORTED)
  add_library(tensorkiln::loader STATIC IMPORTED)
  add_library(tensorkiln::compiler SHARED IMPORTED)
  set_target_properties(tensorkiln::kiln PROPERTIES IMPORTED_LOCATION "${prefix}/bin/kiln")
  set_target_properties(tensorkiln::loader PROPERTIES IMPORTED_LOCATION "${prefix}/lib/libkiln_loader.a"
                        IMPORTED_LINK_INTERFACE_LANGUAGES CXX INTERFACE_LINK_LIBRARIES "${CMAKE_DL_LIBS};pthread")
  set_target_properties(tensorkiln::compiler PROPERTIES IMPORTED_LOCATION "${prefix}/lib/libkiln_compiler.so"
                        IMPORTED_SONAME libkiln_compiler.so)
  set_target_properties(tensorkiln::loader tensorkiln::compiler PROPERTIES
                        INTERFACE_INCLUDE_DIRECTORIES "${prefix}/include" INTERFACE_COMPILE_FEATURES cxx_std_20)
endfunction()

if(NOT TARGET tensorkiln::kiln)
  _kiln_import_targets()
endif()
include("${CMAKE_CURRENT_LIST_DIR}/kiln_add_model.cmake")
