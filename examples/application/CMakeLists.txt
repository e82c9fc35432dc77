# A C program with the demo's digit classifier linked in.
#
#   cmake -S examples/application -B application-build -DCMAKE_PREFIX_PATH=<where tensorkiln is installed>
cmake_minimum_required(VERSION 3.20)
project(classify LANGUAGES C)

find_package(tensorkiln 0.1 REQUIRED)

set(MODEL ${PROJECT_SOURCE_DIR}/../../scripts/digits/model.onnx CACHE FILEPATH "The classifier")
set(KIND STATIC CACHE STRING "STATIC or SHARED")
kiln_add_model(model ${MODEL} ${KIND} PREFIX kiln SHAPES image=1x1x8x8)

add_executable(classify ../classify.c)
target_link_libraries(classify PRIVATE model)
