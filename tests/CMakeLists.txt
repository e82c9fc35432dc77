add_custom_target(cpp_tests)

# One program for each folder, so that a layer's tests build and run by themselves.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cc)
foreach(source ${sources})
  string(REGEX MATCH "^[^/]+" folder ${source})
  if(NOT TARGET ${folder}_test)
    add_executable(${folder}_test)
    target_link_libraries(${folder}_test PRIVATE kiln_compiler kiln_loader Halide::Halide GTest::gmock GTest::gtest_main)
    kiln_precompiled_headers(${folder}_test test)
    kiln_unoptimized(${folder}_test)
    add_dependencies(cpp_tests ${folder}_test)
    add_test(NAME ${folder} COMMAND ${folder}_test --gtest_brief=1)
    set_tests_properties(${folder} PROPERTIES LABELS cpp TIMEOUT 1800)
  endif()
  target_sources(${folder}_test PRIVATE ${source})
endforeach()

# A folder's own CMakeLists.txt adds whatever else its program needs.
file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list ${lists})
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
