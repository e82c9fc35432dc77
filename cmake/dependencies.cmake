# scripts/setup installs all of these.
if(SKBUILD)
  set(KILN_PYTHON ${Python_EXECUTABLE})
else()
  set(KILN_PYTHON ${PROJECT_SOURCE_DIR}/.venv/bin/python CACHE FILEPATH "A Python with the halide and onnx wheels")
endif()
# The folder that holds those two. In pip's build environment it is not the interpreter's own.
if(KILN_SITE_PACKAGES)
  cmake_path(ABSOLUTE_PATH KILN_SITE_PACKAGES BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
else()
  execute_process(COMMAND ${KILN_PYTHON} -c "import importlib.util, pathlib; \
print(pathlib.Path(importlib.util.find_spec('halide').origin).parents[1].resolve())"
                  OUTPUT_VARIABLE KILN_SITE_PACKAGES OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "${KILN_PYTHON} is not a Python with the halide wheel: run scripts/setup")
  endif()
endif()

find_package(Threads REQUIRED)
find_package(LLVM 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(GTest REQUIRED)

# Halide's own package file asks for CMake 3.28, and Debian 12 has 3.25.
add_library(Halide::Halide SHARED IMPORTED)
set_target_properties(Halide::Halide PROPERTIES
  IMPORTED_LOCATION ${KILN_SITE_PACKAGES}/halide/lib64/libHalide.so
  INTERFACE_INCLUDE_DIRECTORIES ${KILN_SITE_PACKAGES}/halide/include
  INTERFACE_COMPILE_DEFINITIONS "HALIDE_ENABLE_RTTI;HALIDE_WITH_EXCEPTIONS")

add_library(kiln_llvm INTERFACE)
target_include_directories(kiln_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(kiln_llvm INTERFACE LLVM)

add_library(kiln_base INTERFACE)
target_include_directories(kiln_base INTERFACE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src
                                               ${PROJECT_SOURCE_DIR})
target_compile_options(kiln_base INTERFACE -Wall -Wextra -Wno-missing-field-initializers -Wno-c2y-extensions
                                           -Wno-missing-designated-field-initializers)
target_link_libraries(kiln_base INTERFACE fmt::fmt Threads::Threads)
