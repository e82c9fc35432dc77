# Each NAME_fuzzer.cc is a libFuzzer target in a Fuzz build. In other builds it is a test that replays mutations of its
# seeds, which are the files in seeds/NAME_fuzzer/.
set(onnx_tests ${KILN_SITE_PACKAGES}/onnx/backend/test/data)
file(GLOB import_fuzzer_seeds ${onnx_tests}/simple/*/model.onnx ${onnx_tests}/pytorch-operator/*/model.onnx
     ${onnx_tests}/node/test_loop*/model.onnx ${onnx_tests}/node/test_scan*/model.onnx
     ${onnx_tests}/node/test_if*/model.onnx ${onnx_tests}/node/test_lstm*/model.onnx)

file(GLOB sources CONFIGURE_DEPENDS *_fuzzer.cc)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE kiln_cli)
  kiln_precompiled_headers(${name} test)
  kiln_unoptimized(${name})
  if(CMAKE_BUILD_TYPE STREQUAL Fuzz)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(${name} PRIVATE replay.cc)
    add_dependencies(cpp_tests ${name})
    file(GLOB seeds CONFIGURE_DEPENDS seeds/${name}/*)
    add_test(NAME ${name} COMMAND ${name} 100 ${seeds} ${${name}_seeds})
    set_tests_properties(${name} PROPERTIES LABELS cpp TIMEOUT 600)
  endif()
endforeach()
