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

set(Python_EXECUTABLE ${KILN_PYTHON})
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED HINTS ${KILN_SITE_PACKAGES}/nanobind/cmake)

if(SKBUILD)
  set(module_folder ${CMAKE_CURRENT_BINARY_DIR})
  install(FILES ${NB_DIR}-${nanobind_VERSION}.dist-info/licenses/LICENSE DESTINATION licenses RENAME nanobind OPTIONAL)
else()
  set(module_folder ${CMAKE_CURRENT_SOURCE_DIR}/tensorkiln)
  # torch.compile finds its backends among the entry points on the path, which a wheel has from pyproject.toml.
  set(metadata ${CMAKE_CURRENT_SOURCE_DIR}/tensorkiln.egg-info)
  file(WRITE ${metadata}/PKG-INFO "Metadata-Version: 1.0\nName: tensorkiln\nVersion: ${PROJECT_VERSION}\n")
  file(WRITE ${metadata}/entry_points.txt
       "[torch_dynamo_backends]\ntensorkiln = tensorkiln._torch.backend:compile_module\n")
endif()

add_custom_target(all_python)
function(kiln_python_module name library)
  # In a domain of their own, the modules share types with each other and error translators with nobody else.
  nanobind_add_module(python${name} NB_DOMAIN tensorkiln NB_SUPPRESS_WARNINGS NOMINSIZE PROTECT_STACK ${ARGN})
  set_target_properties(python${name} PROPERTIES OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${module_folder})
  target_compile_options(python${name} PRIVATE -Wall -Wextra -Wno-missing-field-initializers
                                               -Wno-missing-designated-field-initializers)
  target_link_libraries(python${name} PRIVATE ${library})
  add_dependencies(all_python python${name})
endfunction()

# Several modules, so that running a model loads neither Halide nor LLVM.
kiln_python_module(_runtime "kiln_remote;Python::NumPy" native/runtime_module.cc native/recycler.cc)
kiln_python_module(_compiler kiln_compiler native/compiler_module.cc native/session_support.cc)
kiln_python_module(_dsl "kiln_compiler;kiln_remote" native/dsl_module.cc)
kiln_python_module(_commands kiln_commands native/commands_module.cc)
