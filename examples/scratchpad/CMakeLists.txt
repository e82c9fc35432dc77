# cmake -S examples/scratchpad -B scratchpad-build -DCMAKE_PREFIX_PATH=<where tensorkiln is installed>
cmake_minimum_required(VERSION 3.25)
project(scratchpad LANGUAGES CXX)

find_package(tensorkiln REQUIRED)

add_library(scratchpad MODULE scratchpad.cc)
set_target_properties(scratchpad PROPERTIES PREFIX "")
target_compile_features(scratchpad PRIVATE cxx_std_20)
target_link_libraries(scratchpad PRIVATE tensorkiln::compiler)
