# ONNX's messages and operator schemas, built from the C++ sources in the onnx wheel. cmake/onnx_schemas.cmake runs this.
cmake_minimum_required(VERSION 3.25)
project(kiln_onnx_schemas LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Protobuf REQUIRED)

set(wheel ${SITE_PACKAGES}/onnx)
set(generated ${PROJECT_BINARY_DIR}/include)

# A namespace of our own keeps this copy apart from any other ONNX in the process.
foreach(name onnx-ml onnx-data onnx-operators-ml)
  file(READ ${wheel}/${name}.proto text)
  string(REPLACE "package onnx;" "package kiln_onnx;" text "${text}")
  file(WRITE ${generated}/onnx/${name}.proto "${text}")
  execute_process(COMMAND ${Protobuf_PROTOC_EXECUTABLE} -I ${generated} --cpp_out ${generated} onnx/${name}.proto
                  COMMAND_ERROR_IS_FATAL ANY)
endforeach()

# ONNX's registry builds all 600 schemas when it is first used. With this list we build only those that a model needs.
file(STRINGS ${wheel}/defs/operator_sets.h declarations REGEX "^class ONNX_OPERATOR_SET_SCHEMA_CLASS_NAME")
list(TRANSFORM declarations REPLACE ".*\\(Onnx, ([0-9]+), ([A-Za-z0-9]+)\\).*" "KILN_ONNX_SCHEMA(\\2, \\1)\n")
file(WRITE ${generated}/onnx/schema_list.inc ${declarations})

file(GLOB sources ${wheel}/defs/*.cc ${wheel}/defs/*/*.cc)
list(FILTER sources EXCLUDE REGEX "/defs/(traditionalml/|training/|tensor_util)")
add_library(kiln_onnx_schemas STATIC ${sources} ${wheel}/common/assertions.cc ${wheel}/common/status.cc
                                     ${wheel}/inliner/inliner.cc)
target_precompile_headers(kiln_onnx_schemas PRIVATE <onnx/defs/function.h> <onnx/defs/schema.h>)
target_compile_options(kiln_onnx_schemas PRIVATE -O0)

add_library(kiln_onnx_messages STATIC ${generated}/onnx/onnx-ml.pb.cc)
target_compile_options(kiln_onnx_messages PRIVATE -O1)

foreach(target kiln_onnx_schemas kiln_onnx_messages)
  target_include_directories(${target} SYSTEM PRIVATE ${generated} ${SITE_PACKAGES} ${Protobuf_INCLUDE_DIRS})
  target_compile_definitions(${target} PRIVATE NDEBUG ${DEFINITIONS})
  target_compile_options(${target} PRIVATE -w -ffunction-sections -fdata-sections -fvisibility=hidden)
endforeach()
