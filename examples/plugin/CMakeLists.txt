# cmake -S examples/plugin -B plugin-build -DCMAKE_PREFIX_PATH=<where tensorkiln is installed>
cmake_minimum_required(VERSION 3.25)
project(my_ops LANGUAGES CXX)

find_package(tensorkiln REQUIRED)

add_library(my_ops MODULE my_ops.cc)
set_target_properties(my_ops PROPERTIES PREFIX "")
target_compile_features(my_ops PRIVATE cxx_std_20)
target_link_libraries(my_ops PRIVATE tensorkiln::compiler)
