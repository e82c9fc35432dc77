kiln_layer(plugin ${CMAKE_DL_LIBS})
target_compile_definitions(kiln_plugin PRIVATE KILN_VERSION="${PROJECT_VERSION}")
