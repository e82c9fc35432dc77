# The modules are written into the source package, so a sanitized build, which Python could not load, leaves them be.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  set(default OFF)
else()
  set(default ON)
endif()
option(KILN_BUILD_PYTHON "Build the native modules of the Python package" ${default})
if(NOT KILN_BUILD_PYTHON)
  return()
endif()

execute_process(
  COMMAND ${KILN_PYTHON} -c "import numpy, os, sysconfig; \
print(sysconfig.get_config_var('EXT_SUFFIX'), sysconfig.get_path('include'), os.path.realpath(numpy.get_include()), sep=';')"
  OUTPUT_VARIABLE python_facts OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
list(POP_FRONT python_facts module_suffix)

if(SKBUILD)
  set(module_folder ${CMAKE_CURRENT_BINARY_DIR})
else()
  set(module_folder ${CMAKE_CURRENT_SOURCE_DIR}/tensorkiln)
endif()

add_custom_target(all_python)
function(kiln_python_module name library)
  add_library(python${name} MODULE ${ARGN})
  set_target_properties(python${name} PROPERTIES OUTPUT_NAME ${name} PREFIX "" SUFFIX ${module_suffix}
    LIBRARY_OUTPUT_DIRECTORY ${module_folder} CXX_VISIBILITY_PRESET hidden)
  target_include_directories(python${name} SYSTEM PRIVATE ${python_facts})
  target_compile_options(python${name} PRIVATE -Wall -Wextra -Wno-missing-field-initializers
                                               -Wno-missing-designated-field-initializers)
  target_link_libraries(python${name} PRIVATE ${library})
  add_dependencies(all_python python${name})
endfunction()

# Several modules, so that running a model loads neither Halide nor LLVM.
kiln_python_module(_runtime kiln_remote native/runtime_module.cc native/recycler.cc)
kiln_python_module(_compiler kiln_compiler native/compiler_module.cc)
kiln_python_module(_dsl "kiln_compiler;kiln_remote" native/dsl_module.cc)
