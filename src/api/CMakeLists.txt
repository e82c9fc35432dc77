kiln_layer(api ${CMAKE_DL_LIBS})
target_compile_definitions(kiln_api PRIVATE KILN_VERSION="${PROJECT_VERSION}")
