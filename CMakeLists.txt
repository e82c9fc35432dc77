cmake_minimum_required(VERSION 3.25)
project(tensorkiln VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

option(KILN_BUILD_TESTS "Build the tests, benchmarks and examples" ON)

include(cmake/dependencies.cmake)
include(cmake/build_time.cmake)
include(cmake/layer.cmake)
include(cmake/aarch64.cmake)
enable_testing()

# The compiler. Operators, converters and passes register themselves, so every layer's objects go into one library.
add_library(kiln_compiler SHARED)
set_target_properties(kiln_compiler PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(kiln_compiler PUBLIC kiln_base)

if(KILN_BUILD_TESTS)
  set(development_folders tests bench examples)
endif()
foreach(folder src/ir src/files src/schedule topi frontends/onnx src/runtime src/codegen src/passes src/data src/driver
               src/loader src/remote src/tune src/dsl src/plugin src/quantize src/eval src/explain src/cli python
               ${development_folders})
  if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

include(cmake/install.cmake)
