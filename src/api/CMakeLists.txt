kiln_layer(api Halide::Halide ${CMAKE_DL_LIBS})
target_compile_definitions(kiln_api PRIVATE KILN_VERSION="${PROJECT_VERSION}")
