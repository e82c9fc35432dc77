# Built by scripts/check_install, against the installed package alone.
cmake_minimum_required(VERSION 3.20)
project(library_user LANGUAGES CXX)

find_package(tensorkiln REQUIRED)

add_executable(library_user main.cc)
target_link_libraries(library_user PRIVATE tensorkiln::compiler tensorkiln::loader)

# The loader needs nothing of the compiler's.
add_executable(loader_user loader_user.cc)
target_link_libraries(loader_user PRIVATE tensorkiln::loader)
