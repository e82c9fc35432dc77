find_package(GTest REQUIRED)

# One program for each folder, so that a layer's tests build and run by themselves.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cc)
foreach(source ${sources})
  string(REGEX MATCH "^[^/]+" folder ${source})
  if(NOT TARGET ${folder}_test)
    add_executable(${folder}_test)
    target_link_libraries(${folder}_test PRIVATE kiln_compiler Halide::Halide GTest::gmock GTest::gtest_main)
    target_precompile_headers(${folder}_test PRIVATE <gmock/gmock.h> <dmlc/parameter.h> <fmt/format.h>)
    add_test(NAME ${folder} COMMAND ${folder}_test)
  endif()
  target_sources(${folder}_test PRIVATE ${source})
endforeach()
