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
include(cmake/embed.cmake)
include(cmake/layer.cmake)
include(cmake/machines.cmake)
enable_testing()

# The compiler. Operators and converters register themselves, so every layer's objects go into one library.
add_library(kiln_compiler SHARED)
set_target_properties(kiln_compiler PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(kiln_compiler PUBLIC kiln_base)

if(KILN_BUILD_TESTS)
  set(development_folders tests bench)
endif()
foreach(folder src/support src/runtime src/loader src/remote src/ir src/target frontends/onnx frontends/tflite src/schedule topi src/fold
               src/passes src/autoschedule src/codegen src/driver src/api src/tools/data src/tools/tune src/tools/quantize src/tools/eval
               src/tools/report src/entry src/cli python ${development_folders})
  add_subdirectory(${folder})
endforeach()

include(cmake/install.cmake)
